//! Sets and lifts pauses.

mod discard_preview;
pub mod resume;
pub mod set;
pub mod subject;
