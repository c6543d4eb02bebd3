//! Draining, with a message bus, a pipeline that depends on it and drains, and a job that doesn't.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use pennant_lab::wait;
use serde_json::{Value, json};

use super::{Pair, apply_on, wait_on};
use crate::support::{Work, annotated, assert_has, with};

struct Scenario<'a> {
    pair: &'a Pair,
    bus: Work<'a>,
    pipeline: Work<'a>,
    job: Work<'a>,
    /// Whether the messages in flight get processed, so that a drain can finish.
    flowing: AtomicBool,
    /// Each change that the controller has seen.
    seen: Mutex<Vec<String>>,
    over: AtomicBool,
}

impl Scenario<'_> {
    /// Runs a test, starting with all three works at version 1 on the instance `a`.
    fn run(test: impl FnOnce(&Scenario)) {
        let pair = Pair::start();
        let base = pair.work("flow");
        let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        for kind in ["Bus", "Pipeline", "Task"] {
            let plural = format!("{}s", kind.to_lowercase());
            let names = json!({"metadata": {"name": format!("{plural}.flow.example.com")}, "spec": {"names": {"kind": kind, "plural": plural}}});
            base.api.create(crds, &with(base.crd().0, names)).unwrap();
        }
        let [bus, pipeline, job] = ["bus", "pipeline", "task"].map(|name| base.sibling(name));
        let scenario = Scenario {
            pair: &pair,
            bus,
            pipeline,
            job,
            flowing: true.into(),
            seen: Mutex::default(),
            over: false.into(),
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                while !scenario.over.load(SeqCst) {
                    drop(scenario.control());
                    thread::sleep(Duration::from_millis(40));
                }
            });
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                scenario
                    .all()
                    .into_iter()
                    .for_each(|work| scenario.commit(work, "a", 1));
                scenario.settle("a", 1);
                scenario.changes();
                test(&scenario);
            }));
            scenario.over.store(true, SeqCst);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
    }

    fn all(&self) -> [&Work<'_>; 3] {
        [&self.bus, &self.pipeline, &self.job]
    }

    fn path(work: &Work) -> String {
        let name = &work.name["flow-".len()..];
        work.at(&format!("flow.example.com/v1/{name}s"), name)
    }

    fn spec(&self, work: &Work) -> Value {
        work.live(&Self::path(work))["spec"].take()
    }

    /// Plays the objects' controller. A pipeline fails while its version differs from the bus's.
    fn control(&self) -> anyhow::Result<()> {
        let mut bus = Value::Null;
        for work in self.all() {
            let live = work.api.require(&Self::path(work)).unwrap_or_default();
            let (spec, before) = (&live["spec"], &live["status"]);
            let is_pipeline = live["kind"] == "Pipeline";
            let phase = match spec["paused"] == true {
                true if before["phase"] == "Drained" || self.flowing.load(SeqCst) => "Drained",
                true => "Draining",
                false if is_pipeline && bus != spec["version"] => "Failed",
                false => "Running",
            };
            let stalled = json!({"type": "Stalled", "status": if phase == "Failed" { "True" } else { "False" }, "message": "the bus differs"});
            let status = json!({"phase": phase, "version": spec["version"], "observedGeneration": live["metadata"]["generation"], "conditions": [stalled]});
            if !live.is_null() && status != *before {
                let name = live["metadata"]["name"].as_str().unwrap();
                let mut seen = self.seen.lock();
                seen.extend(
                    (before["version"] != spec["version"])
                        .then(|| format!("{name} {}", spec["version"])),
                );
                seen.extend(
                    (is_pipeline && before["phase"] != phase && phase != "Draining")
                        .then(|| phase.to_owned()),
                );
                work.set_status(&Self::path(work), status);
            }
            if !is_pipeline {
                bus = spec["version"].clone();
            }
        }
        Ok(())
    }

    fn commit(&self, work: &Work, instance: &str, version: u8) {
        self.commit_with(work, instance, version, "5m");
    }

    fn commit_with(&self, work: &Work, instance: &str, version: u8, timeout: &str) {
        let name = &work.name["flow-".len()..];
        let kind = name[..1].to_uppercase() + &name[1..];
        let object = work.manifest(
            "flow.example.com/v1",
            &kind,
            name,
            json!({"spec": {"version": version}}),
        );
        let mut spec = json!({"drainPolicy": "PauseAndDrain"});
        if name == "pipeline" {
            spec["dependsOn"] = json!([{"name": self.bus.name}]);
            spec["drain"] = json!([{
                "target": {"kind": "Pipeline"},
                "patch": {"spec": {"paused": true}},
                "until": "object.status.phase == 'Drained'",
                "timeout": timeout,
            }]);
        }
        apply_on(work, instance, &[object], spec);
    }

    #[track_caller]
    fn settle(&self, instance: &str, version: u8) {
        for work in self.all() {
            work.wait_live(&Self::path(work), "/status/version", json!(version));
        }
        self.wait_phase("Running");
        for work in self.all() {
            wait_on(work, instance, "Ready");
            work.wait_live(&work.applied_path(), "/spec/drain/update", Value::Null);
            assert_eq!(self.spec(work), json!({"version": version}));
        }
    }

    #[track_caller]
    fn wait_phase(&self, phase: &str) {
        self.pipeline
            .wait_live(&Self::path(&self.pipeline), "/status/phase", json!(phase));
    }

    /// Returns what has happened to the bus and the pipeline since the last call.
    fn changes(&self) -> String {
        let mut all = std::mem::take(&mut *self.seen.lock());
        all.retain(|it| !it.starts_with("task"));
        all.join(", ")
    }
}

