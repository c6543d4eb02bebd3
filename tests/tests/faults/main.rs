//! Random changes, pauses, nils and deletions, while processes die and the link is cut.
//!
//! A seed fixes the choices. What they meet depends on timing, so a failure prints every step.
//!
//! | Variable | Default | Is |
//! |---|---|---|
//! | `PENNANT_FAULT_SEEDS` | `1-2` | the seeds to run: `N` or `FIRST-LAST` |
//! | `PENNANT_FAULT_ROUNDS` | `1` | rounds per seed; each has ten faults, then converges |
#![allow(clippy::unwrap_used)]

mod actions;
mod audit;
mod chaos;
mod model;
mod world;

use pennant_lab::{Controllers, Fleet, Options};

use self::{audit::Tally, world::World};

const FAULTS_PER_ROUND: usize = 10;

fn setting(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| default.to_owned())
}

#[test]
fn nothing_is_lost_leaked_or_written_under_a_pause() {
    let seeds = setting("PENNANT_FAULT_SEEDS", "1-2");
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let rounds: usize = setting("PENNANT_FAULT_ROUNDS", "1").parse().unwrap();
    let mut tally = Tally::default();
    for seed in first.parse().unwrap()..=last.parse().unwrap() {
        let options = Options {
            agent_args: vec!["--lease-duration=3s".into()],
            cluster_controllers: Controllers::Off,
            ..Options::default()
        };
        let fleet = Fleet::start_with(&["edge-1"], options).unwrap();
        let mut world = World::new(&fleet, seed, &mut tally);
        world.converge();
        for _ in 0..rounds {
            (0..FAULTS_PER_ROUND).for_each(|_| world.suffer());
            world.converge();
        }
        world.delete_everything();
        drop(world);
        println!("after seed {seed}: {tally:?}");
    }
    assert!(
        tally.deletes > 0 && tally.pauses > 0,
        "the run had nothing to check: {tally:?}"
    );
}
