//! Installs Pennant from its image and its archive into two clusters with real nodes, and uses it.
//!
//! It needs root, and runs itself again inside namespaces that end with it. If it is given a third
//! file, it tests nothing, and writes the benchmark's samples of the tunnel there.

mod agent_upgrade;
mod bad_image;
mod before_cni;
mod cgroups;
mod charts;
mod cluster;
mod commands;
mod dns;
mod network;
mod node;
mod release;
mod sandbox;
mod tunnel;
mod workload;
mod world;

use std::{env, fs, path::Path, sync::LazyLock, time::Instant};

use anyhow::{Result, bail};

use crate::world::World;

fn main() -> Result<()> {
    let args: Vec<_> = env::args_os().skip(1).collect();
    match args.as_slice() {
        [flag, image, archive] if flag == sandbox::INSIDE => {
            in_world(image.as_ref(), archive.as_ref(), scenario)
        }
        [flag, image, archive, samples] if flag == sandbox::INSIDE => {
            in_world(image.as_ref(), archive.as_ref(), |world| {
                measure(world, samples.as_ref())
            })
        }
        [_, _] | [_, _, _] => sandbox::run(&args),
        _ => bail!("usage: pods IMAGE ARCHIVE [SAMPLES]; `make test-pods` makes the first two"),
    }
}

fn in_world(image: &Path, archive: &Path, job: impl FnOnce(&World) -> Result<()>) -> Result<()> {
    sandbox::check_inside()?;
    step("Starting two clusters, with a node each");
    let world = World::start(image, archive)?;
    job(&world).inspect_err(|error| {
        eprintln!("FAILED: {error:#}");
        world.hub.describe();
        world.edge.describe();
    })
}

fn scenario(world: &World) -> Result<()> {
    charts::install_hub(world)?;
    before_cni::deliver_the_cni(world)?;
    charts::install_agent(world)?;
    workload::roll_out(world)?;
    workload::debug(world)?;
    bad_image::reaches_the_dashboard(world)?;
    tunnel::debug(world)?;
    charts::upgrade(world)?;
    agent_upgrade::through_the_hub(world)?;
    charts::uninstall(world)?;
    commands::install_and_purge(world)?;
    step("Every step did what it should");
    Ok(())
}

fn measure(world: &World, file: &Path) -> Result<()> {
    world.edge.node.install_cni()?;
    charts::install_hub(world)?;
    charts::install_agent(world)?;
    workload::roll_out(world)?;
    let samples = tunnel::samples::take(world)?;
    Ok(fs::write(file, serde_json::to_vec(&samples)?)?)
}

fn step(what: &str) {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    println!("{:>4}s  {what}", STARTED.elapsed().as_secs());
}
