//! `make test-upgrade`: makes state with the last release, upgrades the hub and then the agents,
//! and checks at each step that nothing is rewritten or lost.
//!
//! The argument is the folder of the release's programs.

mod checks;
mod installation;
mod snapshot;
mod state;

use std::{env, path};

use anyhow::{Result, bail};

use self::{
    checks::Checks,
    installation::{Agent, Installation},
};

fn main() -> Result<()> {
    let args = Vec::from_iter(env::args_os().skip(1));
    let [release] = args.as_slice() else {
        bail!("usage: upgrade FOLDER-OF-THE-RELEASE'S-PROGRAMS");
    };
    step("Install the release on a hub and two clusters, one of which has two agents");
    let mut installation = Installation::start(path::absolute(release)?)?;
    run(&mut installation).inspect_err(|_| eprintln!("\n{}", installation.log_tails()))?;
    println!("\nThe upgrade rewrote nothing and lost nothing.");
    Ok(())
}

fn run(it: &mut Installation) -> Result<()> {
    step("Make state with the release, and back it up");
    state::create(it)?;
    let mut checks = Checks::record(it)?;
    checks.nothing_changed(it)?;

    step("Upgrade the CLI, the hub's CRDs and the hub");
    it.upgrade_hub()?;
    checks.nothing_changed(it)?;

    step("Use the release's agents with the new hub");
    checks.resume_keeps_edits(it, state::PAUSED_WORK)?;
    checks.deleted_objects_come_back(it)?;
    for agent in [Agent::NEWCOMER, Agent::NAMED_NEWCOMER] {
        it.enrol(agent)?;
        println!("  ok: {agent} has enrolled with the release's program");
    }
    checks.nothing_changed(it)?;

    step("Upgrade the CRDs and one agent of the cluster that has two");
    it.upgrade_agent(Agent::CANARY)?;
    checks.nothing_changed(it)?;

    step("Upgrade the other agents");
    for agent in it.agents().into_iter().filter(|it| *it != Agent::CANARY) {
        it.upgrade_agent(agent)?;
    }
    checks.nothing_changed(it)?;

    step("Carry on with what the release began");
    checks.resume_keeps_edits(it, state::PAUSED_ADDON)?;
    checks.deleted_objects_come_back(it)?;
    checks.rollout_finishes(it)?;
    checks.password_outlasts_a_revision(it)?;
    checks.nothing_changed(it)?;

    step("Lose the hub, and restore the release's backup into an empty one");
    checks.backup_restores(it)
}

fn step(title: &str) {
    println!("\n{title}");
}