#[test]
fn three_works_move_in_one_commit_whichever_arrives_first() {
    Scenario::run(|scenario| {
        let Scenario {
            bus, pipeline, job, ..
        } = scenario;

        // If the works move together, one drain covers both updates, and the job does not wait.
        scenario.flowing.store(false, SeqCst);
        scenario
            .all()
            .into_iter()
            .for_each(|work| scenario.commit(work, "b", 2));
        wait_on(job, "b", "Ready");
        assert_has(
            bus.wait_reason("Reconciling", "Draining"),
            &["flow-pipeline"],
        );
        pipeline.wait_message("Reconciling", "'Drained'` is false");
        assert_has(
            pipeline.pennant("why", &[]).unwrap(),
            &["Draining", "Pipeline flow/pipeline"],
        );
        let specs = scenario.all().map(|work| scenario.spec(work));
        assert_eq!(
            json!(specs),
            json!([{"version": 1}, {"version": 1, "paused": true}, {"version": 2}])
        );
        scenario.flowing.store(true, SeqCst);
        scenario.settle("b", 2);
        assert_eq!(scenario.changes(), "Drained, bus 2, pipeline 2, Running");

        // Move the works one by one, in both orders. The pipeline fails while they are apart.
        for (first, second, instance, version) in [(bus, pipeline, "a", 3), (pipeline, bus, "b", 4)]
        {
            scenario.commit(first, instance, version);
            pipeline.wait_message("Reconciling", "the bus differs, while the work flow-bus");
            scenario.commit(second, instance, version);
            scenario.commit(job, instance, version);
            scenario.settle(instance, version);
            let [first, second] = [first, second].map(|it| &it.name["flow-".len()..]);
            assert_eq!(
                scenario.changes(),
                format!("Drained, {first} {version}, Failed, Drained, {second} {version}, Running")
            );
        }
        for agent in [&scenario.pair.a, &scenario.pair.b] {
            assert!(!agent.log().contains("Unhealthy"), "{}", agent.log());
        }
        assert_eq!(job.writes("task").len(), 4);
    });
}

