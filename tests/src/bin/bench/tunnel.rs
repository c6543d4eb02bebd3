//! Compares kubectl through the tunnel with kubectl straight to the cluster.
//!
//! That takes real nodes, so the program `pods` takes the samples.

use std::{collections::BTreeMap, env, fs, process::Command};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;

use crate::figures::{Report, Sample};

const MEMORY_MIB: f64 = 20.0;

pub fn measure(report: &mut Report) -> Result<()> {
    report.heading("The tunnel");
    if !geteuid().is_root() {
        let why = r#"real nodes need root: sudo -E env "PATH=$PATH" make bench PARTS=tunnel"#;
        report.skip("the tunnel", why);
        return Ok(());
    }
    let samples = take_samples()?;
    let sample = |name: &str| -> Result<Sample> {
        let values = samples.get(name).with_context(|| format!("no {name}"))?;
        Ok(values.iter().copied().collect())
    };

    let direct = sample("get Direct")?;
    report.note("A direct kubectl get", &direct, " ms");
    let in_session = sample("get Tunnel")?.against(&direct);
    report.check("The same in an open session", in_session, "x", 4.0);
    let one_shot = sample("get OneShot")?.against(&direct);
    let name = "The same with pennant kubectl, which opens a session";
    report.note(name, &one_shot, "x");

    let idle = sample("pause Idle")?;
    report.note("pennant pause, with no copy", &idle, " ms");
    for (direction, words) in [("Upload", "to"), ("Download", "from")] {
        let direct = sample(&format!("{direction} Direct"))?;
        let name = format!("A direct kubectl cp of 200 MB {words} a pod");
        report.note(&name, &direct, " ms");
        let copy = sample(&format!("{direction} Tunnel"))?.against(&direct);
        report.check(&format!("A copy {words} it in a session"), copy, "x", 2.0);
        let pause = |route| sample(&format!("pause {direction} {route}"));
        let name = format!("A pause of another work during a direct copy {words} it");
        report.note(&name, &pause("Direct")?.against(&idle), "x");
        let name = format!("A pause of another work during a session's copy {words} it");
        report.check(&name, pause("Tunnel")?.against(&idle), "x", 3.0);
    }
    let name = "Downloads that were cut short, and taken again";
    report.note(name, &sample("repeated")?, "");

    for (role, server) in [
        ("forwarder", "the forwarding replica"),
        ("holder", "the agent's replica"),
        ("agent", "the agent"),
    ] {
        for (phase, when) in [
            ("copying", "during the copies"),
            ("stalled", "with stalled readers"),
        ] {
            let growth = sample(&format!("{role} {phase}"))?;
            let name = format!("Peak growth of {server} {when}");
            report.check(&name, growth, " MiB", MEMORY_MIB);
        }
    }
    Ok(())
}

fn take_samples() -> Result<BTreeMap<String, Vec<f64>>> {
    let file = tempfile::NamedTempFile::new()?;
    let mut pods = Command::new(env::current_exe()?.with_file_name("pods"));
    for name in ["PENNANT_BENCH_IMAGE", "PENNANT_BENCH_ARCHIVE"] {
        let unset = || format!("{name} is not set; use `make bench PARTS=tunnel`");
        pods.arg(env::var_os(name).with_context(unset)?);
    }
    let status = pods.arg(file.path()).status().context("running pods")?;
    ensure!(status.success(), "taking the samples failed ({status})");
    Ok(serde_json::from_slice(&fs::read(file.path())?)?)
}
