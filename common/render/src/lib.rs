//! Renders an Addon for one cluster. The hub does it to make works, and the CLI to show them.
//!
//! A module imports only from its own row and the rows below it.
//!
//! | Module | Job |
//! |---|---|
//! | `masking` | finds a cluster's own patch that hides what a revision changes |
//! | `planning` | gives a plan a renderer of its own, and stand-ins for secret values |
//! | `renderer` | is the entry point |
//! | `source` | has a module for each kind of source |
//! | `chart_render` | runs Helm as often as one render of a chart needs |
//! | `helm`, `template`, `jinja`, `sandbox` | run the child processes, which have no environment |
//! | `store`, `agent` | read from the management cluster and from the managed one |
//! | `chart` | reads a chart's archive, or packs its folder |
//! | `rendered`, `redact`, `placeholder` | find and mark the fields that secrets reach |
//! | `merge` | changes a stored render and keeps its generated values |
//! | `object`, `pack` | collect the objects and pack them into a work |
//! | `inputs`, `layers`, `capabilities`, `problem` | describe what goes in and what can go wrong |
//!
//! This crate is internal to the workspace: its items change with the binaries that use them.
#![doc(hidden)]

pub mod agent;
mod capabilities;
pub mod chart;
mod chart_render;
pub mod helm;
mod inputs;
mod jinja;
pub mod layers;
pub mod masking;
mod merge;
mod mirror;
mod object;
pub mod pack;
mod placeholder;
mod planning;
pub mod problem;
mod redact;
mod rendered;
mod renderer;
pub mod sandbox;
mod source;
mod store;
pub mod template;

pub use self::{
    capabilities::Capabilities,
    chart_render::{ChartRender, Context, MergeOutcome},
    inputs::{Facts, Inputs},
    object::Object,
    rendered::Rendered,
    renderer::Renderer,
    source::SourceOutput,
};
