//! Measures one real agent on one real cluster.

mod bulk;
mod latency;
mod scale;
mod traffic;

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use pennant_lab::{Controllers, Fleet, Member, Options, Process, User};
use pennant_runtime::{client::Request, paths};
use serde_json::{Value, json};

pub use self::latency::time_pause;
use crate::{
    figures::Report,
    load::{self, Direct, by_clients},
    probe::Watch,
};

const EDGE: &str = "edge";

struct Bench<'a> {
    fleet: &'a Fleet,
    member: &'a Member,
    hub: Direct,
    edge: Direct,
    works: Watch,
}

pub fn measure(report: &mut Report) -> Result<()> {
    report.heading("One cluster");
    on_new_servers(|bench| {
        let agent = bench.agent()?;
        bench.latencies(report)?;
        agent.stop()?;
        bench.hundred_bundles(report)?;
        bench.traffic(report)?;
        bench.unrelated_objects(report)
    })
}

pub fn measure_scale(report: &mut Report) -> Result<()> {
    report.heading("10,000 objects against 1,000");
    on_new_servers(|bench| bench.scale(report))
}

fn on_new_servers<T>(job: impl FnOnce(&Bench) -> Result<T>) -> Result<T> {
    let options = Options {
        agents: false,
        cluster_controllers: Controllers::Off,
        ..Options::default()
    };
    let fleet = &Fleet::start_with(&[EDGE], options)?;
    let (member, hub) = (
        fleet.cluster(EDGE)?,
        Direct::to(&fleet.hub_api, User::Agent)?,
    );
    let works = Watch::of(&hub, "pennant.dev", "ManifestWork", EDGE)?;
    job(&Bench {
        fleet,
        member,
        hub,
        edge: Direct::to(&member.api, User::Hub)?,
        works,
    })
}

impl Bench<'_> {
    /// Starts a new agent that connects straight to the hub, with no relay.
    fn agent(&self) -> Result<Process> {
        let args = [
            &format!(
                "--kubeconfig={}",
                self.member.api.kubeconfig_of(User::Agent).display()
            ),
            &format!("--token-file={}", self.member.token_file.display()),
            &format!("--hub=https://{}", self.fleet.hub_addr),
            "--admin-listen=127.0.0.1:0",
        ];
        let agent = self.fleet.spawn("agent", "pennant-agent", &args)?;
        agent.wait_log("connected to the hub")?;
        sleep(Duration::from_secs(2));
        Ok(agent)
    }

    fn create(&self, name: &str, manifests: &[Value]) -> Result<()> {
        self.hub.send(Request::create(
            paths::works_path(EDGE),
            &load::work(name, manifests),
        ))
    }

    fn remove_all(&self) -> Result<()> {
        // Deleting a thousand works in one request would exceed the API server's timeout.
        let names =
            (self.works).until("the works", |all| Some(Vec::from_iter(all.keys().cloned())))?;
        by_clients(names.len(), |n| {
            (self.hub).send(Request::delete(
                paths::work_path(EDGE, &names[n]),
                &json!({}),
            ))
        })?;
        self.works
            .until("the removal", |all| all.is_empty().then_some(()))
    }
}
