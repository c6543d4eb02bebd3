//! What an object costs among 10,000, against one among 1,000.

use anyhow::Result;

use super::{Bench, bulk::Delivery};
use crate::{
    figures::{Report, Sample, time},
    load::OBJECTS,
};

/// In bundles.
const SMALL: usize = 100;
const LARGE: usize = 1000;
const ROUNDS: usize = 5;

/// What one object of a delivery cost, in the units of [`Delivery`].
#[derive(Clone, Copy)]
struct Cost {
    taken: f64,
    cpu: f64,
    direct: f64,
    memory: f64,
    removal: f64,
}

/// A shared machine's speed drifts by more than the difference that is looked for. So a large
/// delivery is held against the mean of the small ones just before and after it.
pub struct Round {
    before: Cost,
    large: Cost,
    /// A small one that is not counted, since the large one's removal may still slow the servers.
    aftermath: Cost,
    after: Cost,
}

impl Round {
    fn small(&self, of: fn(Cost) -> f64) -> f64 {
        f64::midpoint(of(self.before), of(self.after))
    }

    fn ratio(&self, of: fn(Cost) -> f64) -> f64 {
        of(self.large) / self.small(of)
    }
}

impl Bench<'_> {
    fn cost(&self, namespace: &str, bundles: usize) -> Result<Cost> {
        let it: Delivery = self.deliver(namespace, bundles)?;
        let (removal, objects) = (time(|| self.undo(&it))?, (bundles * OBJECTS) as f64);
        Ok(Cost {
            taken: it.taken / objects,
            cpu: it.cpu / objects,
            direct: it.direct / objects,
            memory: it.memory / objects,
            removal: removal / objects,
        })
    }

    /// New servers are slow at first, which would flatter the first large delivery.
    pub fn warm_up(&self) -> Result<()> {
        (0..3).try_for_each(|n| self.cost(&format!("warm-{n}"), SMALL).map(drop))
    }

    pub fn rounds(&self) -> Result<Vec<Round>> {
        let mut last = self.cost("small-0", SMALL)?;
        let round = |n| {
            let large = self.cost(&format!("large-{n}"), LARGE)?;
            let aftermath = self.cost(&format!("aftermath-{n}"), SMALL)?;
            let after = self.cost(&format!("small-{n}"), SMALL)?;
            Ok(Round {
                before: std::mem::replace(&mut last, after),
                large,
                aftermath,
                after,
            })
        };
        (1..=ROUNDS).map(round).collect()
    }
}

pub fn times(rounds: &[Round]) -> Sample {
    rounds.iter().map(|it| it.ratio(|it| it.taken)).collect()
}

pub fn judge(report: &mut Report, rounds: &[Round]) {
    let each = |of: &dyn Fn(&Round) -> f64| Sample::from_iter(rounds.iter().map(of));
    let ratios = |of| each(&|it| it.ratio(of));
    let small = each(&|it| it.small(|it| it.taken));
    report.note("Time per object at 1,000", &small, " ms");
    report.note(
        "Time per object at 10,000",
        &each(&|it| it.large.taken),
        " ms",
    );
    report.check(
        "Time per object at 10,000, against 1,000",
        times(rounds),
        "x",
        1.0,
    );
    report.note("The same for direct applies", &ratios(|it| it.direct), "x");
    report.note("The same for their removal", &ratios(|it| it.removal), "x");
    report.note(
        "The same for the hub's and the agent's CPU",
        &ratios(|it| it.cpu),
        "x",
    );
    report.note(
        "An uncounted 1,000 right after 10,000, against the next",
        &each(&|it| it.aftermath.taken / it.after.taken),
        "x",
    );
    let cores = each(&|it| it.large.cpu / it.large.taken);
    report.note("Cores that those two keep busy at 10,000", &cores, "");
    report.check(
        "Memory per object at 10,000, against 1,000",
        ratios(|it| it.memory),
        "x",
        1.0,
    );
    let resident = each(&|it| it.large.memory * (LARGE * OBJECTS) as f64);
    report.note(
        "Agent's resident memory at 10,000 objects",
        &resident,
        " MiB",
    );
}
