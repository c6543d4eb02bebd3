//! The steps of pause-and-drain. Pure.
//!
//! Works coordinate only through their AppliedWorks, so the steps are the same across instances. A
//! work that is to be updated records an update with an id. Each dependent drains and records that
//! id. The update then goes ahead, and the dependents run again once it is over.

use pennant_api::applied::{DrainRecord, DrainState, DrainedUpdate, UpdatePhase};

/// An update of a work that this one depends on.
#[derive(Clone, Debug)]
pub struct DrainRequest {
    pub work: String,
    pub id: String,
}

/// A work that depends on this one, and has something to drain.
#[derive(Clone, Debug)]
pub struct Dependent {
    pub work: String,
    pub timeout_seconds: i64,
    pub paused: bool,
    pub drained_for: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    pub requests: Vec<DrainRequest>,
    pub dependents: Vec<Dependent>,
}

impl Neighbours {
    /// The dependents that have yet to drain for one of these updates.
    pub fn undrained<'a>(&'a self, ids: &'a [String]) -> impl Iterator<Item = &'a Dependent> {
        let lacks =
            |dependent: &&Dependent| ids.iter().any(|id| !dependent.drained_for.contains(id));
        self.dependents.iter().filter(lacks)
    }

    /// Returns a dependent that cannot drain because it is paused.
    pub fn blocker(&self) -> Option<&Dependent> {
        self.dependents
            .iter()
            .find(|it| it.paused && it.drained_for.is_empty())
    }

    /// The ids of the updates that this work's own objects have to be drained for.
    pub fn causes(&self, record: &DrainRecord) -> Vec<String> {
        let own = (record.update.iter()).filter(|update| update.phase != UpdatePhase::Settling);
        let asked = self.requests.iter().map(|request| &request.id);
        own.map(|update| &update.id).chain(asked).cloned().collect()
    }
}

/// The state of a work that may write its bundle.
#[derive(Clone, Copy, Debug, Default)]
pub struct DrainInput {
    /// The work's policy is PauseAndDrain.
    pub drains_first: bool,
    /// `None` if the work has no drain rules.
    pub timeout_seconds: Option<i64>,
    /// The applied bundle differs from the ordered one.
    pub changed: bool,
    /// The work waits for a dependency.
    pub waits: bool,
    /// The work is Ready, or its time to become Ready has run out.
    pub settled: bool,
}

/// Returns the record for the next reconcile, and whether it must stay on the previous bundle.
pub fn advance(
    before: &DrainRecord,
    own: DrainInput,
    neighbours: &Neighbours,
    new_id: impl FnOnce() -> String,
) -> (DrainRecord, bool) {
    let mut record = DrainRecord {
        timeout_seconds: own.timeout_seconds,
        ..before.clone()
    };
    let has_rules = own.timeout_seconds.is_some();
    let drains = own.drains_first && (has_rules || !neighbours.dependents.is_empty());
    let due = drains && (own.changed || record.handed_over);
    // A drain before the dependencies are ready would lengthen the outage, unless it has begun.
    let can_drain = due && neighbours.blocker().is_none();
    let starts = can_drain && (!own.waits || record.state != DrainState::Running);
    record.update = match record.update.take().filter(|_| drains) {
        Some(update) if update.phase == UpdatePhase::Applying => Some(update),
        Some(update) if update.phase == UpdatePhase::Draining => can_drain.then_some(update),
        Some(update) if starts => Some(DrainedUpdate {
            phase: UpdatePhase::Draining,
            ..update
        }),
        Some(update) => (!own.settled && !neighbours.dependents.is_empty()).then_some(update),
        None => starts.then(|| DrainedUpdate {
            id: new_id(),
            phase: UpdatePhase::Draining,
        }),
    };

    let causes = neighbours.causes(&record);
    let dependents_are_drained = neighbours.undrained(&causes).next().is_none();
    record.state = match record.state {
        _ if causes.is_empty() || !has_rules => DrainState::Running,
        DrainState::Running if dependents_are_drained => DrainState::Draining,
        state => state,
    };
    let is_drained = record.state == DrainState::Drained;
    record.drained_for = if is_drained { causes } else { Vec::new() };
    if let Some(update) = &mut record.update
        && update.phase == UpdatePhase::Draining
        && (is_drained || !has_rules)
        && dependents_are_drained
        && !own.waits
    {
        update.phase = UpdatePhase::Applying;
    }
    let held = due && phase(&record) != Some(UpdatePhase::Applying);
    record.handed_over &= held;
    // A drain for a dependency's update has to patch the previous bundle, so stay on that.
    (record, held || (has_rules && own.changed && own.waits))
}

/// Returns the record after a reconcile, given whether the drained objects have `stopped` and the
/// new bundle is `applied`.
pub fn after_run(before: &DrainRecord, stopped: bool, applied: bool) -> DrainRecord {
    let mut record = before.clone();
    if record.state == DrainState::Draining && stopped {
        record.state = DrainState::Drained;
    }
    if let Some(update) = &mut record.update
        && update.phase == UpdatePhase::Applying
        && applied
    {
        update.phase = UpdatePhase::Settling;
    }
    record
}

/// Returns the record of a work that cannot write. Only a half-applied update keeps its dependents
/// drained. `may_go_on` means that the bundle is only paused or unavailable.
pub fn suspend(before: &DrainRecord, may_go_on: bool, neighbours: &Neighbours) -> DrainRecord {
    let mut record = before.clone();
    record
        .update
        .take_if(|update| !may_go_on || update.phase != UpdatePhase::Applying);
    record.timeout_seconds.take_if(|_| !may_go_on);
    record.handed_over &= may_go_on;
    if record.state == DrainState::Drained {
        record.drained_for = neighbours.causes(&record);
    }
    record
}

