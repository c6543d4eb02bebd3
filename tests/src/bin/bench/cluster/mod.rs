//! One real agent on one real cluster.

use std::{
    net::TcpListener,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use pennant_common::{api, client::Call, pause::PAUSED};
use pennant_lab::{Controllers, Fleet, Member, Options, Process, User, wait};
use serde_json::{Value, json};

use crate::{
    figures::{Report, Sample, millis, time},
    load::{self, Direct, OBJECTS, by_clients},
    probe::{self, Sight, is},
};

const EDGE: &str = "edge";
const ROUNDS: usize = 51;
/// Between rounds, so that each starts on idle servers.
const BREATH: Duration = Duration::from_millis(100);

struct Bench<'a> {
    fleet: &'a Fleet,
    member: &'a Member,
    hub: Direct,
    edge: Direct,
    works: Sight,
}

pub fn measure(report: &mut Report) -> Result<()> {
    report.heading("One cluster");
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
    let works = Sight::of(&hub, "pennant.dev", "ManifestWork", EDGE)?;
    let bench = Bench {
        fleet,
        member,
        hub,
        edge: Direct::to(&member.api, User::Hub)?,
        works,
    };

    let agent = bench.agent()?;
    bench.latencies(report)?;
    agent.stop()?;
    let (agent, small) = bench.hundreds(report)?;
    agent.stop()?;
    bench.traffic(report)?;
    bench.thousand(report, small)
}

