//! What the fuzz targets and the benchmark use of the agent.

pub mod decoders;
pub mod simulation;
