//! Whether a render may ask the cluster's agent to look objects up.

use pennant_api::{Problem, Reason, instance::Instance};
use pennant_render::{
    Inputs,
    agent::{Agent, Lookups},
    layers,
};

use super::context::AddonContext;
use crate::{model::Cluster, plan::dependency};

/// The cluster's agent as a render uses it, and the first dependency that is not Ready.
pub struct AgentAccess {
    pub agent: Agent,
    unready: Option<String>,
}

impl AgentAccess {
    pub fn new(ctx: &AddonContext, inputs: &Inputs<'_>) -> Self {
        let (template, facts) = (inputs.addon_template, inputs.facts);
        let instance = layers::instance(template, &facts.labels);
        let read = |cluster: &Cluster| {
            let unready = dependency::first_unready(cluster, template.depends_on.iter());
            (is_connected(cluster, &instance), unready.map(str::to_owned))
        };
        let entry = ctx.cache.entry(&facts.name);
        let (is_online, unready) = entry.map(|it| read(&it.state.lock())).unwrap_or_default();
        Self {
            agent: Agent::new(ctx.client.clone(), inputs, is_online),
            unready,
        }
    }

    /// Refuses lookups until dependencies are Ready, or the chart would invent what it misses.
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

/// Returns the agent that runs an existing work, to ask for its copy of the bundle.
pub fn agent_of(ctx: &AddonContext, cluster: &str, work: &str, instance: &Instance) -> Agent {
    let entry = ctx.cache.entry(cluster);
    let is_online = entry.is_some_and(|it| is_connected(&it.state.lock(), instance));
    Agent::of_work(
        ctx.client.clone(),
        cluster,
        work,
        instance.clone(),
        is_online,
    )
}

fn is_connected(cluster: &Cluster, instance: &Instance) -> bool {
    let entry = (cluster.live_managed()).and_then(|it| it.status.instance(instance));
    entry.is_some_and(|it| it.connected)
}