impl Bench<'_> {
    /// A new one, with no relay in its way.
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
        self.hub.send(Call::create(
            api::works_path(EDGE),
            &load::work(name, manifests),
        ))
    }

    fn remove_all(&self) -> Result<()> {
        self.hub
            .send(Call::delete(api::works_path(EDGE), &json!({})))?;
        self.works
            .until("the removal", |all| all.is_empty().then_some(()))
    }

    /// Changes one object of the work `one`. Returns the times until it is live and until it is Applied.
    fn change(&self, maps: &Sight) -> Result<[f64; 2]> {
        let (value, before) = (
            load::text(1024),
            self.works
                .until("one", |all| all.get("one")?.0["generation"].as_i64())?,
        );
        let change =
            json!({"op": "replace", "path": "/spec/workload/manifests/0/data/k", "value": value});
        sleep(BREATH);
        let started = Instant::now();
        self.hub
            .send(Call::json_patch(api::work_path(EDGE, "one"), [change]))?;
        let live = maps.when("one-0", |it| it["data"]["k"] == value)?;
        let applied = self.works.when("one", |it| {
            it["generation"] == before + 1 && is(it, "Applied")
        })?;
        Ok([live, applied].map(|end| millis(end - started)))
    }

    fn latencies(&self, report: &mut Report) -> Result<()> {
        self.edge.namespace("one")?;
        let maps = Sight::of(&self.edge, "", "ConfigMap", "one")?;
        self.create("one", &load::bundle("one", "one"))?;
        self.works.when("one", |it| is(it, "Applied"))?;
        let [mut direct, mut live, mut applied, mut repaired, mut paused] =
            [(); 5].map(|()| Sample::default());
        for _ in 0..ROUNDS {
            let map = load::map("one", "direct", 1024);
            sleep(BREATH);
            direct.add(time(|| self.edge.apply(&map))?);
            let times = self.change(&maps)?;
            live.add(times[0]);
            applied.add(times[1]);

            let (value, path) = (
                maps.until("one-1", |all| Some(all.get("one-1")?.0["data"].clone()))?,
                load::maps_path("one") + "/one-1",
            );
            sleep(BREATH);
            let started = Instant::now();
            self.edge.send(
                Call::merge_patch(path, &json!({"data": {"k": "edited"}}))
                    .query("fieldManager", "kubectl-edit"),
            )?;
            let restored = |(it, time): &&(Value, Instant)| it["data"] == value && *time > started;
            repaired.add(millis(
                maps.until("the repair", |all| {
                    Some(all.get("one-1").filter(restored)?.1)
                })? - started,
            ));
            paused.add(time_pause(&self.hub, &self.works, EDGE, "one")?);
        }
        report.note("One direct apply", &direct, " ms");
        report.check(
            "A change on the hub until it is live",
            live.against(&direct),
            "x",
            5.0,
        );
        report.check(
            "The same, until Applied shows on the hub",
            applied.against(&direct),
            "x",
            9.0,
        );
        report.check(
            "A hand edit until it is repaired",
            repaired.against(&direct),
            "x",
            10.0,
        );
        report.note("A pause until it is acknowledged", &paused, " ms");

        // It accepts connections and never answers.
        let socket = TcpListener::bind("127.0.0.1:0")?;
        let hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
        let webhook = json!({"metadata": {"name": "slow"}, "webhooks": [{
            "name": "slow.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{}", socket.local_addr()?)},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "stuck"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        }]});
        self.edge.namespace("stuck")?;
        self.edge.send(Call::create(hooks, &webhook))?;
        sleep(Duration::from_secs(1));
        self.create("stuck", &load::bundle("stuck", "stuck"))?;
        let [mut beside, mut paused_beside] = [(); 2].map(|()| Sample::default());
        for _ in 0..ROUNDS / 2 {
            beside.add(self.change(&maps)?[0]);
            paused_beside.add(time_pause(&self.hub, &self.works, EDGE, "one")?);
        }
        let is_stuck = self
            .works
            .until("stuck", |all| Some(!is(&all.get("stuck")?.0, "Applied")))?;
        ensure!(is_stuck, "the webhook has held nothing up");
        report.check(
            "A change beside a stuck bundle, against one with none",
            beside.against(&live),
            "x",
            1.5,
        );
        report.check(
            "A pause beside it, likewise",
            paused_beside.against(&paused),
            "x",
            1.5,
        );
        self.edge
            .send(Call::delete(format!("{hooks}/slow"), &json!({})))?;
        drop(socket);
        self.remove_all()
    }

    /// Delivers new bundles. Returns the time that took, and that of as many direct applies.
    fn deliver(&self, namespace: &str, bundles: usize) -> Result<(f64, f64, usize)> {
        let twin = format!("{namespace}-direct");
        [namespace, &twin]
            .into_iter()
            .try_for_each(|name| self.edge.namespace(name))?;
        let make = |namespace: &str| {
            Vec::from_iter((0..bundles).map(|n| load::bundle(namespace, &format!("w{n}"))))
        };
        let (all, twins) = (make(namespace), make(&twin).concat());
        let direct = time(|| by_clients(twins.len(), |n| self.edge.apply(&twins[n])))?;
        sleep(Duration::from_secs(1));
        let since = Timestamp::now();
        let taken = time(|| {
            by_clients(bundles, |n| self.create(&format!("w{n}"), &all[n]))?;
            (0..bundles).try_for_each(|n| {
                self.works
                    .when(&format!("w{n}"), |it| is(it, "Applied"))
                    .map(drop)
            })
        })?;
        // The agent stores each result after it has told the hub, and those requests count too.
        let records = Sight::of(
            &Direct::to(&self.member.api, User::Admin)?,
            "pennant.dev",
            "AppliedWork",
            "",
        )?;
        for n in 0..bundles {
            records.when(&format!("w{n}"), |it| is(it, "Applied"))?;
        }
        sleep(Duration::from_secs(1));
        Ok((
            taken,
            direct,
            probe::requests(&self.member.api, User::Agent, since)?.len(),
        ))
    }

    /// Returns an agent that has 100 bundles, and for each object its time, memory and direct time.
    fn hundreds(&self, report: &mut Report) -> Result<(Process, [f64; 3])> {
        let [mut ratios, mut directs, mut times, mut requests, mut memory] =
            [(); 5].map(|()| Sample::default());
        let mut agent = self.agent()?;
        for round in 0..7 {
            if round > 0 {
                self.remove_all()?;
                agent.stop()?;
                agent = self.agent()?;
            }
            let (taken, direct, count) = self.deliver(&format!("hundred-{round}"), 100)?;
            ratios.add(taken / direct);
            directs.add(direct);
            times.add(taken);
            requests.add(count as f64);
            memory.add(probe::resident(&agent)?);
        }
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
        report.check("Agent's resident memory", memory.clone(), " MiB", 30.0);
        Ok((
            agent,
            [times, memory, directs].map(|it| it.median() / (100 * OBJECTS) as f64),
        ))
    }

    /// Through the relay, which counts bytes as they cross the wire.
    fn traffic(&self, report: &mut Report) -> Result<()> {
        let (agent, relay) = (&self.member.agent, &self.member.relay);
        let quiet = || {
            sleep(Duration::from_secs(2));
            (relay.bytes_to_agent() as f64, relay.bytes_to_hub() as f64)
        };
        agent.start()?;
        agent.wait_log("connected to the hub")?;
        let mut reconnects = Sample::default();
        for round in 2..5 {
            let before = quiet();
            relay.cut()?;
            relay.mend()?;
            wait::holds("a new stream", || {
                Ok(agent.log().matches("connected to the hub").count() == round)
            })?;
            let after = quiet();
            reconnects.add((after.0 + after.1 - before.0 - before.1) / 100.0);
        }
        report.check(
            "A reconnect, both ways, for each of 100 works",
            reconnects,
            " B",
            200.0,
        );

        self.edge.namespace("large")?;
        let mut all =
            Vec::from_iter((0..200).map(|n| load::map("large", &format!("m{n}"), 10 << 10)));
        let (file, mut sent) = (self.fleet.dir().join("large.json"), Sample::default());
        for round in 0..4 {
            all.truncate(200);
            all.push(load::map("large", "small", 1024));
            std::fs::write(
                &file,
                json!({"apiVersion": "v1", "kind": "List", "items": all}).to_string(),
            )?;
            let before = relay.bytes_to_agent() as f64;
            self.fleet.pennant(&[
                "deploy",
                "large",
                "--cluster",
                EDGE,
                "--wait",
                "-f",
                &file.to_string_lossy(),
            ])?;
            if round > 0 {
                sent.add(relay.bytes_to_agent() as f64 - before);
            }
        }
        report.check(
            "Sent for one small change to a 2 MB bundle",
            sent,
            " B",
            10_000.0,
        );
        self.remove_all()?;
        agent.stop().map(drop)
    }

    fn thousand(&self, report: &mut Report, small: [f64; 3]) -> Result<()> {
        let agent = self.agent()?;
        let (taken, direct, _) = self.deliver("thousand", 1000)?;
        let (objects, before) = ((1000 * OBJECTS) as f64, probe::resident(&agent)?);
        report.note(
            "Agent's resident memory at 10,000 objects",
            &Sample::one(before),
            " MiB",
        );
        report.check(
            "Time per object at 10,000, against 1,000",
            Sample::one(taken / objects / small[0]),
            "x",
            1.0,
        );
        report.note(
            "The same for direct applies",
            &Sample::one(direct / objects / small[2]),
            "x",
        );
        report.check(
            "Memory per object, likewise",
            Sample::one(before / objects / small[1]),
            "x",
            1.0,
        );

        self.edge.namespace("others")?;
        by_clients(50_000, |n| {
            self.edge.send(Call::create(
                load::maps_path("others"),
                &load::map("others", &format!("m{n}"), 16),
            ))
        })?;
        report.check(
            "Memory added by 50,000 objects that are not Pennant's",
            Sample::one(probe::resident(&agent)? - before),
            " MiB",
            0.5,
        );
        Ok(())
    }
}

/// Pauses a work and resumes it, and returns how long the pause took to be acknowledged.
pub fn time_pause(hub: &Direct, works: &Sight, cluster: &str, name: &str) -> Result<f64> {
    let set = |value: Value| {
        hub.send(Call::merge_patch(
            api::work_path(cluster, name),
            &json!({"metadata": {"annotations": {PAUSED: value}}}),
        ))
    };
    sleep(BREATH);
    let started = Instant::now();
    set(json!("true"))?;
    let acknowledged = works.when(name, |it| is(it, "Paused"))?;
    set(Value::Null)?;
    works.when(name, |it| {
        pennant_lab::condition(it, "Paused").is_some_and(|it| it["reason"] == "NotPaused")
    })?;
    Ok(millis(acknowledged - started))
}
