//! Keeps the Addon's source resolved, and decides what an unresolved one means for the rollout.

use std::sync::Arc;

use pennant_api::{Problem, Reason, addon::AddonTemplate, team::TeamSpec};

use super::AddonReconciler;
use crate::controller::addon::{
    rollout::Summary,
    sources::{Resolution, Resolver, SourcePoller, SourceState},
};

/// What makes a poller resolve its template again: the version of the shared values, the count of
/// content losses, the approval and the Team.
pub type PollInputs = (u64, u64, String, Option<Arc<TeamSpec>>);

/// What the rollout can go by.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// The spec leaves nothing open, so its template is the revision.
    AsWritten,
    Resolved(Arc<Resolution>),
    /// The latest revision came from this spec, and goes on rolling out. The problem says why the
    /// hub cannot tell whether there is a newer one.
    Unchanged(Option<Problem>),
    /// The spec has changed and has no revision yet, so every cluster is left as it is.
    Missing(Option<Problem>),
}

impl Source {
    fn of(state: SourceState, has_revision: bool) -> Self {
        let problem = match state {
            SourceState::Resolved(resolution) => return Self::Resolved(resolution),
            SourceState::Fetching => None,
            SourceState::Failed(problem) => Some(problem),
        };
        if has_revision {
            Self::Unchanged(problem)
        } else {
            Self::Missing(problem)
        }
    }

    /// Returns the summary of an Addon that cannot roll out at all.
    pub fn obstacle(&self) -> Option<Summary> {
        match self {
            Self::Missing(None) => Some(Summary::Reconciling(
                Reason::Fetching,
                "fetching its source".to_owned(),
            )),
            Self::Missing(Some(problem)) => {
                Some(stalled(problem, "every cluster is left as it is"))
            }
            _ => None,
        }
    }

    /// A stalled rollout is more urgent than a failed poll, which then becomes a warning.
    pub fn summary(
        &self,
        of_rollout: Summary,
        revision: i64,
        warnings: &mut Vec<String>,
    ) -> Summary {
        match (self, of_rollout) {
            (Self::Unchanged(Some(problem)), Summary::Ready(..) | Summary::Reconciling(..)) => {
                stalled(problem, &format!("revision {revision} stays in force"))
            }
            (Self::Unchanged(Some(problem)), summary) => {
                warnings.insert(0, problem.message.clone());
                summary
            }
            (_, summary) => summary,
        }
    }
}

fn stalled(problem: &Problem, effect: &str) -> Summary {
    Summary::Stalled(
        problem.reason.clone(),
        format!("{}; {effect}", problem.message),
    )
}

impl AddonReconciler {
    /// Starts or stops the poller. `template` is `None` if the spec cannot be rolled out.
    pub(super) fn source(&mut self, template: Option<&AddonTemplate>, approval: &str) -> Source {
        let Some(template) = template.filter(|it| it.needs_resolving()) else {
            self.poller = None;
            return Source::AsWritten;
        };
        self.values.watch(&self.ctx, template, &self.wake);
        let inputs = (
            self.values.version(&self.ctx.namespace),
            self.ctx.content_store.losses(),
            approval.to_owned(),
            template
                .team
                .as_ref()
                .and_then(|it| self.ctx.cache.team(it)),
        );
        let poller = match self
            .poller
            .take()
            .filter(|(it, _)| it.template == *template)
        {
            Some((poller, last)) => {
                if last != inputs {
                    poller.refresh(approval);
                }
                poller
            }
            None => {
                let history = &self.store.history;
                let resolver =
                    Resolver::new(self.ctx.clone(), &self.name, self.store.key(), history);
                SourcePoller::start(resolver, template.clone(), approval, self.wake.clone())
            }
        };
        let state = poller.state();
        self.poller = Some((poller, inputs));
        let has_revision =
            !matches!(state, SourceState::Resolved(_)) && self.store.has_revision_of(template);
        Source::of(state, has_revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_fetch_stops_only_a_spec_that_has_no_revision() {
        let failed = || SourceState::Failed(Problem::new(Reason::SourceUnavailable, "down"));
        let ready = || Summary::Ready(Reason::Ready, String::new());
        let halted = || Summary::Stalled(Reason::Halted, String::new());
        for (state, has_revision, rollout, stops, reason) in [
            (SourceState::Fetching, false, ready(), true, "Fetching"),
            (SourceState::Fetching, true, ready(), false, "Ready"),
            (failed(), false, ready(), true, "SourceUnavailable"),
            (failed(), true, ready(), false, "SourceUnavailable"),
            (failed(), true, halted(), false, "Halted"),
        ] {
            let source = Source::of(state, has_revision);
            assert_eq!(source.obstacle().is_some(), stops, "{source:?}");
            let summary = source
                .obstacle()
                .unwrap_or_else(|| source.summary(rollout, 1, &mut Vec::new()));
            assert!(
                format!("{summary:?}").contains(&format!("({reason},")),
                "{summary:?}"
            );
        }
    }
}
