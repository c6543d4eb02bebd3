//! Converts a ClusterManagementAddOn, and all that it refers to, to an Addon's spec.
//!
//! In OCM a more specific config replaces a general one, while Pennant merges values. So
//! `values.configs` holds each config whole, and an override only changes `values.config`, the name
//! of the one in use.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    catalog::{ADDON, CLUSTER_ADDON, CONFIG, Catalog, Entry, TEMPLATE},
    config::{self, Config, DEFAULT_NAMESPACE, WorkloadIds},
    decorate::{HUB_KUBECONFIG, Template},
    draft::Draft,
    fields::{Field, Location},
    metadata::{self, Role},
    placement::{self, NO_SELECTOR},
    report::Level,
    terms::Term,
};

/// The template and the configs for some clusters. `None` inherits from the layer below.
#[derive(Clone, Default)]
struct Layer<'c> {
    template: Option<&'c Entry>,
    configs: Option<Vec<&'c Entry>>,
}

impl<'c> Layer<'c> {
    /// Adds what `reference` names. `kind` is its group and resource.
    fn add(
        &mut self,
        catalog: &'c Catalog,
        kind: (String, String),
        mut reference: Field,
        home: &str,
    ) {
        let name = reference.take("name").name();
        let namespace = reference
            .take("namespace")
            .text()
            .filter(|text| !text.is_empty());
        let location = &reference.location;
        if kind == (TEMPLATE.group(), TEMPLATE.plural()) {
            self.template = catalog.require(TEMPLATE, "", &name, location, Level::Fault);
        } else if kind == (CONFIG.group(), CONFIG.plural()) {
            // Going on without the config would move pods and blank their variables.
            let found = catalog.require(
                CONFIG,
                namespace.as_deref().unwrap_or(home),
                &name,
                location,
                Level::Fault,
            );
            self.configs.get_or_insert_default().extend(found);
        } else {
            location.lost(format!("only the addon's own controller reads {}", kind.1));
        }
    }

    fn read(catalog: &'c Catalog, references: Field, home: &str) -> Self {
        let mut layer = Self::default();
        for mut reference in references.items() {
            layer.add(catalog, kind_of(&mut reference), reference, home);
        }
        layer
    }

    fn config_name(&self) -> Option<String> {
        let name = |entry: &&Entry| {
            format!("{}/{}", entry.namespace, entry.name)
                .trim_start_matches('/')
                .to_owned()
        };
        let names: Vec<String> = self.configs.as_ref()?.iter().map(name).collect();
        Some(if names.is_empty() {
            "(none)".to_owned()
        } else {
            names.join("+")
        })
    }
}

fn kind_of(reference: &mut Field) -> (String, String) {
    (
        reference.take("group").text().unwrap_or_default(),
        reference.take("resource").name(),
    )
}

/// The layers in order, each with its clusters.
type Layers<'c> = Vec<(Vec<Term>, Layer<'c>)>;

pub fn convert(catalog: &Catalog, entry: &Entry) -> Draft {
    let (metadata, mut spec) = catalog.open(entry);
    let mut draft = Draft::addon(&entry.name, metadata::read(metadata, Role::Result));
    read_description(&mut spec, &mut draft);
    let names_template = entry.object["spec"]
        .to_string()
        .contains(&TEMPLATE.plural());
    let mut base = default_layer(catalog, &mut spec);

    let mut strategy = spec.take("installStrategy");
    let choices = |kind: &Value| kind == "Manual" || kind == "Placements";
    let placed = (strategy.take("type").typed(choices, "Manual or Placements"))
        .is_some_and(|kind| kind == "Placements");
    let installs = installs(catalog, &entry.name, &mut draft);
    let mut layers = if placed {
        placements(catalog, strategy.take("placements"), &base, &mut draft)
    } else {
        strategy.take("placements").discard(
            Level::Lost,
            "has no effect without the type Placements, in OCM too",
        );
        match Term::named(
            installs
                .iter()
                .map(|(cluster, _)| cluster.clone())
                .collect(),
        ) {
            Some(term) => draft.set("clusterSelector", Some(term.selector())),
            None => strategy.location.lost(format!(
                "is manual, and no ManagedClusterAddOn {} is in the input; {NO_SELECTOR}",
                entry.name
            )),
        }
        Layers::new()
    };
    // A ManagedClusterAddOn that OCM made for a placement has an owner reference.
    let by_hand = (catalog.named(CLUSTER_ADDON, &entry.name).into_iter())
        .filter(|install| placed && install.object["metadata"]["ownerReferences"].is_null());
    for install in by_hand {
        let text =
            "was made by hand, and its cluster gets the addon only if a placement selects it";
        catalog.location(install).lost(text);
    }
    // If every cluster has a config, an empty default would only cause false remarks.
    let covered = match placed {
        true => !layers.is_empty() && layers.iter().all(|(_, layer)| layer.configs.is_some()),
        false => !installs.is_empty() && installs.iter().all(|(_, layer)| layer.configs.is_some()),
    };
    if !covered {
        base.configs.get_or_insert_default();
    }
    layers.extend(by_cluster(installs));
    if !names_template && layers.iter().all(|(_, layer)| layer.template.is_none()) {
        spec.location.fault("names no AddOnTemplate, so a controller of its own makes its manifests; deploy its chart or manifests with `pennant deploy`");
    }
    sources(
        catalog,
        &base,
        &layers,
        &catalog.location(entry),
        &mut draft,
    );
    draft
}

