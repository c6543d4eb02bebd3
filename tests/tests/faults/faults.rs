//! Injects faults and ends them. A fault is counted only if its target was working.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use pennant_lab::{Fleet, Process, User, binary, http_get};
use rand::{RngExt, seq::IndexedRandom};

use crate::{run::Run, secrets};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Hub(usize),
    Agent(usize),
    Link(usize),
}

pub struct Faults<'a> {
    fleet: &'a Fleet,
    /// The hub's second replica, with its address for agents and its admin address.
    replica: (Process, SocketAddr, SocketAddr),
    /// The parts that are killed, frozen or cut, each with the time at which its outage ends.
    outages: Vec<(Part, Instant)>,
}

impl<'a> Faults<'a> {
    pub fn new(fleet: &'a Fleet) -> Self {
        let [addr, admin] = [(); 2].map(|()| fleet.lab().free_addr().unwrap());
        let kubeconfig = fleet.hub_api.kubeconfig_of(User::Hub);
        let args = crate::hub_args().into_iter().chain([
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--listen={addr}"),
            format!("--admin-listen={admin}"),
        ]);
        let process = Process::new(fleet.lab(), "replica", binary("pennant-hub").unwrap(), args);
        Self {
            fleet,
            replica: (process.unwrap(), addr, admin),
            outages: Vec::new(),
        }
    }

    /// Injects a random fault. Returns false if the fault had no working target.
    pub fn inject(&mut self, skips_hub: bool, run: &mut Run) -> bool {
        let (hub, cluster) = (run.rng.random_range(0..2), run.rng.random_range(0..3));
        let member = &self.fleet.clusters[cluster];
        let (kind, part, freezes) = match run.rng.random_range(0..if skips_hub { 150 } else { 300 })
        {
            0..35 => ("agent killed", Part::Agent(cluster), false),
            35..70 => ("agent frozen", Part::Agent(cluster), true),
            70..125 => ("link cut", Part::Link(cluster), false),
            125..149 => return secrets::lose_on_cluster(member, run),
            // API servers are rarely killed, since each restart occupies the machine for seconds.
            149 => {
                run.fault("cluster's API server killed", &member.name);
                member.api.restart_api_server().unwrap();
                return true;
            }
            150..200 => ("hub replica killed", Part::Hub(hub), false),
            200..245 => ("hub replica frozen", Part::Hub(hub), true),
            245..298 => return secrets::lose_on_hub(self.fleet, run),
            _ => {
                run.fault("hub's API server killed", "");
                self.fleet.hub_api.restart_api_server().unwrap();
                return true;
            }
        };
        // Most faults wait until the part has recovered, or the fleet would make little progress.
        let is_early = run.rng.random_bool(0.1) && !matches!(part, Part::Link(_));
        if !self.is_up(part) || !(is_early || self.has_recovered(part)) {
            return false;
        }
        run.fault(kind, self.name(part));
        match self.process(part) {
            Some(process) if freezes => process.freeze().unwrap(),
            Some(process) => process.kill().unwrap(),
            None => member.relay.cut().unwrap(),
        }
        // A long outage can outlast a Lease.
        let longest = if run.rng.random_bool(0.25) { 6000 } else { 600 };
        let lasts = Duration::from_millis(run.rng.random_range(0..longest));
        self.outages.push((part, Instant::now() + lasts));
        true
    }

    pub fn mend_all(&mut self, run: &mut Run) {
        (self.outages.iter_mut()).for_each(|(_, until)| *until = Instant::now());
        self.mend(run);
    }

    /// Ends due outages, restarts dead servers like a kubelet, and routes like a load balancer.
    pub fn mend(&mut self, run: &mut Run) {
        let now = Instant::now();
        for (part, _) in Vec::from_iter(self.outages.extract_if(.., |(_, until)| *until <= now)) {
            run.note(format_args!("mend {}", self.name(part)));
            match part {
                Part::Link(n) => self.fleet.clusters[n].relay.mend().unwrap(),
                _ => self.process(part).unwrap().thaw().unwrap(),
            }
        }
        for part in Self::servers().filter(|part| !self.is_out(*part)) {
            let process = self.process(part).unwrap();
            if !process.is_running() {
                process.start().unwrap();
            }
        }
        let addrs = [self.fleet.hub_addr, self.replica.1];
        let serving = Vec::from_iter((0..2).filter(|n| self.is_up(Part::Hub(*n))));
        for member in &self.fleet.clusters {
            let hub = serving.choose(&mut run.rng).unwrap_or(&0);
            member.relay.retarget(addrs[*hub]);
        }
    }

    /// Searches the servers' logs, since a restart hides a panic from every other check.
    pub fn assert_no_panic(&self) {
        for part in Self::servers() {
            let log = self.process(part).unwrap().log();
            let panic = log.lines().find(|line| line.contains("panicked"));
            assert_eq!(panic, None, "{}", self.name(part));
        }
    }

    fn servers() -> impl Iterator<Item = Part> {
        (0..2).map(Part::Hub).chain((0..3).map(Part::Agent))
    }

    fn name(&self, part: Part) -> String {
        match part {
            Part::Hub(0) => "hub".into(),
            Part::Hub(_) => "replica".into(),
            Part::Agent(n) => format!("{}-agent", crate::CLUSTERS[n]),
            Part::Link(n) => format!("{}-link", crate::CLUSTERS[n]),
        }
    }

    fn process(&self, part: Part) -> Option<&Process> {
        match part {
            Part::Hub(0) => Some(&self.fleet.hub),
            Part::Hub(_) => Some(&self.replica.0),
            Part::Agent(n) => Some(&self.fleet.clusters[n].agent),
            Part::Link(_) => None,
        }
    }

    fn is_out(&self, part: Part) -> bool {
        self.outages.iter().any(|(out, _)| *out == part)
    }

    fn is_up(&self, part: Part) -> bool {
        !self.is_out(part) && self.process(part).is_none_or(Process::is_running)
    }

    fn has_recovered(&self, part: Part) -> bool {
        let shows = |admin, line: &str| {
            http_get(admin, "/metrics").is_ok_and(|(_, page)| page.lines().any(|it| it == line))
        };
        match part {
            Part::Hub(n) => {
                let admins = [self.fleet.hub_admin, self.replica.2];
                let leads =
                    |n| self.is_up(Part::Hub(n)) && shows(admins[n], "pennant_hub_leader 1");
                http_get(admins[n], "/readyz").is_ok_and(|(code, _)| code == 200)
                    && (0..2).any(leads)
            }
            Part::Agent(n) | Part::Link(n) => {
                self.is_up(Part::Agent(n))
                    && shows(self.fleet.clusters[n].admin, "pennant_agent_connected 1")
            }
        }
    }
}
