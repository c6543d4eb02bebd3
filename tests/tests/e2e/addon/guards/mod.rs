//! Mistakes that would take an addon off the fleet, with the default settings.

mod identity;
mod removals;
mod rollouts;

use serde_json::Value;

use super::Addon;
use crate::support::{Ran, run};

/// Returns `spec` with the default `removalLimit`.
fn guarded(mut spec: Value) -> Value {
    spec["removalLimit"] = Value::Null;
    spec
}

impl Addon<'_> {
    /// Runs `pennant COMMAND... <addon> ARGS`.
    fn run(&self, command: &str, args: &[&str]) -> Ran {
        run(
            self.fleet,
            &[&Vec::from_iter(command.split(' '))[..], &[&self.name], args].concat(),
        )
    }

    /// Returns counts that grow when the hub changes a work or an agent writes the ConfigMap `a`.
    fn writes(&self) -> (Vec<Value>, Vec<usize>) {
        (
            self.generations(),
            self.works().map(|work| work.writes("a").len()).collect(),
        )
    }
}