fn read_description(spec: &mut Field, draft: &mut Draft) {
    let mut about = spec.take("addOnMeta");
    if let Some(text) = about
        .take("description")
        .text()
        .filter(|text| !text.is_empty())
    {
        draft.metadata["annotations"]["kubernetes.io/description"] = text.into();
    }
    about
        .take("displayName")
        .discard(Level::Note, "dropped; an Addon goes by its name");
    spec.take("addOnConfiguration")
        .discard(Level::Lost, "only the addon's own controller reads it");
}

fn default_layer<'c>(catalog: &'c Catalog, spec: &mut Field) -> Layer<'c> {
    let mut base = Layer::read(catalog, spec.take("defaultConfigs"), "");
    for mut supported in spec.take("supportedConfigs").items() {
        let (kind, default) = (kind_of(&mut supported), supported.take("defaultConfig"));
        if !default.peek().is_null() {
            base.add(catalog, kind, default, "");
        }
    }

    base
}

/// Converts an AddOnTemplate whose ClusterManagementAddOn is missing.
pub fn convert_lone_template(catalog: &Catalog, template: &Entry, addon: &str) -> Draft {
    let (location, mut draft) = (catalog.location(template), Draft::addon(addon, json!({})));
    catalog.require(ADDON, "", addon, &location, Level::Lost);
    location.lost(NO_SELECTOR);
    let base = Layer {
        template: Some(template),
        configs: Some(Vec::new()),
    };
    sources(catalog, &base, &Layers::new(), &location, &mut draft);
    draft
}

fn placements<'c>(
    catalog: &'c Catalog,
    list: Field,
    base: &Layer<'c>,
    draft: &mut Draft,
) -> Layers<'c> {
    let (location, mut placements) = (list.location.clone(), Vec::new());
    let (mut strategies, mut layers) = (Vec::new(), Layers::new());
    for mut item in list.items() {
        let (namespace, name) = (item.take("namespace").name(), item.take("name").name());
        let placement = placement::read(catalog, &namespace, &name, &item.location);
        let mut layer = Layer::read(catalog, item.take("configs"), "");
        if placement.terms.is_none() && (layer.template.is_some() || layer.configs.is_some()) {
            item.location
                .at("configs")
                .lost("no override selects these, since the Placement's clusters cannot be said");
        }
        // In OCM only a cluster's last placement counts, so this layer must undo earlier ones.
        if layers.iter().any(|(_, earlier)| earlier.template.is_some()) {
            layer.template = layer.template.or(base.template);
        }
        if layers.iter().any(|(_, earlier)| earlier.configs.is_some()) {
            layer
                .configs
                .get_or_insert_with(|| base.configs.clone().unwrap_or_default());
        }
        layers.push((placement.terms.clone().unwrap_or_default(), layer));
        strategies.push(item.take("rolloutStrategy"));
        placements.push(placement);
    }
    draft.place(&placements, strategies, &location);
    layers
}

/// Returns a layer for each of the addon's ManagedClusterAddOns, with its cluster's name.
fn installs<'c>(catalog: &'c Catalog, addon: &str, draft: &mut Draft) -> Vec<(String, Layer<'c>)> {
    let install = |entry: &Entry| {
        let (metadata, mut spec) = catalog.open(entry);
        if entry.namespace.is_empty() {
            metadata
                .location
                .at("namespace")
                .fault("must be the cluster's name");
        }
        // The annotations can hold values, or move the addon's agent to another cluster.
        draft.must_start_paused |= catalog
            .report
            .with_worst_level(|| metadata::read(metadata, Role::Part))
            .1
            > Level::Note;
        let namespace = spec.take("installNamespace");
        match namespace.peek() == DEFAULT_NAMESPACE {
            true => drop(namespace.into_value()),
            false => namespace.discard(
                Level::Lost,
                "only a config's agentInstallNamespace moves a template's objects",
            ),
        }
        (
            entry.namespace.clone(),
            Layer::read(catalog, spec.take("configs"), &entry.namespace),
        )
    };
    catalog
        .named(CLUSTER_ADDON, addon)
        .into_iter()
        .map(install)
        .collect()
}