pub fn phase(record: &DrainRecord) -> Option<UpdatePhase> {
    record.update.as_ref().map(|update| update.phase)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A chain in which each work depends on the one before.
    #[derive(Clone, Debug, Default)]
    struct Work {
        own: DrainInput,
        record: DrainRecord,
    }

    impl Work {
        fn is_ready(&self) -> bool {
            !self.own.changed
                && self.record.state == DrainState::Running
                && phase(&self.record).is_none_or(|phase| phase == UpdatePhase::Settling)
        }
    }

    /// Reconciles one work, whose objects react at once.
    fn reconcile(chain: &mut [Work], n: usize, ids: &mut u32) {
        let request = |work: &Work| {
            Some(DrainRequest {
                work: String::new(),
                id: work.record.update.clone()?.id,
            })
        };
        let dependent = |work: &Work| {
            Some(Dependent {
                work: String::new(),
                timeout_seconds: work.own.timeout_seconds?,
                paused: false,
                drained_for: work.record.drained_for.clone(),
            })
        };
        let neighbours = Neighbours {
            requests: chain[..n].iter().filter_map(request).collect(),
            dependents: chain[n + 1..].iter().filter_map(dependent).collect(),
        };
        let own = DrainInput {
            waits: n > 0 && !chain[n - 1].is_ready(),
            settled: chain[n].is_ready(),
            ..chain[n].own
        };
        *ids += 1;
        let (mut record, held) = advance(&chain[n].record, own, &neighbours, || ids.to_string());
        if !held && !own.waits && own.changed {
            chain[n].record = record.clone();
            let runs = |it: &Work| {
                it.own.timeout_seconds.is_some() && it.record.state != DrainState::Drained
            };
            assert!(!(own.drains_first && chain[n..].iter().any(runs)));
            chain[n].own.changed = false;
        }
        if record.state == DrainState::Draining {
            record.state = DrainState::Drained;
        }
        if let Some(update) = record
            .update
            .as_mut()
            .filter(|it| it.phase == UpdatePhase::Applying && !chain[n].own.changed)
        {
            update.phase = UpdatePhase::Settling;
        }
        chain[n].record = record;
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn nothing_is_updated_undrained_and_nothing_stays_drained(
            kinds in prop::collection::vec(any::<(bool, bool)>(), 3),
            events in prop::collection::vec((0..3usize, 0..8u8), 0..60),
        ) {
            let work = |(drains_first, rules): (bool, bool)| Work {
                own: DrainInput { drains_first, timeout_seconds: rules.then_some(1), ..DrainInput::default() },
                ..Work::default()
            };
            let (mut chain, mut ids): (Vec<Work>, _) = (kinds.into_iter().map(work).collect(), 0);
            for (n, event) in events {
                match event {
                    0 => chain[n].own.changed = true,
                    1 => chain[n].record.handed_over = true,
                    2 => chain[n].record.update = suspend(&chain[n].record, true, &Neighbours::default()).update,
                    _ => reconcile(&mut chain, n, &mut ids),
                }
            }
            for n in (0..3).cycle().take(90) {
                reconcile(&mut chain, n, &mut ids);
            }
            for Work { own, record } in chain {
                prop_assert!(!own.changed);
                prop_assert_eq!(record, DrainRecord { timeout_seconds: own.timeout_seconds, ..DrainRecord::default() });
            }
        }
    }

    #[test]
    fn one_paused_dependent_keeps_no_other_drained() {
        let own = DrainInput {
            drains_first: true,
            changed: true,
            ..DrainInput::default()
        };
        let neighbours = |paused| Neighbours {
            dependents: vec![Dependent {
                work: String::new(),
                timeout_seconds: 1,
                paused,
                drained_for: Vec::new(),
            }],
            ..Neighbours::default()
        };
        let (started, _) = advance(
            &DrainRecord::default(),
            own,
            &neighbours(false),
            String::new,
        );
        assert_eq!(phase(&started), Some(UpdatePhase::Draining));
        assert_eq!(
            advance(&started, own, &neighbours(true), String::new),
            (DrainRecord::default(), true)
        );
    }

    #[test]
    fn a_work_that_is_drained_for_its_dependency_stays_so_for_its_own_update() {
        let own = DrainInput {
            drains_first: true,
            timeout_seconds: Some(1),
            changed: true,
            waits: true,
            ..DrainInput::default()
        };
        let step = |state| {
            let before = DrainRecord {
                state,
                ..DrainRecord::default()
            };
            let (record, held) = advance(&before, own, &Neighbours::default(), String::new);
            (record.state, held)
        };
        assert_eq!(step(DrainState::Drained), (DrainState::Drained, true));
        assert_eq!(step(DrainState::Running), (DrainState::Running, true));
    }

    #[test]
    fn a_run_ends_the_draining_and_the_applying_and_no_other_step() {
        use DrainState::{Drained, Draining, Running};
        use UpdatePhase::{Applying, Settling};
        let record = |(state, phase)| DrainRecord {
            state,
            update: Some(DrainedUpdate {
                id: "1".into(),
                phase,
            }),
            ..DrainRecord::default()
        };
        let waiting = UpdatePhase::Draining;
        for (before, stopped, applied, after) in [
            ((Draining, waiting), true, true, (Drained, waiting)),
            ((Draining, waiting), false, true, (Draining, waiting)),
            ((Drained, Applying), true, false, (Drained, Applying)),
            ((Running, Applying), true, true, (Running, Settling)),
        ] {
            assert_eq!(after_run(&record(before), stopped, applied), record(after));
        }
    }
}
