//! One seed's fleet, with its users and its faults.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use pennant_lab::{Fleet, wait};
use rand::{RngExt, seq::IndexedMutRandom};

use crate::{
    addons::{self, Addon},
    faults::Faults,
    history::History,
    rules::Checks,
    run::{Run, Tally},
    works::Works,
};

/// The mean time between faults. With less, few rollouts would get past the canary.
const PACE: Duration = Duration::from_millis(550);

pub struct World<'a> {
    fleet: &'a Fleet,
    run: Run<'a>,
    faults: Faults<'a>,
    /// The hand-written works of each cluster.
    works: Vec<Works<'a>>,
    addons: Vec<Addon<'a>>,
    hub_history: History,
    cluster_histories: [History; 3],
}

impl<'a> World<'a> {
    pub fn new(fleet: &'a Fleet, seed: u64, tally: &'a mut Tally) -> Self {
        let mut run = Run::new(seed, tally);
        Self {
            fleet,
            faults: Faults::new(fleet),
            works: Vec::from_iter(fleet.clusters.iter().map(|it| Works::new(fleet, it))),
            addons: Addon::deploy_all(fleet, &mut run),
            run,
            hub_history: History::default(),
            cluster_histories: Default::default(),
        }
    }

    /// Lets the users act, and injects this many faults while their changes are being delivered.
    pub fn inject_faults(&mut self, faults: u32) {
        let (started, mut injected) = (Instant::now(), 0);
        while injected < faults {
            let run = &mut self.run;
            self.works.choose_mut(&mut run.rng).unwrap().act(run);
            self.addons.choose_mut(&mut run.rng).unwrap().act(run);
            // This sleep waits for nothing. It varies the point at which the fault interrupts.
            thread::sleep(Duration::from_millis(run.rng.random_range(0..250)));
            // Spare the hub half the time: a chart renders for seconds, and most faults restart it.
            let skips_hub = (injected / 12).is_multiple_of(2);
            if started.elapsed() >= PACE * injected && self.faults.inject(skips_hub, run) {
                injected += 1;
            }
            self.faults.mend(run);
            self.works.iter_mut().for_each(|it| it.follow_pauses(run));
            self.addons
                .iter_mut()
                .for_each(|it| drop(it.follow_edit(run)));
        }
    }

    /// Mends every fault and mistake and ends every pause. Then the clusters must match exactly.
    pub fn converge(&mut self) {
        self.run.note("converge");
        self.faults.mend_all(&mut self.run);
        (self.works.iter_mut()).for_each(|it| it.resume_all(&mut self.run));
        // These wait for each other. A pause holds a mistake's report back, and a work that has
        // lost its generated values undoes an edit only once a sound revision reaches it.
        self.wait(
            "the edits to end, and each mistake to be reported",
            |world| {
                let run = &mut world.run;
                let open = (world.addons.iter_mut())
                    .flat_map(|it| [it.follow_edit(run), it.mend_reported_mistake(run)]);
                Vec::from_iter(open).into_iter().collect()
            },
        );
        self.wait("the deleted works to go", Self::deleted_works_are_gone);
        (self.works.iter_mut()).for_each(|it| it.give_each_a_list(&mut self.run));
        self.wait("convergence", |world| {
            for addon in &mut world.addons {
                addon.unblock(&mut world.run);
            }
            (world.addons.iter()).try_for_each(Addon::compare_status)?;
            addons::compare_objects(world.fleet, &world.addons, &world.run.expected)?;
            (world.works.iter()).try_for_each(|it| it.compare(&addons::NAMES))
        });
        self.check_histories();
    }

    /// Deletes every work and Addon, and checks that only the chart's CRD is left.
    pub fn remove_everything(&mut self) {
        (self.works.iter_mut()).for_each(|it| it.delete_all(&mut self.run));
        self.wait("the deleted works to go", Self::deleted_works_are_gone);
        self.check_histories();
        self.addons.drain(..).for_each(Addon::remove);
        self.wait("the clusters to be empty", |world| {
            addons::compare_objects(world.fleet, &[], &Default::default())?;
            world.works.iter().try_for_each(|it| it.compare(&[]))
        });
    }

    fn deleted_works_are_gone(&mut self) -> Result<()> {
        self.works.iter().try_for_each(Works::deleted_are_gone)
    }

    fn wait(&mut self, what: &str, mut probe: impl FnMut(&mut Self) -> Result<()>) {
        let reached = wait::holds(what, || {
            self.faults.mend(&mut self.run);
            // The probes are heavy, and would slow down what they wait for.
            probe(self).inspect_err(|_| thread::sleep(Duration::from_millis(200)))?;
            Ok(true)
        });
        if let Err(error) = reached {
            // Check the rules first: a broken rule may be the cause, and explains more.
            eprintln!("{error:#}\n{}", self.statuses());
            self.check_histories();
            panic!("{error:#}");
        }
        self.run.note(format_args!("waited for {what}"));
    }

    fn statuses(&self) -> String {
        let tables = ["status", "pauses"].map(|command| self.fleet.pennant(&[command]));
        let works = self
            .fleet
            .hub_api
            .kubectl(&["get", "manifestworks", "-A", "-o", "wide"]);
        let texts = tables.into_iter().chain([works]);
        texts
            .map(|it| it.unwrap_or_else(|error| error.to_string()))
            .collect()
    }

    fn check_histories(&mut self) {
        self.faults.assert_no_panic();
        // Read the hub's log first, so that the clusters' logs have every write that it reports.
        self.hub_history.read_recent(&self.fleet.hub_api);
        for (history, member) in self.cluster_histories.iter_mut().zip(&self.fleet.clusters) {
            history.read_recent(&member.api);
        }
        (self.works.iter_mut()).for_each(|it| it.record_dropped(&mut self.run.expected));
        let checks = Checks {
            expected: &self.run.expected,
            hub: &self.hub_history,
            clusters: &self.cluster_histories,
            tally: self.run.tally,
            wrong: Vec::new(),
        };
        checks.assert_all();
        self.run.expected.windows.clear();
        self.run.expected.dropped.clear();
    }
}
