//! Sources that the hub fetches and polls, on real servers.

mod git;
mod registry;

use pennant_lab::{condition, wait};
use serde_json::Value;

use super::Addon;

/// Returns the YAML of the ConfigMap `a`, whose key `k` has this value.
fn map_file(value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata: {{k: \"{value}\"}}\n")
}

impl Addon<'_> {
    fn revision(&self) -> Value {
        self.get()["status"]["revision"].take()
    }

    /// Waits until a failed fetch is reported, and checks that no work has changed since `before`.
    #[track_caller]
    fn wait_refused(&self, reason: &str, cause: &str, before: &[Value]) {
        let stalled = || {
            condition(&self.get(), "Stalled")
                .cloned()
                .unwrap_or_default()
        };
        let reported = wait::holds(cause, || {
            let found = stalled();
            Ok(found["reason"] == reason && found["message"].to_string().contains(cause))
        });
        reported.unwrap_or_else(|error| panic!("{error:#}: {reason}\n{:#}", stalled()));
        assert_eq!(self.generations(), before, "{cause}");
    }
}
