//! Decides how an Addon's revisions reach its clusters. Nothing here does I/O.

mod history;
mod observed;
pub mod plan;
mod policy;
mod removal;
pub mod status;
pub mod target;
#[cfg(test)]
mod tests;
mod undo;

pub use self::{
    history::History,
    observed::Observations,
    plan::{PlanInput, RolloutPlan, TargetAction, TargetState},
    policy::Policy,
    removal::Removals,
    status::Summary,
    target::{Evidence, GeneratedWork, Health, RenderTarget, RolloutTarget},
    undo::SpecChanges,
};
