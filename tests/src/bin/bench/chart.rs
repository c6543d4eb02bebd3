//! Measures the rollout of a chart for which every cluster has values of its own.

use std::{
    fs,
    thread::{available_parallelism, sleep},
    time::Duration,
};

use anyhow::{Result, ensure};
use pennant_lab::{User, helm, run, wait};
use pennant_runtime::{client::Request, paths};
use serde_json::json;

use crate::{
    figures::{Report, Sample, time},
    load::by_threads,
    simulated::{Simulated, cluster, metric},
};

const CLUSTERS: usize = 200;
const ROLLOUTS: usize = 3;
const REPLICAS: usize = 3;
/// The leader lists the replicas this often.
const NOTICE: Duration = Duration::from_secs(5);
const RENDERS: &str = "pennant_hub_chart_renders_total";

pub fn measure(report: &mut Report) -> Result<()> {
    report.heading(&format!(
        "A chart for {CLUSTERS} clusters with their own values"
    ));
    let bench = Simulated::start(CLUSTERS)?;
    let (fleet, program) = (&bench.fleet, helm()?);
    let run_helm = |args: &[&str]| {
        let mut command = fleet.lab().command(program);
        command
            .current_dir(fleet.dir())
            .env("HOME", fleet.dir())
            .args(args);
        run(command, None).map(drop)
    };
    run_helm(&["create", "chart"])?;
    let folder = format!("--chart={}", fleet.dir().join("chart").display());
    fleet.pennant(&["deploy", "chart", &folder, "--all-clusters"])?;
    bench.wait_ready("chart", 1)?;

    let roll_out = |generation: usize| {
        let change = json!({"spec": {"values": {"replicaCount": generation}}});
        bench
            .hub
            .send(Request::merge_patch(paths::addon_path("chart"), &change))?;
        bench.wait_ready("chart", generation)
    };
    let (cores, mut bare, mut ratios) = (
        available_parallelism()?.get(),
        Sample::default(),
        Sample::default(),
    );
    for generation in (2..).take(ROLLOUTS) {
        let direct = time(|| {
            by_threads(cores, CLUSTERS, |n| {
                let file = format!("{n}.json");
                let values =
                    json!({"replicaCount": generation, "podAnnotations": {"cluster": cluster(n)}});
                fs::write(fleet.dir().join(&file), values.to_string())?;
                run_helm(&["template", "chart", "./chart", "--values", &file])
            })
        })?;
        bare.add(direct / 1e3);
        ratios.add(time(|| roll_out(generation))? / direct);
    }
    report.note(
        &format!("Bare helm template for each, {cores} at a time"),
        &bare,
        " s",
    );
    report.check("A change until every cluster reports it", ratios, "x", 1.6);

    let (mut replicas, mut admins) = (Vec::new(), vec![fleet.hub_admin]);
    for count in 2..=REPLICAS {
        let (listen, admin) = (fleet.lab().free_addr()?, fleet.lab().free_addr()?);
        let args = [
            format!(
                "--kubeconfig={}",
                fleet.hub_api.kubeconfig_of(User::Hub).display()
            ),
            format!("--listen={listen}"),
            format!("--admin-listen={admin}"),
            format!("--helm={}", program.display()),
        ];
        replicas.push(fleet.spawn(
            &format!("replica-{count}"),
            "pennant-hub",
            &args.each_ref().map(String::as_str),
        )?);
        wait::until("the new replica", || metric(admin, RENDERS).map(Some))?;
        admins.push(admin);
        sleep(NOTICE);

        let counts = || {
            admins
                .iter()
                .map(|it| metric(*it, RENDERS))
                .collect::<Result<Vec<_>>>()
        };
        let before = counts()?;
        let taken = Sample::one(time(|| roll_out(count + ROLLOUTS))? / 1e3);
        let shares = Vec::from_iter(counts()?.iter().zip(before).map(|(now, then)| now - then));
        ensure!(
            shares.iter().sum::<usize>() == CLUSTERS,
            "the renders were {shares:?}"
        );
        report.note(
            &format!("The same with {count} replicas on those cores"),
            &taken.against(&bare),
            "x",
        );
        let most = shares.iter().copied().max().unwrap_or_default();
        let name = format!("Most renders by one of them, of {shares:?}");
        report.check(
            &name,
            Sample::one(most as f64),
            "",
            (CLUSTERS * 3 / (2 * count)) as f64,
        );
    }
    Ok(())
}
