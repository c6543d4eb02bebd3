//! Measures the cost of delivering many bundles at once.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use pennant_lab::{Process, User};
use pennant_runtime::client::Request;
use serde_json::json;

use super::Bench;
use crate::{
    figures::{Report, Sample, time},
    load::{self, Direct, by_clients},
    probe::{self, Watch, is},
};

/// The measurements from sending new bundles to a newly started agent.
pub struct Delivery {
    agent: Process,
    started: Timestamp,
    /// Milliseconds until every work is Applied.
    pub taken: f64,
    /// Milliseconds to apply the same number of objects directly, as a baseline.
    pub direct: f64,
    /// The agent's resident memory, in MiB.
    pub memory: f64,
}

impl Bench<'_> {
    pub fn deliver(&self, namespace: &str, bundles: usize) -> Result<Delivery> {
        let (agent, direct_namespace) = (self.agent()?, format!("{namespace}-direct"));
        [namespace, &direct_namespace]
            .into_iter()
            .try_for_each(|name| self.edge.namespace(name))?;
        let make = |namespace: &str| {
            Vec::from_iter((0..bundles).map(|n| load::bundle(namespace, &format!("w{n}"))))
        };
        let (all, copies) = (make(namespace), make(&direct_namespace).concat());
        let direct = time(|| by_clients(copies.len(), |n| self.edge.apply(&copies[n])))?;
        sleep(Duration::from_secs(1));
        let started = Timestamp::now();
        let taken = time(|| {
            by_clients(bundles, |n| self.create(&format!("w{n}"), &all[n]))?;
            (0..bundles).try_for_each(|n| {
                self.works
                    .when(&format!("w{n}"), |it| is(it, "Applied"))
                    .map(drop)
            })
        })?;
        // The agent stores each result after it reports to the hub, and those requests count too.
        let records = Watch::of(
            &Direct::to(&self.member.api, User::Admin)?,
            "pennant.dev",
            "AppliedWork",
            "",
        )?;
        for n in 0..bundles {
            records.when(&format!("w{n}"), |it| is(it, "Applied"))?;
        }
        sleep(Duration::from_secs(1));
        let memory = probe::resident(&agent)?;
        // The copies would slow the next agent's first list, which skews a small delivery most.
        by_clients(copies.len(), |n| {
            let name = copies[n]["metadata"]["name"].as_str().unwrap_or_default();
            let path = format!("{}/{name}", load::maps_path(&direct_namespace));
            self.edge.send(Request::delete(path, &json!({})))
        })?;
        Ok(Delivery {
            memory,
            agent,
            started,
            taken,
            direct,
        })
    }

    pub fn undo(&self, delivery: &Delivery) -> Result<()> {
        self.remove_all()?;
        delivery.agent.stop().map(drop)
    }

    /// Measures deliveries of 100 bundles. Leaves 100 works in place, and no agent running.
    pub fn hundred_bundles(&self, report: &mut Report) -> Result<()> {
        let [mut ratios, mut directs, mut requests, mut memory] =
            [(); 4].map(|()| Sample::default());
        let mut round = |n: usize| -> Result<Delivery> {
            let it = self.deliver(&format!("hundred-{n}"), 100)?;
            ratios.add(it.taken / it.direct);
            directs.add(it.direct);
            requests.add(probe::requests(&self.member.api, User::Agent, it.started)?.len() as f64);
            memory.add(it.memory);
            Ok(it)
        };
        (0..6).try_for_each(|n| self.undo(&round(n)?))?;
        let agent = round(6)?.agent;
        report.note("1,000 direct applies by 8 clients", &directs, " ms");
        report.check("100 new bundles until all are Applied", ratios, "x", 2.5);
        report.check(
            "Requests to the managed cluster for that",
            requests,
            "",
            1600.0,
        );
        let since = Timestamp::now();
        sleep(Duration::from_secs(60));
        let idle = probe::requests(&self.member.api, User::Agent, since)?;
        let count = idle.iter().filter(|it| it.verb != "watch").count();
        report.check(
            "Requests in an idle minute, watches and Leases aside",
            Sample::one(count as f64),
            "",
            0.0,
        );
        memory.add(probe::resident(&agent)?);
        report.check("Agent's resident memory", memory, " MiB", 30.0);
        agent.stop().map(drop)
    }

    /// Measures the memory that unrelated objects cost, when the agent watches their kind.
    pub fn unrelated_objects(&self, report: &mut Report) -> Result<()> {
        let Delivery { agent, memory, .. } = self.deliver("beside", 100)?;
        self.edge.namespace("others")?;
        by_clients(50_000, |n| {
            self.edge.send(Request::create(
                load::maps_path("others"),
                &load::map("others", &format!("m{n}"), 16),
            ))
        })?;
        report.check(
            "Memory added by 50,000 objects that are not Pennant's",
            Sample::one(probe::resident(&agent)? - memory),
            " MiB",
            0.5,
        );
        Ok(())
    }
}
