//! What goes wrong.

use std::time::Duration;

use pennant_lab::{Process, condition, wait};
use rand::RngExt;

use crate::world::World;

fn is_running(process: &Process) -> bool {
    process.wait_exit(Duration::ZERO).is_err()
}

impl World<'_> {
    /// Some actions, a fault while they are on their way, and more actions before it is mended.
    pub fn suffer(&mut self) {
        (0..self.rng.random_range(2..7)).for_each(|_| self.act());
        // Not a wait for anything: it moves the fault to another point of the agent's pass.
        std::thread::sleep(Duration::from_millis(self.rng.random_range(0..60)));
        let (fleet, edge) = (self.fleet, self.edge);
        let fault = match self.rng.random_range(0..100) {
            0..28 => "agent killed",
            28..56 => "hub killed",
            56..80 => "link cut",
            80..90 => "hub's API server killed",
            _ => "cluster's API server killed",
        };
        self.note(fault.into());
        *self.tally.faults.entry(fault).or_default() += 1;
        let kill = |process: &Process| {
            if !is_running(process) {
                process.start().unwrap();
            }
            process.kill().unwrap();
        };
        match fault {
            "agent killed" => kill(&edge.agent),
            "hub killed" => kill(&fleet.hub),
            "link cut" => {
                self.mend_link();
                edge.relay.cut().unwrap();
                self.link_is_cut = true;
            }
            "hub's API server killed" => fleet.hub_api.restart_api_server().unwrap(),
            _ => edge.api.restart_api_server().unwrap(),
        }
        (0..self.rng.random_range(0..4)).for_each(|_| self.act());

        // Sometimes the next fault comes on top of this one, or before the recovery is over.
        let (mends, waits) = (self.rng.random_bool(0.85), self.rng.random_bool(0.85));
        if mends {
            self.mend();
        }
        if mends && waits {
            self.wait_for_a_round_trip();
        }
    }

    /// Restarts what has died, as a kubelet would.
    pub fn mend(&mut self) {
        self.note("mend".into());
        self.mend_link();
        for process in [&self.fleet.hub, &self.edge.agent] {
            if !is_running(process) {
                process.start().unwrap();
            }
        }
    }

    fn mend_link(&mut self) {
        if std::mem::take(&mut self.link_is_cut) {
            self.edge.relay.mend().unwrap();
        }
    }

    /// `Connected` can be left over from before the fault, so this has the agent answer a change.
    fn wait_for_a_round_trip(&mut self) {
        let (hub, path) = (&self.fleet.hub_api, crate::world::work_path("probe"));
        let probe = serde_json::json!({"apiVersion": "pennant.dev/v1", "kind": "ManifestWork", "metadata": {"name": "probe"}, "spec": {}});
        hub.apply_as("test", &path, &probe).unwrap();
        let answered = || {
            Ok(condition(&hub.require(&path)?, "Applied")
                .is_some_and(|found| found["reason"] == "NoManifests"))
        };
        wait::holds("the agent to answer", answered).unwrap();
        hub.delete(&path).unwrap();
        wait::holds("the probe to go", || Ok(hub.get(&path)?.is_none())).unwrap();
        self.look_for_acknowledgements();
    }
}
