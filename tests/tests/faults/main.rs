//! Users change works and Addons at random, while processes die or freeze, links are cut and
//! Pennant's own Secrets are lost. docs/testing.md lists what is drawn and what is checked.
//!
//! A seed fixes the random numbers. Their effect depends on timing, so a failure prints the steps.
//!
//! | Variable | Default | Is |
//! |---|---|---|
//! | `PENNANT_FAULT_SEEDS` | `1` | the seeds to run, each on a new fleet: `N` or `FIRST-LAST` |
//! | `PENNANT_FAULT_ROUNDS` | `1` | rounds per seed; each has 100 faults, then converges |
#![allow(clippy::unwrap_used, clippy::panic)]

mod addons;
mod controller;
mod expected;
mod faults;
mod history;
mod objects;
mod pause;
mod rules;
mod run;
mod secrets;
mod works;
mod world;

use std::time::Instant;

use pennant_lab::{Controllers, Fleet, Options, helm};

use self::{run::Tally, world::World};

/// Each cluster is a stage of every rollout, in this order.
const CLUSTERS: [&str; 3] = ["canary", "east", "west"];
const FAULTS_PER_ROUND: u32 = 100;
const LEASE: &str = "--lease-duration=3s";

fn setting(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| default.to_owned())
}

fn hub_args() -> Vec<String> {
    vec![
        format!("--helm={}", helm().unwrap().display()),
        LEASE.into(),
    ]
}

#[test]
fn the_four_rules_hold_and_edits_and_passwords_last() {
    let seeds = setting("PENNANT_FAULT_SEEDS", "1");
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let rounds: usize = setting("PENNANT_FAULT_ROUNDS", "1").parse().unwrap();
    let (started, mut tally) = (Instant::now(), Tally::default());
    for seed in first.parse().unwrap()..=last.parse().unwrap() {
        let options = Options {
            hub_args: hub_args(),
            agent_args: vec![LEASE.into()],
            cluster_controllers: Controllers::Off,
            audit_rules: history::audit_rules(),
            ..Options::default()
        };
        let fleet = Fleet::start_with(&CLUSTERS, options).unwrap();
        controller::beside(&fleet, || {
            let mut world = World::new(&fleet, seed, &mut tally);
            world.converge();
            for round in 1..=rounds {
                world.inject_faults(FAULTS_PER_ROUND);
                let mended = started.elapsed();
                world.converge();
                let converged = started.elapsed();
                println!(
                    "seed {seed}, round {round}: mended at {mended:.0?}, converged at {converged:.0?}"
                );
            }
            world.remove_everything();
        });
    }
    println!("after {:.0?}:\n{tally}", started.elapsed());
    assert!(
        tally.actions.contains_key("hand edit under a pause")
            && tally
                .checked
                .contains_key("deletes, against the orders given"),
        "the run had nothing to check"
    );
}
