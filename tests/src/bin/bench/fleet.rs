//! Measures the real hub and its API server, with simulated agents that have five works each.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, sleep},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use pennant_api::{
    Side, names,
    token::{ClusterGrant, Grant, Record, Token},
};
use pennant_lab::{Fleet, User, http_get, wait};
use pennant_runtime::{client::Request, paths};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    cluster::time_pause,
    figures::{Report, Sample, time},
    load::{self, Direct, by_clients},
    probe::{self, DEADLINE, Watch, is},
};

const ADDONS: [&str; 5] = ["a", "b", "c", "d", "e"];
const FEWEST_ROLLOUTS: usize = 3;
const MOST_ROLLOUTS: usize = 20;
/// A small fleet's rollout takes only seconds, so it needs more rollouts to average out noise.
const FEWEST_UPDATES: usize = 2000;
/// This is the same for every fleet size, so that pauses take the same share of each rollout.
const BETWEEN_PAUSES: Duration = Duration::from_millis(200);
/// The API group of a copy of the ManifestWork CRD. The hub ignores the objects of that copy.
const BASELINE_GROUP: &str = "copy.example.com";

struct Bench<'a> {
    fleet: &'a Fleet,
    size: usize,
    hub: Direct,
    addons: Watch,
    orders: Arc<AtomicUsize>,
}

fn cluster(n: usize) -> String {
    format!("c{n}")
}

/// The cost of a fleet, per cluster.
pub struct Costs {
    size: usize,
    rollouts: Sample,
    memory: Sample,
}

/// Compares each larger fleet with all fleets of the smallest size. The machine's speed drifts, so
/// a small fleet should run both before and after a large one.
pub fn compare(report: &mut Report, fleets: &[Costs]) {
    let least = fleets.iter().map(|it| it.size).min().unwrap_or_default();
    let (small, large): (Vec<_>, Vec<_>) = fleets.iter().partition(|it| it.size == least);
    let rollouts = Sample::pool(small.iter().map(|it| &it.rollouts));
    let memory = Sample::pool(small.iter().map(|it| &it.memory));
    for it in large {
        report.heading(&format!("{} clusters against {least}", it.size));
        report.note(
            "Rollout time per cluster in the small fleets",
            &rollouts,
            " ms",
        );
        report.check(
            "Rollout time per cluster",
            it.rollouts.against(&rollouts),
            "x",
            1.3,
        );
        report.check(
            "Hub's memory per cluster",
            it.memory.against(&memory),
            "x",
            1.3,
        );
    }
}

pub fn measure(report: &mut Report, size: usize) -> Result<Costs> {
    report.heading(&format!("A fleet of {size} clusters"));
    let fleet = &Fleet::start(&[])?;
    let hub = Direct::to(&fleet.hub_api, User::Agent)?;
    let addons = Watch::of(&hub, "pennant.dev", "Addon", "")?;
    let bench = Bench {
        fleet,
        size,
        hub,
        addons,
        orders: Arc::default(),
    };

    let agents = Runtime::new()?;
    let joined = time(|| bench.join(&agents))?;
    report.note("Joining them all", &Sample::one(joined / 1e3), " s");
    let installed = time(|| bench.install())?;
    report.note(
        "Installing five Addons",
        &Sample::one(installed / 1e3),
        " s",
    );
    let rollouts = bench.rollouts(report)?;
    let memory = probe::resident(&fleet.hub)?;
    report.check("Hub's resident memory", Sample::one(memory), " MiB", 250.0);

    sleep(Duration::from_secs(2));
    let since = Timestamp::now();
    sleep(Duration::from_secs(30));
    report.check(
        "Hub's writes in 30 idle seconds, Leases aside",
        bench.writes(since, |_| true)?,
        "",
        0.0,
    );
    bench.restart(report)?;
    agents.shutdown_background();
    Ok(Costs {
        size,
        rollouts,
        memory: Sample::one(memory / size as f64),
    })
}