/// Groups clusters with the same template and configs, since an Addon's overrides are limited.
fn by_cluster(installs: Vec<(String, Layer<'_>)>) -> Layers<'_> {
    let mut alike = BTreeMap::new();
    for (cluster, layer) in installs {
        let key = (layer.template.map(|entry| &entry.name), layer.config_name());
        alike
            .entry(key)
            .or_insert((BTreeSet::new(), layer))
            .0
            .insert(cluster);
    }
    let named = |(clusters, layer)| (Vec::from_iter(Term::named(clusters)), layer);
    alike.into_values().map(named).collect()
}

/// Sets `source`, `values`, `overrides` and `work`.
fn sources(
    catalog: &Catalog,
    base: &Layer,
    layers: &Layers,
    location: &Location,
    draft: &mut Draft,
) {
    let all = || std::iter::once(base).chain(layers.iter().map(|(_, layer)| layer));
    let (templates, targets) = read_templates(catalog, base, all(), draft);
    let mut configs: BTreeMap<String, Config> = BTreeMap::new();
    for (name, entries) in all().filter_map(|layer| layer.config_name().zip(layer.configs.as_ref()))
    {
        configs.entry(name.clone()).or_insert_with(|| {
            let mut config = config::read(catalog, entries, &targets);
            for template in templates.values() {
                fill_variables(&mut config, &name, template, location);
            }
            config
        });
    }

    let used = config::union(configs.values());
    let settings = |layer: &Layer| {
        let mut settings = serde_json::Map::new();
        let template = layer.template.and_then(|entry| templates.get(&entry.name));
        if let Some(template) = template.filter(|template| !template.work.manifests.is_empty()) {
            settings.insert(
                "source".to_owned(),
                json!({"template": template.text(&used)}),
            );
        }
        settings.extend(
            layer
                .config_name()
                .map(|name| ("values".to_owned(), json!({"config": name}))),
        );
        settings
    };
    draft.spec.extend(settings(base));
    draft.spec.entry("values").or_insert(json!({}))["configs"] = json!(configs);
    let mut overrides = Vec::new();
    for (terms, layer) in layers {
        let settings = settings(layer);
        for term in terms.iter().filter(|_| !settings.is_empty()) {
            let mut change = settings.clone();
            change.insert("clusterSelector".to_owned(), term.selector());
            overrides.push(change);
        }
    }
    draft.set(
        "overrides",
        (!overrides.is_empty()).then(|| json!(overrides)),
    );
}

/// Reads each template once, and sets `work` from the first.
fn read_templates<'l, 'c: 'l>(
    catalog: &Catalog,
    base: &Layer,
    layers: impl Iterator<Item = &'l Layer<'c>>,
    draft: &mut Draft,
) -> (BTreeMap<&'c String, Template>, WorkloadIds) {
    let (mut templates, mut targets) = (BTreeMap::new(), WorkloadIds::default());
    for entry in layers.filter_map(|layer| layer.template) {
        let template = (templates.entry(&entry.name))
            .or_insert_with(|| Template::read(catalog, entry, &draft.name));
        template.add_targets(&mut targets);
        if template.work.manifests.is_empty()
            && base.template.is_some_and(|it| it.name != entry.name)
        {
            let text = "has no manifests, and its clusters would get those of the addon's default template";
            catalog.location(entry).fault(text);
        }
        // An Addon has one set of work options, which comes from its first template.
        let options = draft
            .spec
            .entry("work")
            .or_insert(template.work.options.clone().into());
        let differs = options.as_object() != Some(&template.work.options);
        if differs {
            catalog.location(entry).at("spec.agentSpec").lost("its deleteOption, manifestConfigs or executor differ from those of the addon's first template");
        }
        draft.must_start_paused |= differs || template.work.must_start_paused;
    }
    (templates, targets)
}

fn fill_variables(config: &mut Config, name: &str, template: &Template, location: &Location) {
    let Some(Value::Object(variables)) = config.get_mut("variables") else {
        return;
    };
    if template.registers {
        variables
            .entry(HUB_KUBECONFIG.0)
            .or_insert(HUB_KUBECONFIG.1.into());
    }
    for variable in &template.variables {
        variables.entry(variable).or_insert_with(|| {
            location.lost(format!(
                "{{{{{variable}}}}} has no value in the config {name}; it is empty there, as in OCM"
            ));
            "".into()
        });
    }
}
