//! Measures the bytes sent between the hub and the agent.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use pennant_lab::wait;
use serde_json::json;

use super::{Bench, EDGE};
use crate::{
    figures::{Report, Sample},
    load,
};

impl Bench<'_> {
    /// Runs the agent through the relay, which counts the bytes. Expects 100 works to exist.
    pub fn traffic(&self, report: &mut Report) -> Result<()> {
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
}