#[test]
fn a_drain_outlives_its_agent_stalls_when_late_and_respects_a_pause() {
    Scenario::run(|scenario| {
        let Scenario {
            bus,
            pipeline,
            pair,
            ..
        } = scenario;

        // The agent is killed in mid-drain. Either it restarts, or the other instance takes over.
        for (version, successor) in [(2, "a"), (3, "b")] {
            scenario.flowing.store(false, SeqCst);
            scenario
                .all()
                .into_iter()
                .for_each(|work| scenario.commit(work, "a", version));
            pipeline.wait_live(
                &pipeline.applied_path(),
                "/spec/drain/update/phase",
                json!("Draining"),
            );
            scenario.wait_phase("Draining");
            pair.a.kill().unwrap();
            scenario.flowing.store(true, SeqCst);
            match successor {
                "a" => pair.a.start().unwrap(),
                _ => scenario
                    .all()
                    .into_iter()
                    .for_each(|work| scenario.commit(work, "b", version)),
            }
            scenario.settle(successor, version);
            assert_eq!(
                scenario.changes(),
                format!("Drained, bus {version}, pipeline {version}, Running")
            );
        }

        // If the drain times out, the update stalls, and taking the update back ends the drain.
        scenario.flowing.store(false, SeqCst);
        scenario.commit_with(pipeline, "b", 3, "1s");
        pipeline.wait("Ready", "True");
        scenario.commit(bus, "b", 4);
        assert_has(
            bus.wait_reason("Stalled", "DrainTimeout"),
            &["within 1s", "flow-pipeline"],
        );
        scenario.commit(bus, "b", 3);
        scenario.settle("b", 3);
        scenario.commit_with(pipeline, "b", 4, "1s");
        assert_has(
            pipeline.wait_reason("Stalled", "DrainTimeout"),
            &["Pipeline flow/pipeline"],
        );
        scenario.commit(pipeline, "b", 3);
        scenario.settle("b", 3);
        assert_eq!(scenario.changes(), "Running, Running");

        scenario.flowing.store(true, SeqCst);
        pipeline.pause();
        let writes = pipeline.writes("pipeline").len();
        scenario
            .all()
            .into_iter()
            .for_each(|work| scenario.commit(work, "b", 4));
        bus.wait_message("Reconciling", "flow-pipeline is paused");
        assert_eq!(
            (scenario.spec(bus), pipeline.writes("pipeline").len()),
            (json!({"version": 3}), writes)
        );
        pipeline.resume();
        scenario.settle("b", 4);
        assert_eq!(scenario.changes(), "Drained, bus 4, pipeline 4, Running");
        wait::holds("no trace", || {
            Ok(pipeline.live(&pipeline.applied_path())["spec"]["drain"]
                == json!({"timeoutSeconds": 300}))
        })
        .unwrap();
    });
}

#[test]
fn a_dependent_in_the_middle_of_its_hooks_finishes_and_drains() {
    let base = Work::new("mid-hook");
    let top = base.sibling("top");
    let commit = |work: &Work, value: &str, extra: &[Value], spec: &Value| {
        work.apply_with(
            &[&[work.map(&work.name, value)], extra].concat(),
            spec.clone(),
        );
    };
    let rule = json!({"target": {"kind": "ConfigMap"}, "patch": {"data": {"stop": "yes"}}, "until": "has(object.data.stop)"});
    let (first, second) = (
        json!({"drainPolicy": "PauseAndDrain"}),
        json!({"dependsOn": [{"name": base.name}], "drain": [rule]}),
    );
    commit(&base, "1", &[], &first);
    commit(&top, "1", &[], &second);
    top.wait("Ready", "True");

    let hook = annotated(
        top.job("migrate", "job:1"),
        json!({"helm.sh/hook": "pre-upgrade"}),
    );
    commit(&top, "2", &[hook], &second);
    top.wait_message("Reconciling", "hook");
    commit(&base, "2", &[], &first);
    base.wait_reason("Reconciling", "Draining");
    top.finish_job("migrate", true);
    for work in [&base, &top] {
        work.wait_data(&work.name, json!({"k": "2"}));
    }
}
