//! Where a chart's release stands on one cluster, by the hub's cache.

use pennant_api::{
    Problem, Reason,
    addon::AddonTemplate,
    condition,
    condition::{APPLIED, READY},
    options::{Dependency, HelmRelease},
};
use pennant_render::{
    Facts, Inputs,
    agent::{Agent, Lookups},
    layers,
    layers::Origin,
};

use crate::{
    app::Hub,
    model::{Cluster, RenderAnnotations, Work},
    work_spec::Source,
};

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

    /// The revision that follows `last`, which a work in this state has. `None` if the work cannot
    /// tell, since the release is not its own yet.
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

/// The revision that follows what another Addon has installed as this release, as before a rename,
/// or what the agent still has of a work that the hub has lost.
pub fn inherited_revision(hub: &Hub, inputs: &Inputs<'_>, wanted: &HelmRelease) -> Option<i64> {
    let entry = hub.cache.entry(&inputs.facts.name)?;
    let others: Vec<(String, Option<HelmRelease>)> = {
        let cluster = entry.state.lock();
        if cluster
            .live_managed()?
            .status
            .orphaned_works
            .iter()
            .any(|it| it == inputs.addon)
        {
            return ReleaseState::Installed.next_revision(Some(wanted), wanted);
        }
        let stays = |work: &Work| !work.meta.deleting && !matches!(work.spec.source, Source::Empty);
        let installed = (cluster.works.iter())
            .filter(|(name, work)| {
                *name != inputs.addon && work.provenance.is_some() && stays(work)
            })
            .filter(|(_, work)| ReleaseState::of(work) == ReleaseState::Installed);
        installed
            .map(|(name, work)| (name.clone(), work.spec.release.clone()))
            .collect()
    };
    let releases = others.into_iter().filter_map(|(name, release)| {
        release.or_else(|| {
            declared(
                &name,
                &hub.cache.addon(&name)?.spec.as_ref()?.recipe,
                inputs.facts,
            )
        })
    });
    releases
        .filter_map(|it| ReleaseState::Installed.next_revision(Some(&it), wanted))
        .max()
}

/// The release of a generated work that names none: one from a version that did not count revisions,
/// or one that is not of a chart.
pub async fn unnamed(
    hub: &Hub,
    inputs: &Inputs<'_>,
    provenance: &RenderAnnotations,
    wanted: &HelmRelease,
) -> Result<Option<HelmRelease>, Problem> {
    match hub
        .renderer
        .revision(inputs.addon, &provenance.revision)
        .await
    {
        Ok(template) => Ok(declared(inputs.addon, &template, inputs.facts)),
        Err(error) if error.is_waiting() => Err(error),
        // If that is wrong, the agent finds nothing to upgrade, and says so.
        Err(_) => Ok(Some(wanted.clone())),
    }
}

/// The release that an Addon's spec names for a cluster.
fn declared(addon: &str, template: &AddonTemplate, facts: &Facts) -> Option<HelmRelease> {
    match layers::choose(template, &facts.labels).ok()??.origin {
        Origin::Chart(chart) => Some(layers::release(addon, template, chart, 1)),
        Origin::Literal(_) | Origin::Template(_) => None,
    }
}

/// The first of these works that is not Ready on the cluster.
pub fn unready<'d>(
    cluster: &Cluster,
    mut all: impl Iterator<Item = &'d Dependency>,
) -> Option<&'d str> {
    let is_ready = |work: &Work| {
        work.is_described_by(&work.status)
            && condition::holds(&work.status.conditions, READY).is_some()
    };
    let found = all.find(|it| {
        !cluster
            .works
            .get(&it.name)
            .is_some_and(|work| is_ready(work))
    });
    found.map(|it| it.name.as_str())
}

/// The agent that a render may ask.
pub struct AgentAccess {
    pub agent: Agent,
    unready: Option<String>,
}

impl AgentAccess {
    pub fn new(hub: &Hub, inputs: &Inputs<'_>) -> Self {
        let (template, facts) = (inputs.recipe, inputs.facts);
        let instance = layers::instance(template, &facts.labels);
        let read = |cluster: &Cluster| {
            let entry = cluster
                .live_managed()
                .and_then(|it| it.status.instance(&instance));
            let unready = unready(cluster, template.depends_on.iter());
            (
                entry.is_some_and(|it| it.connected),
                unready.map(str::to_owned),
            )
        };
        let entry = hub.cache.entry(&facts.name);
        let (is_online, unready) = entry.map(|it| read(&it.state.lock())).unwrap_or_default();
        Self {
            agent: Agent::new(hub.client.clone(), inputs, is_online),
            unready,
        }
    }

    /// What a dependency has yet to make would be looked up in vain, and be made up instead.
    pub fn lookups(&self) -> Lookups<'_> {
        match self.unready.as_ref().filter(|_| self.agent.is_online) {
            Some(work) => Lookups::Refuse(Problem::clipped(
                Reason::DependencyNotReady,
                format!("the chart looks objects up, and waits for the work {work} to be Ready"),
            )),
            None => Lookups::Ask(&self.agent),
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
