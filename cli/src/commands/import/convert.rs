//! Converts all of the input's objects, kind by kind.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use pennant_api::{names, text::count};
use pennant_render::pack::Manifest;
use serde_json::{Value, json};

use super::{
    addon,
    catalog::{
        ADDON, BINDING, CLUSTER, CLUSTER_ADDON, CONFIG, Catalog, Entry, PLACEMENT, REPLICA_SET,
        SET, TEMPLATE, WORK,
    },
    draft::Draft,
    fields::Location,
    metadata::{self, Role},
    placement,
    report::{ImportReport, Level, Remark},
    work,
};

const REPLICA_SET_LABEL: &str = "work.open-cluster-management.io/manifestworkreplicaset";
const ADDON_LABEL: &str = "open-cluster-management.io/addon-name";

/// Returns Pennant's objects, with clusters first so that selectors find their labels.
pub fn all(input: Vec<Manifest>, paused: bool) -> Result<(Vec<Value>, Vec<Remark>)> {
    let report = ImportReport::default();
    let catalog = Catalog::new(input, &report)?;
    let (mut objects, mut addons) = (Vec::new(), BTreeSet::new());
    let mut emit = |entry: &Entry, make: &dyn Fn() -> Draft| {
        let location = catalog.location(entry);
        let ((object, name), worst) = report.with_worst_level(|| {
            let draft = make();
            let name = (draft.kind == "Addon").then(|| draft.name.clone());
            if draft.kind != "ManagedCluster" && addons.contains(&draft.name) {
                location.fault(format!(
                    "another object has become the Addon {}; rename one",
                    draft.name
                ));
            }
            (draft.finish(paused, &location), name)
        });
        if worst < Level::Fault {
            objects.push(object);
            addons.extend(name);
        } else {
            location.note("nothing is printed for it");
        }
    };
    for entry in catalog.all(CLUSTER) {
        emit(entry, &|| cluster(&catalog, entry));
    }
    for entry in catalog.all(ADDON) {
        emit(entry, &|| addon::convert(&catalog, entry));
    }
    for entry in catalog.all(TEMPLATE).filter(|entry| !entry.is_opened()) {
        let name = entry.object["spec"]["addonName"]
            .as_str()
            .unwrap_or(&entry.name);
        if catalog.find(ADDON, "", name).is_none() {
            emit(entry, &|| {
                addon::convert_lone_template(&catalog, entry, name)
            });
        }
    }
    for entry in catalog.all(REPLICA_SET) {
        emit(entry, &|| replica_set(&catalog, entry));
    }
    for entry in hand_written(&catalog) {
        emit(entry, &|| manifest_work(&catalog, entry));
    }
    report_unused(&catalog);
    if catalog.all(CLUSTER).next().is_some() {
        let advice = format!(
            "if Pennant's hub shares a cluster with OCM's, the clusters' namespaces exist; label each {}=NAME",
            names::CLUSTER_LABEL
        );
        Location::new(&report, "ManagedClusters").note(advice);
    }
    Ok((objects, report.finish()))
}

fn cluster(catalog: &Catalog, entry: &Entry) -> Draft {
    let (metadata, mut spec) = catalog.open(entry);
    if entry.name.contains('.') {
        metadata
            .location
            .at("name")
            .fault("is also a namespace's, and can have no dots");
    }
    // These fields configure the connection to OCM's agent, and mean nothing to Pennant.
    for key in [
        "hubAcceptsClient",
        "leaseDurationSeconds",
        "managedClusterClientConfigs",
    ] {
        spec.take(key).into_value();
    }
    let taints = spec.take("taints");
    match placement::blocking_taints(taints.peek()).count() {
        0 => taints.discard(Level::Note, "Pennant has no taints, and keeps offline clusters selected"),
        _ => taints.discard(Level::Lost, "Pennant has no taints; the selectors that they would stop exclude this cluster by name"),
    }
    Draft::new(
        "ManagedCluster",
        &entry.name,
        metadata::read(metadata, Role::Cluster),
    )
}

fn manifest_work(catalog: &Catalog, entry: &Entry) -> Draft {
    let (metadata, spec) = catalog.open(entry);
    if !names::is_label(&entry.namespace) {
        metadata
            .location
            .at("namespace")
            .fault("must be a cluster's name; fill it in, or replace the placeholder");
    }
    let mut draft = Draft::new(
        "ManifestWork",
        &entry.name,
        metadata::read(metadata, Role::Result),
    );
    let work = work::read(spec, false);
    draft.metadata["namespace"] = entry.namespace.as_str().into();
    (draft.spec, draft.must_start_paused) = (work.options, work.must_start_paused);
    draft.set("workload", literal(work.manifests));
    draft
}

