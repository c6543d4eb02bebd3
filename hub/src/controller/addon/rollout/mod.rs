//! Decides how an Addon's revisions reach its clusters. Nothing here does I/O.

mod history;
mod input;
mod observed;
pub mod plan;
mod policy;
mod removal;
mod render_target;
mod spec;
pub mod status;
mod target;
#[cfg(test)]
mod tests;
mod undo;

pub use self::{
    history::History,
    input::PlanInput,
    observed::Observations,
    plan::{RolloutPlan, TargetAction, TargetState},
    policy::Policy,
    removal::Removals,
    render_target::{GeneratedWork, RenderTarget},
    spec::ValidatedSpec,
    status::Summary,
    target::{Evidence, Health, RolloutTarget},
    undo::SpecChanges,
};
