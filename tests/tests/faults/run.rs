//! What all parts of one seed's run share: the random numbers, the steps so far, and the counts.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use rand::{SeedableRng, rngs::StdRng};

use crate::expected::Expected;

#[derive(Default)]
pub struct Tally {
    pub faults: BTreeMap<&'static str, usize>,
    pub actions: BTreeMap<&'static str, usize>,
    pub checked: BTreeMap<&'static str, usize>,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>7} faults", self.faults.values().sum::<usize>())?;
        for (heading, counts) in [
            ("Faults", &self.faults),
            ("Actions", &self.actions),
            ("Checked", &self.checked),
        ] {
            writeln!(f, "{heading}")?;
            for (what, count) in counts {
                writeln!(f, "{count:>7} {what}")?;
            }
        }
        Ok(())
    }
}

pub struct Run<'a> {
    pub rng: StdRng,
    pub expected: Expected,
    pub tally: &'a mut Tally,
    seed: u64,
    steps: Vec<String>,
}

impl<'a> Run<'a> {
    pub fn new(seed: u64, tally: &'a mut Tally) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            expected: Expected::default(),
            tally,
            seed,
            steps: Vec::new(),
        }
    }

    pub fn note(&mut self, step: impl fmt::Display) {
        self.steps.push(format!("{:.3} {step}", Timestamp::now()));
    }

    pub fn fault(&mut self, kind: &'static str, detail: impl fmt::Display) {
        *self.tally.faults.entry(kind).or_default() += 1;
        self.note(format_args!("FAULT {kind}: {detail}"));
    }

    pub fn action(&mut self, kind: &'static str, detail: impl fmt::Display) {
        *self.tally.actions.entry(kind).or_default() += 1;
        self.note(format_args!("{kind}: {detail}"));
    }

    /// Returns a text that no other step has.
    pub fn unique(&self) -> String {
        format!("step-{}.", self.steps.len())
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let steps = self.steps.join("\n");
            eprintln!("seed {} took these steps:\n{steps}", self.seed);
        }
    }
}
