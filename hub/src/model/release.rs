//! Whether a work's Helm release is installed, going by the work's status.

use pennant_api::{
    Reason,
    condition::{self, APPLIED},
    options::HelmRelease,
};

use super::work::Work;
use crate::work_spec::Source;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReleaseState {
    /// The work has not been applied yet, or has been emptied.
    Pending,
    Installed,
    /// The agent was sent an upgrade, and has found nothing to upgrade.
    Missing,
}

impl ReleaseState {
    pub fn of(work: &Work) -> Self {
        let current = work
            .is_described_by(&work.status)
            .then_some(&work.status.conditions);
        let applied = current.and_then(|all| condition::find(all, APPLIED));
        let is_upgrade = work
            .spec
            .release
            .as_ref()
            .is_some_and(HelmRelease::is_upgrade);
        match applied {
            Some(it) if it.reason == Reason::NotInstalled => Self::Missing,
            Some(it) if it.status == true.into() && matches!(work.spec.source, Source::Empty) => {
                Self::Pending
            }
            Some(it) if it.status == true.into() => Self::Installed,
            _ if work.status.installed || is_upgrade => Self::Installed,
            _ => Self::Pending,
        }
    }

    /// Returns the revision after `last` for a work in this state, or `None` if the work has not
    /// installed the wanted release.
    pub fn next_revision(self, last: Option<&HelmRelease>, wanted: &HelmRelease) -> Option<i64> {
        match (self, last) {
            (Self::Missing, _) => Some(1),
            (Self::Installed, Some(last)) if last.id() == wanted.id() => {
                Some(last.revision.saturating_add(1))
            }
            (Self::Installed | Self::Pending, _) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_counts_on_only_where_it_is_installed() {
        let release = |name: &str, revision| HelmRelease {
            name: name.into(),
            namespace: "ns".into(),
            revision,
        };
        let next = |state: ReleaseState, last: Option<HelmRelease>| {
            state.next_revision(last.as_ref(), &release("a", 1))
        };
        assert_eq!(
            next(ReleaseState::Installed, Some(release("a", 6))),
            Some(7)
        );
        assert_eq!(next(ReleaseState::Installed, None), None);
        assert_eq!(next(ReleaseState::Installed, Some(release("b", 6))), None);
        assert_eq!(next(ReleaseState::Pending, Some(release("a", 1))), None);
        assert_eq!(next(ReleaseState::Missing, Some(release("a", 6))), Some(1));
    }
}