/// Joins `size` simulated agents, which run on `agents`, as the clusters `c0`, `c1` and so on.
pub fn join(fleet: &Fleet, size: usize, agents: &Runtime) -> Result<()> {
    let hub = Direct::to(&fleet.hub_api, User::Agent)?;
    let addons = Watch::of(&hub, "pennant.dev", "Addon", "")?;
    Bench {
        fleet,
        size,
        hub,
        addons,
        orders: Arc::default(),
    }
    .join(agents)
}

impl Bench<'_> {
    fn join(&self, agents: &Runtime) -> Result<()> {
        let ca = self
            .fleet
            .pennant(&["token", "create", &cluster(0)])?
            .parse::<Token>()?
            .ca;
        let address = format!("https://{}", self.fleet.hub_addr);
        by_clients(self.size, |n| {
            let (name, token) = (cluster(n), Token::generate(ca));
            let object = json!({"apiVersion": "pennant.dev/v1", "kind": "ManagedCluster", "metadata": {"name": name}});
            self.hub.send(
                Request::apply(paths::cluster_path(&name), &object).query("fieldManager", "bench"),
            )?;
            let record = Record::new(
                &token,
                Grant::Cluster(ClusterGrant::new(&name, false)),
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
            let (file, orders) = (
                self.fleet.dir().join(format!("{name}.token")),
                self.orders.clone(),
            );
            std::fs::write(&file, token.reveal())?;
            let count = Arc::new(move || _ = orders.fetch_add(1, SeqCst));
            let agent = pennant_agent::testing::simulation::run(
                address.parse().map_err(anyhow::Error::msg)?,
                file,
                String::new(),
                count,
            );
            agents.spawn(async move { eprintln!("{name}: {}", agent.await) });
            Ok(())
        })?;
        self.wait_streams()
    }

    fn wait_streams(&self) -> Result<()> {
        let all = format!("\npennant_hub_streams {}\n", self.size);
        wait::until_within(DEADLINE, "every stream", || {
            sleep(Duration::from_millis(500));
            Ok(http_get(self.fleet.hub_admin, "/metrics")?
                .1
                .contains(&all)
                .then_some(()))
        })
    }

    fn install(&self) -> Result<()> {
        for name in ADDONS {
            let spec = json!({"clusterSelector": {}, "source": {"manifests": load::bundle("default", name)}});
            let addon = json!({"apiVersion": "pennant.dev/v1", "kind": "Addon", "metadata": {"name": name}, "spec": spec});
            self.hub.send(Request::create(paths::ADDONS, &addon))?;
            self.wait_ready(name, 1)?;
        }
        Ok(())
    }

    fn wait_ready(&self, name: &str, generation: usize) -> Result<()> {
        let done = |it: &Value| {
            it["generation"] == generation && is(it, "Ready") && it["status"]["ready"] == self.size
        };
        self.addons.when(name, done).map(drop)
    }

    /// Copies the work `a` into each cluster's namespace. Returns a status to write to the copies.
    fn make_baseline_works(&self) -> Result<Value> {
        let is_works = |crd: &Value| crd["spec"]["names"]["kind"] == "ManifestWork";
        let mut crd = Side::Hub
            .crds()
            .into_iter()
            .find(is_works)
            .context("no CRD")?;
        (crd["metadata"]["name"], crd["spec"]["group"]) = (
            json!(format!("manifestworks.{BASELINE_GROUP}")),
            json!(BASELINE_GROUP),
        );
        self.hub.send(Request::create(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            &crd,
        ))?;
        wait::holds("the copy of the CRD", || {
            Ok(self.fleet.hub_api.get(&baseline_works_path(0))?.is_some())
        })?;
        let mut work = self
            .fleet
            .hub_api
            .require(&paths::work_path(&cluster(0), "a"))?;
        let copy = json!({"apiVersion": format!("{BASELINE_GROUP}/v1"), "kind": "ManifestWork", "metadata": {"name": "a"}, "spec": work["spec"]});
        by_clients(self.size, |n| {
            self.hub
                .send(Request::create(baseline_works_path(n), &copy).metadata())
        })?;
        Ok(work["status"].take())
    }

    /// Measures several rollouts, and returns the milliseconds per cluster of each.
    fn rollouts(&self, report: &mut Report) -> Result<Sample> {
        let (mut status, first) = (self.make_baseline_works()?, cluster(0));
        let works = Watch::of(&self.hub, "pennant.dev", "ManifestWork", &first)?;
        let pause = || time_pause(&self.hub, &works, &first, "b");
        let [mut directs, mut times, mut ratios, mut idle, mut busy] =
            [(); 5].map(|()| Sample::default());
        for _ in 0..21 {
            idle.add(pause()?);
        }
        let count = (FEWEST_UPDATES / self.size.max(1)).clamp(FEWEST_ROLLOUTS, MOST_ROLLOUTS);
        for generation in (2..).take(count) {
            let change = |list: &str| {
                [
                    json!({"op": "replace", "path": format!("/spec/{list}/manifests/0/data/k"), "value": load::text(1024)}),
                ]
            };
            let (spec, over) = (change("workload"), AtomicBool::new(false));
            status["observedGeneration"] = json!(generation);
            let direct = time(|| {
                by_clients(self.size, |n| {
                    self.hub.send(
                        Request::json_patch(format!("{}/a", baseline_works_path(n)), spec.clone())
                            .metadata(),
                    )?;
                    let report = json!({"op": "add", "path": "/status", "value": status});
                    self.hub.send(
                        Request::json_patch(
                            format!("{}/a/status", baseline_works_path(n)),
                            [report],
                        )
                        .metadata(),
                    )
                })
            })?;
            sleep(Duration::from_secs(1));
            let taken = thread::scope(|scope| {
                let pausing = scope.spawn(|| {
                    sleep(Duration::from_millis(300));
                    loop {
                        let taken = pause()?;
                        if over.load(SeqCst) {
                            return anyhow::Ok(());
                        }
                        busy.add(taken);
                        sleep(BETWEEN_PAUSES);
                    }
                });
                let taken = time(|| {
                    self.hub.send(Request::json_patch(
                        paths::addon_path("a"),
                        change("source"),
                    ))?;
                    self.wait_ready("a", generation)
                });
                over.store(true, SeqCst);
                pausing
                    .join()
                    .map_err(|_| anyhow!("a thread panicked"))?
                    .and(taken)
            })?;
            directs.add(direct / 1e3);
            times.add(taken / self.size as f64);
            ratios.add(taken / direct);
        }
        report.note(
            "A spec write and a status write per cluster, by 8 clients",
            &directs,
            " s",
        );
        report.check(
            "An Addon's change until every cluster reports it",
            ratios,
            "x",
            2.0,
        );
        report.note(
            "A pause until it is acknowledged, on an idle hub",
            &idle,
            " ms",
        );
        report.check(
            "The same in the middle of the rollout",
            busy.against(&idle),
            "x",
            10.0,
        );
        Ok(times)
    }

    fn writes(&self, since: Timestamp, picks: impl Fn(&str) -> bool) -> Result<Sample> {
        let all = probe::requests(&self.fleet.hub_api, User::Hub, since)?;
        Ok(Sample::one(
            all.iter()
                .filter(|it| it.is_write() && picks(&it.resource))
                .count() as f64,
        ))
    }

    fn restart(&self, report: &mut Report) -> Result<()> {
        let (since, orders) = (Timestamp::now(), self.orders.load(SeqCst));
        let back = time(|| {
            self.fleet.hub.kill()?;
            self.fleet.hub.start()?;
            self.wait_streams()
        })?;
        report.check(
            "The hub is killed, until all agents are back",
            Sample::one(back / 1e3),
            " s",
            60.0,
        );
        // The hub needs this long to become the leader and check every work against its Addon.
        sleep(Duration::from_secs(20));
        report.check(
            "Orders sent again",
            Sample::one((self.orders.load(SeqCst) - orders) as f64),
            "",
            0.0,
        );
        report.check(
            "Writes to works",
            self.writes(since, |it| it == "manifestworks")?,
            "",
            0.0,
        );
        report.note(
            "Hub's resident memory then",
            &Sample::one(probe::resident(&self.fleet.hub)?),
            " MiB",
        );
        Ok(())
    }
}

fn baseline_works_path(n: usize) -> String {
    format!(
        "/apis/{BASELINE_GROUP}/v1/namespaces/{}/manifestworks",
        cluster(n)
    )
}
