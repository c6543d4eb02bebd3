//! Renders an Addon for one cluster. The hub does it to make works, and the CLI to show them.
//!
//! | Module | Job |
//! |---|---|
//! | `renderer`, `chart_render` | one render: the runs that it takes, and its limits |
//! | `source`, `chart` | fetching a chart, and reading its archive or its folder |
//! | `helm`, `template`, `jinja`, `sandbox` | the child processes, which have no environment |
//! | `agent` | what a render asks of the cluster |
//! | `redact`, `placeholder`, `carry` | pure: which fields are secret, and keeping generated values |
//! | `masking` | whether a cluster's own patches hide what a revision changes |
//! | `inputs`, `recipe`, `capabilities`, `object`, `pack` | pure: what goes in and what comes out |
//!
//! This crate is internal to the workspace: its items change with the binaries that use them.
#![doc(hidden)]

pub mod agent;
mod capabilities;
mod carry;
pub mod chart;
mod chart_render;
mod helm;
mod inputs;
mod jinja;
pub mod layers;
pub mod masking;
mod object;
pub mod pack;
mod placeholder;
pub mod problem;
mod redact;
mod renderer;
mod sandbox;
mod source;
pub mod template;

pub use self::{
    capabilities::Capabilities,
    chart_render::{Carried, ChartRender, Context},
    inputs::{Facts, Inputs},
    object::Object,
    renderer::{Rendered, Renderer},
};
