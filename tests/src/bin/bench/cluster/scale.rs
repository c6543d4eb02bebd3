//! Compares the cost per object at 10,000 objects with the cost at 1,000.

use anyhow::Result;

use super::Bench;
use crate::{
    figures::{Report, Sample},
    load::OBJECTS,
};

/// The sizes of the deliveries, in works.
const SMALL: usize = 100;
const LARGE: usize = 1000;
const LARGE_DELIVERIES: usize = 3;

/// The cost of a delivery, per object.
struct Cost {
    millis: f64,
    /// The agent's resident memory, in MiB.
    memory: f64,
}

impl Bench<'_> {
    /// The machine's speed drifts, so each large delivery is compared with the mean of a small one
    /// before it and a small one after it.
    pub fn scale(&self, report: &mut Report) -> Result<()> {
        // New servers are slow at first, which would flatter the first large delivery.
        (0..3).try_for_each(|n| self.cost(&format!("warm-{n}"), SMALL).map(drop))?;
        let [mut times, mut time_ratios, mut resident, mut memory_ratios] =
            [(); 4].map(|()| Sample::default());
        let mut before = self.cost("small-0", SMALL)?;
        for n in 1..=LARGE_DELIVERIES {
            let large = self.cost(&format!("large-{n}"), LARGE)?;
            // This delivery is not counted, since removing the large one may slow the servers.
            self.cost(&format!("uncounted-{n}"), SMALL)?;
            let after = self.cost(&format!("small-{n}"), SMALL)?;
            times.add(large.millis);
            time_ratios.add(large.millis / f64::midpoint(before.millis, after.millis));
            resident.add(large.memory * (LARGE * OBJECTS) as f64);
            memory_ratios.add(large.memory / f64::midpoint(before.memory, after.memory));
            before = after;
        }
        report.note("Time per object at 10,000", &times, " ms");
        report.check(
            "Time per object at 10,000, against 1,000",
            time_ratios,
            "x",
            1.3,
        );
        report.note(
            "Agent's resident memory at 10,000 objects",
            &resident,
            " MiB",
        );
        report.check(
            "Memory per object at 10,000, against 1,000",
            memory_ratios,
            "x",
            1.0,
        );
        Ok(())
    }

    fn cost(&self, namespace: &str, works: usize) -> Result<Cost> {
        let delivery = self.deliver(namespace, works)?;
        self.undo(&delivery)?;
        let objects = (works * OBJECTS) as f64;
        Ok(Cost {
            millis: delivery.taken / objects,
            memory: delivery.memory / objects,
        })
    }
}