fn literal(manifests: Vec<Value>) -> Option<Value> {
    (!manifests.is_empty()).then(|| json!({"manifests": manifests}))
}

fn replica_set(catalog: &Catalog, entry: &Entry) -> Draft {
    let (metadata, mut spec) = catalog.open(entry);
    let mut draft = Draft::addon(&entry.name, metadata::read(metadata, Role::Result));
    // Addons have no namespace, so a name that is not unique gets the namespace as a suffix.
    if catalog.named(REPLICA_SET, &entry.name).len() + catalog.named(ADDON, &entry.name).len() > 1
        && !entry.namespace.is_empty()
    {
        draft.name = format!("{}.{}", entry.name, entry.namespace);
        catalog.location(entry).note(format!(
            "shares its name, and becomes the Addon {}",
            draft.name
        ));
    }
    spec.take("cascadeDeletionPolicy").discard(
        Level::Note,
        "dropped; a deleted Addon always waits for its works",
    );
    let work = work::read(spec.take("manifestWorkTemplate"), false);
    draft.must_start_paused = work.must_start_paused;
    draft.set("work", Some(work.options.into()));
    draft.set("source", literal(work.manifests));

    let references = spec.take("placementRefs");
    let (location, mut placements, mut strategies) =
        (references.location.clone(), Vec::new(), Vec::new());
    for mut reference in references.items() {
        let name = reference.take("name").name();
        placements.push(placement::read(
            catalog,
            &entry.namespace,
            &name,
            &reference.location,
        ));
        strategies.push(reference.take("rolloutStrategy"));
    }
    draft.place(&placements, strategies, &location);
    draft
}

/// Returns the hand-written works. Generated works get one remark for each generator.
fn hand_written<'c>(catalog: &'c Catalog) -> Vec<&'c Entry> {
    let (mut works, mut generated) = (Vec::new(), BTreeMap::new());
    for entry in catalog.all(WORK) {
        let label = |key: &str| entry.object["metadata"]["labels"][key].as_str();
        let (kind, name, present) = if let Some(name) = label(REPLICA_SET_LABEL) {
            let (namespace, set) = name.split_once('.').unwrap_or(("", name));
            (
                REPLICA_SET,
                name.replacen('.', "/", 1),
                catalog.find(REPLICA_SET, namespace, set),
            )
        } else if let Some(name) = label(ADDON_LABEL) {
            (ADDON, name.to_owned(), catalog.find(ADDON, "", name))
        } else {
            works.push(entry);
            continue;
        };
        *generated
            .entry((kind.name, name, present.is_some()))
            .or_insert(0) += 1;
    }
    for ((kind, name, present), n) in generated {
        let location = Location::new(catalog.report, &count(n, WORK.name));
        match present {
            true => location.note(format!("skipped, as generated by {kind} {name}")),
            false => location.fault(format!(
                "generated by {kind} {name}, which is not in the input"
            )),
        }
    }
    works
}

fn report_unused(catalog: &Catalog) {
    let users = [
        (
            PLACEMENT,
            "ManifestWorkReplicaSet or ClusterManagementAddOn",
        ),
        (TEMPLATE, "ClusterManagementAddOn or ManagedClusterAddOn"),
        (CONFIG, "ClusterManagementAddOn or ManagedClusterAddOn"),
    ];
    for (kind, users) in users {
        for entry in catalog.all(kind).filter(|entry| !entry.is_opened()) {
            let why = format!(
                "it only becomes part of an Addon, and no {users} in the input refers to it"
            );
            catalog.location(entry).fault(why);
        }
    }
    for entry in catalog
        .all(SET)
        .chain(catalog.all(BINDING))
        .filter(|entry| !entry.is_opened())
    {
        catalog
            .location(entry)
            .note("skipped, since no converted Placement selects through it");
    }
    for entry in catalog
        .all(CLUSTER_ADDON)
        .filter(|entry| !entry.is_opened())
    {
        catalog.require(
            ADDON,
            "",
            &entry.name,
            &catalog.location(entry),
            Level::Fault,
        );
    }
}
