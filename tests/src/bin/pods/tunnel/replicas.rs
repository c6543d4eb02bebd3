//! Steers the agent to one hub replica and people to the other, so that every session is forwarded.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use pennant_api::{cluster::ManagedCluster, instance::Instance, session::SERVICE};
use pennant_lab::{http_get, wait};
use serde_json::{Value, json};

use crate::{
    cluster::name,
    world::{EDGE, NAMESPACE, World},
};

const AGENTS_SERVICE: &str = "pennant-hub";
const LABEL: &str = "pennant.test/replica";

pub struct Replicas<'a> {
    world: &'a World,
    /// The pod that has the agent's stream, and gets its tunnels.
    pub holder: Value,
    /// The pod that gets people's connections.
    pub forwarder: Value,
}

impl<'a> Replicas<'a> {
    pub fn separate(world: &'a World) -> Result<Self> {
        let hub = &world.hub;
        let mut pods = hub.settled(NAMESPACE, 2, |_| true)?;
        let replica = stream_replica(world)?;
        pods.sort_by_key(|pod| replica.starts_with(name(pod)));
        let [forwarder, holder] = [0, 1].map(|index| pods[index].take());
        for (service, pod) in [(AGENTS_SERVICE, &holder), (SERVICE, &forwarder)] {
            let label = json!({"metadata": {"labels": {LABEL: name(pod)}}});
            hub.api.merge_patch(&path("pods", name(pod)), &label)?;
            select(world, service, name(pod).into())?;
        }
        // The API server reads a Service's Endpoints, and the agent goes by the node's rules.
        wait::holds("each Service to lead to one replica", || {
            let subsets = hub.api.require(&path("endpoints", SERVICE))?["subsets"].take();
            let addresses = &subsets[0]["addresses"];
            let rules = hub.node.packet_rules()?;
            let gets_agents = |pod| rules.contains(&format!("{}:8443", ip(pod)));
            Ok(addresses[0]["ip"] == ip(&forwarder)
                && addresses[1].is_null()
                && gets_agents(&holder)
                && !gets_agents(&forwarder))
        })?;
        Ok(Self {
            world,
            holder,
            forwarder,
        })
    }

    /// Fails unless there have been this many sessions, and each went through both replicas.
    pub fn check_forwarded(&self, count: usize) -> Result<()> {
        let replica = stream_replica(self.world)?;
        ensure!(
            replica.starts_with(name(&self.holder)),
            "the agent's stream has moved to {replica}"
        );
        for (pod, outcome, wanted) in [
            (&self.forwarder, "forwarded", count),
            (&self.forwarder, "opened", 0),
            (&self.holder, "forwarded", 0),
            (&self.holder, "opened", count),
        ] {
            let (_, metrics) = http_get(SocketAddr::new(ip(pod).parse()?, 8080), "/metrics")?;
            let series = format!("pennant_hub_sessions_total{{outcome=\"{outcome}\"}} ");
            let found = metrics.lines().find_map(|line| line.strip_prefix(&series));
            ensure!(
                found == Some(&wanted.to_string()),
                "{} has {outcome} {found:?} sessions, and not {wanted}",
                name(pod)
            );
        }
        Ok(())
    }

    /// Gives both Services their own selectors back.
    pub fn reunite(self) -> Result<()> {
        select(self.world, AGENTS_SERVICE, Value::Null)?;
        select(self.world, SERVICE, Value::Null)
    }
}

fn stream_replica(world: &World) -> Result<String> {
    let path = format!("/apis/pennant.dev/v1/managedclusters/{EDGE}");
    let cluster: ManagedCluster = serde_json::from_value(world.hub.api.require(&path)?)?;
    let status = cluster.status.unwrap_or_default();
    let stream = status.stream(&Instance::default());
    Ok(stream.context("the agent has no stream")?.replica.clone())
}

fn select(world: &World, service: &str, pod: Value) -> Result<()> {
    let patch = json!({"spec": {"selector": {LABEL: pod}}});
    let hub = &world.hub.api;
    hub.merge_patch(&path("services", service), &patch)
        .map(drop)
}

fn path(resource: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/{resource}/{name}")
}

fn ip(pod: &Value) -> &str {
    pod["status"]["podIP"].as_str().unwrap_or_default()
}
