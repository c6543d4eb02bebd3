//! Decides how an Addon's revisions reach its clusters. Nothing here does I/O.
//!
//! `plan` takes the `policy`, the `history` and one `target` for each cluster, and says what to
//! write. `hold` has every reason to wait. `progress`, `summary` and `status` report on the plan.

pub mod changed;
pub mod forecast;
mod history;
mod hold;
mod input;
pub mod lost_content;
mod observed;
pub mod plan;
mod policy;
mod problems;
mod progress;
mod removal;
mod render_target;
mod spec;
pub mod status;
mod summary;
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
    progress::Progress,
    removal::{RemovalLimit, Removals},
    render_target::{GeneratedWork, RenderTarget},
    spec::ValidatedSpec,
    summary::Summary,
    target::{Evidence, Health, RolloutTarget},
    undo::SpecChanges,
};
