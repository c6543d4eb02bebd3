//! A real hub and API server, with simulated agents for the clusters `c0`, `c1` and so on.

use std::{
    collections::BTreeSet,
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use pennant_api::{
    names,
    token::{ClusterGrant, Grant, Record, Token},
};
use pennant_lab::{Fleet, Options, User, helm, http_get, wait};
use pennant_runtime::{client::Request, paths};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    figures::time,
    load::{self, Direct, by_clients},
    probe::{DEADLINE, Watch, is},
};

pub struct Simulated {
    agents: Option<Runtime>,
    pub fleet: Fleet,
    pub size: usize,
    pub hub: Direct,
    addons: Watch,
    /// How many orders the agents have received.
    pub orders: Arc<AtomicUsize>,
    /// The milliseconds from the start of the agents until all were connected.
    pub joined: f64,
}

pub fn cluster(n: usize) -> String {
    format!("c{n}")
}

/// Returns the value of a metric that has no labels.
pub fn metric(admin: std::net::SocketAddr, name: &str) -> Result<usize> {
    let (_, page) = http_get(admin, "/metrics")?;
    let value = page
        .lines()
        .find_map(|it| it.strip_prefix(name)?.strip_prefix(' '));
    Ok(value
        .with_context(|| format!("there is no {name}"))?
        .parse()?)
}

impl Simulated {
    /// The hub has its default Lease, which the lab would shorten.
    pub fn start(size: usize) -> Result<Self> {
        let hub_args = vec![
            "--lease-duration=15s".to_owned(),
            format!("--helm={}", helm()?.display()),
        ];
        let fleet = Fleet::start_with(
            &[],
            Options {
                hub_args,
                ..Options::default()
            },
        )?;
        let hub = Direct::to(&fleet.hub_api, User::Agent)?;
        let mut started = Self {
            addons: Watch::of(&hub, "pennant.dev", "Addon", "")?,
            agents: None,
            fleet,
            size,
            hub,
            orders: Arc::default(),
            joined: 0.0,
        };
        started.register()?;
        let (agents, apis) = (Runtime::new()?, started.apis()?);
        started.joined = time(|| started.connect(&agents, &apis))?;
        started.agents = Some(agents);
        Ok(started)
    }

    /// Creates each ManagedCluster and its token, and waits for the hub to make its namespace.
    fn register(&self) -> Result<()> {
        let first = self.fleet.pennant(&["token", "create", &cluster(0)])?;
        let ca = first.parse::<Token>()?.ca;
        by_clients(self.size, |n| {
            let (name, token) = (cluster(n), Token::generate(ca));
            let values = json!({"chart": {"podAnnotations": {"cluster": name}}});
            let object = json!({"apiVersion": "pennant.dev/v1", "kind": "ManagedCluster", "metadata": {"name": name}, "spec": {"values": values}});
            self.hub.send(
                Request::apply(paths::cluster_path(&name), &object).query("fieldManager", "bench"),
            )?;
            let grant = Grant::Cluster(ClusterGrant::new(&name, false));
            let record = Record::new(
                &token,
                grant,
                Timestamp::now() + SignedDuration::from_hours(1),
            );
            let secret = record.to_secret(ObjectMeta {
                name: Some(token.secret_name()),
                ..ObjectMeta::default()
            });
            self.hub.send(Request::create(
                paths::secrets_path(names::DEFAULT_NAMESPACE),
                &secret,
            ))?;
            Ok(fs::write(
                self.fleet.dir().join(format!("{name}.token")),
                token.reveal(),
            )?)
        })?;
        let last = paths::cluster_path(&cluster(self.size - 1));
        wait::until_within(DEADLINE, "the last cluster's status", || {
            Ok(pennant_lab::condition(&self.fleet.hub_api.require(&last)?, "Connected").map(drop))
        })
    }

    fn connect(&self, agents: &Runtime, apis: &Arc<str>) -> Result<()> {
        let address = format!("https://{}", self.fleet.hub_addr);
        for name in (0..self.size).map(cluster) {
            let orders = self.orders.clone();
            let agent = pennant_agent::testing::simulation::run(
                address.parse().map_err(anyhow::Error::msg)?,
                self.fleet.dir().join(format!("{name}.token")),
                apis.clone(),
                Arc::new(move || _ = orders.fetch_add(1, SeqCst)),
            );
            agents.spawn(async move { eprintln!("{name}: {}", agent.await) });
        }
        self.wait_streams()
    }

    /// The agents report the APIs of the hub's own cluster, so that Helm has as many to discover.
    fn apis(&self) -> Result<Arc<str>> {
        let table = self
            .fleet
            .hub_api
            .kubectl(&["api-resources", "--no-headers"])?;
        let mut all = BTreeSet::new();
        for line in table.lines() {
            if let [.., version, _, kind] = Vec::from_iter(line.split_whitespace())[..] {
                all.extend([version.to_owned(), format!("{version}/{kind}")]);
            }
        }
        Ok(Vec::from_iter(all).join("\n").into())
    }

    pub fn wait_streams(&self) -> Result<()> {
        wait::until_within(DEADLINE, "every stream", || {
            sleep(Duration::from_millis(500));
            Ok((metric(self.fleet.hub_admin, "pennant_hub_streams")? == self.size).then_some(()))
        })
    }

    /// Creates an Addon of one bundle for all clusters, and does not wait.
    pub fn create_addon(&self, name: &str) -> Result<()> {
        let spec =
            json!({"clusterSelector": {}, "source": {"manifests": load::bundle("default", name)}});
        let addon = json!({"apiVersion": "pennant.dev/v1", "kind": "Addon", "metadata": {"name": name}, "spec": spec});
        self.hub.send(Request::create(paths::ADDONS, &addon))
    }

    /// Changes one object of such an Addon, and waits until every cluster reports the change.
    pub fn roll_out(&self, name: &str, generation: usize) -> Result<()> {
        let change = json!({"op": "replace", "path": "/spec/source/manifests/0/data/k", "value": load::text(1024)});
        self.hub
            .send(Request::json_patch(paths::addon_path(name), [change]))?;
        self.wait_ready(name, generation)
    }

    /// Returns once the leader has checked each work of the Addon against its render. It makes no revision.
    pub fn wait_checked(&self, name: &str) -> Result<()> {
        let change = json!({"spec": {"removalLimit": 1}});
        let addon = self
            .fleet
            .hub_api
            .merge_patch(&paths::addon_path(name), &change)?;
        self.wait_ready(
            name,
            addon["metadata"]["generation"]
                .as_u64()
                .context("no generation")? as usize,
        )
    }

    pub fn wait_ready(&self, name: &str, generation: usize) -> Result<()> {
        let done = |it: &Value| {
            it["generation"] == generation && is(it, "Ready") && it["status"]["ready"] == self.size
        };
        self.addons.when(name, done).map(drop)
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        if let Some(agents) = self.agents.take() {
            agents.shutdown_background();
        }
    }
}
