//! Reads the files that `helm template --output-dir` has written.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::{Component, Path},
};

use pennant_api::{Problem, addon::CrdPolicy, limits, names};
use pennant_manifest::object_ref::ObjectRef;
use serde_json::{Value, json};

use crate::{
    Inputs, capabilities, chart,
    object::{Collector, Object},
    problem, redact,
};

/// The folder is two levels deep, because a chart that is named `..` climbs one.
pub const FOLDER: &str = "out/put";

pub struct Output {
    pub objects: Vec<Object>,
    /// These are the APIs that `crds/` defines, in the chart and in its enabled subcharts.
    pub own_apis: BTreeSet<String>,
}

/// `log` is what Helm printed, which lists the files in order. `chart` is the chart's name and
/// version.
pub fn read(
    home: &Path,
    log: &str,
    inputs: &Inputs<'_>,
    chart: &str,
    crds: CrdPolicy,
) -> Result<Output, Problem> {
    let mut collector = Collector::new(inputs)?;
    let (mut own_apis, mut in_crds) = (BTreeSet::new(), HashSet::new());
    let (mut seen, mut room) = (HashSet::new(), limits::BUNDLE_BYTES as u64);
    let files = log.lines().filter_map(|line| {
        line.strip_prefix("wrote ")?
            .strip_prefix(FOLDER)?
            .strip_prefix('/')
    });
    for file in files.filter(|file| seen.insert(*file)) {
        if !Path::new(file)
            .components()
            .all(|it| matches!(it, Component::Normal(_)))
        {
            return Err(problem::failed(format!(
                "the chart has a file with the path {file}"
            )));
        }
        let path = home.join(FOLDER).join(file);
        room = (room.checked_sub(fs::metadata(&path).map_err(problem::aborted)?.len()))
            .ok_or_else(|| {
                problem::failed(format!(
                    "the chart prints more than {} MiB",
                    limits::BUNDLE_BYTES >> 20
                ))
            })?;
        let within = file.split_once('/').map_or("", |(_, within)| within);
        let is_in_crds = chart::in_own_chart(within).starts_with("crds/");
        let prepare = |mut object: Value| {
            let key = ObjectRef::of(&object).unwrap_or_default();
            // If an object from crds/ appears again, the first copy wins.
            if in_crds.contains(&key) {
                return None;
            }
            if is_in_crds {
                own_apis.extend(capabilities::defined_by(&object));
                mark_crd(&mut object, chart, crds);
                in_crds.insert(key);
            }
            Some(object)
        };
        collector.read(
            &format!("the output of {file}"),
            &fs::read(path).map_err(problem::aborted)?,
            prepare,
        )?;
    }
    Ok(Output {
        objects: collector.finish()?,
        own_apis,
    })
}

fn mark_crd(object: &mut Value, chart: &str, policy: CrdPolicy) {
    redact::annotate(object, names::PRUNE, "never");
    redact::annotate(object, names::CHART, chart);
    redact::annotate(
        object,
        names::CRDS,
        json!(policy).as_str().unwrap_or_default(),
    );
    // Helm creates the objects in crds/ first, even if they are annotated as hooks.
    json_patch::merge(
        object,
        &json!({"metadata": {"annotations": {names::HELM_HOOK: null}}}),
    );
}
