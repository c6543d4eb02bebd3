//! Measures `pennant plan` for 500 clusters in 5 alike groups, against 5 clusters.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    figures::{Report, Sample, time},
    simulated::Simulated,
};

const GROUPS: usize = 5;
const RUNS: usize = 7;

pub fn measure(report: &mut Report) -> Result<()> {
    report.heading("A plan for 5 alike groups");
    let (small, _) = plans(GROUPS)?;
    report.note("5 clusters", &small, " ms");
    let (large, characters) = plans(500)?;
    report.note("500 clusters", &large, " ms");
    report.check(
        "Plan for 500 clusters against 5",
        large.against(&small),
        "x",
        3.0,
    );
    report.check(
        "Its Markdown",
        Sample::one(characters as f64),
        " characters",
        65_536.0,
    );
    Ok(())
}

/// Returns an Addon of 10 ConfigMaps, in which each group has a value of its own.
fn addon(size: usize, version: &str) -> Value {
    let template = "{% for n in range(10) %}---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: m{{ n }} }\n\
        data: {text: '{{ values.version }} of {{ values.group }}'}\n{% endfor %}";
    let group = |n: usize| {
        let names = Vec::from_iter((n..size).step_by(GROUPS).map(|it| format!("c{it}")));
        json!({"clusterSelector": {"matchExpressions": [{"key": "pennant.dev/name", "operator": "In", "values": names}]}, "values": {"group": n}})
    };
    let spec = json!({"clusterSelector": {}, "source": {"template": template}, "values": {"version": version}, "overrides": Vec::from_iter((0..GROUPS).map(group))});
    json!({"apiVersion": "pennant.dev/v1", "kind": "Addon", "metadata": {"name": "a"}, "spec": spec})
}

/// Returns the times of the plans, and the length of the last one.
fn plans(size: usize) -> Result<(Sample, usize)> {
    let fleet = &Simulated::start(size)?.fleet;
    fleet.hub_api.kubectl_stdin(
        &["apply", "--server-side", "-f", "-"],
        &addon(size, "one").to_string(),
    )?;
    fleet.pennant(&["rollout", "status", "a"])?;
    let file = fleet.dir().join("addon.json");
    fs::write(&file, addon(size, "two").to_string())?;

    let (mut times, mut text) = (Sample::default(), String::new());
    for _ in 0..RUNS {
        times.add(time(|| {
            let output = fleet
                .pennant_command()
                .args(["plan", "-o", "markdown", "-f"])
                .arg(&file)
                .output()?;
            text = String::from_utf8(output.stdout)?;
            Ok(())
        })?);
        let is_whole = text.contains(&format!(" {size} to change"))
            && text.matches("would change").count() == GROUPS;
        ensure!(
            is_whole,
            "the plan is not for {size} clusters in {GROUPS} groups:\n{text}"
        );
    }
    Ok((times, text.chars().count()))
}
