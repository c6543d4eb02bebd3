//! The hub's part of a diff: hand edits to a generated work, and what its Addon holds back.
//!
//! It renders, and stores nothing.

use std::sync::Arc;

use kube::core::SelectorExt;
use pennant_common::{
    api::options::{Options, Patch},
    blob::Packed,
    content,
    diff::{self, Author, Diff, Growth, ObjectDiff},
    key::Key,
};
use pennant_render::{Error, Facts, Inputs, recipe};
use serde_json::{Value, json};

use super::{generate, record::Stamp};
use crate::{
    bundle::{Source, Spec},
    run::Hub,
};

struct Subject<'a> {
    hub: &'a Hub,
    name: &'a str,
    facts: Arc<Facts>,
    stamp: Stamp,
    spec: Arc<Spec>,
    is_intact: bool,
}

/// Empty for a hand-written work.
pub async fn preview(hub: &Hub, cluster: &str, name: &str) -> Diff {
    let subject = hub.index.slot(cluster).and_then(|slot| {
        let state = slot.state.lock();
        let work = state.works.get(name).filter(|work| !work.meta.deleting)?;
        Some(Subject {
            hub,
            name,
            facts: state.live_record()?.facts.clone(),
            stamp: work.stamp.clone()?,
            spec: work.spec.clone(),
            is_intact: work.is_intact(),
        })
    });
    let mut diff = Diff::default();
    let Some(subject) = subject else { return diff };
    let mut base = None;
    if !subject.is_intact {
        match subject.edits().await {
            Ok((generated, edits)) => (base, diff.work_edits) = (Some(generated), edits),
            Err(error) => diff.errors.push(format!(
                "the work was edited by hand, and the edits cannot be told: {error}"
            )),
        }
    }
    if let Err(error) = subject.waiting(base, &mut diff).await {
        diff.notes.push(format!(
            "What the Addon would change cannot be shown: {error}"
        ));
    }
    diff
}

impl Subject<'_> {
    /// The objects that the Addon generated, and what has been done to the work since.
    async fn edits(&self) -> Result<(Vec<Value>, Vec<ObjectDiff>), Error> {
        let renderer = &self.hub.renderer;
        let recipe = renderer.revision(self.name, &self.stamp.revision).await?;
        let inputs = match renderer.inputs(self.name, &recipe, &self.facts).await? {
            Some(inputs) if self.was_made_from(&inputs).await? => inputs,
            _ => {
                return Err(Error::new(
                    "Changed",
                    "the cluster's values have changed since it was generated",
                ));
            }
        };
        let edited = self.objects().await?;
        let rendered = renderer.render(&inputs).await?.manifests.into_iter();
        // A second render cannot say what a random object was, so it counts as unedited.
        let generated = rendered.map(|(manifest, random)| {
            let is_twin = |other: &&Value| {
                ["/kind", "/metadata/namespace", "/metadata/name"]
                    .iter()
                    .all(|at| other.pointer(at) == manifest.object.pointer(at))
            };
            let twin = edited.iter().filter(|_| random).find(is_twin).cloned();
            twin.unwrap_or(manifest.object)
        });
        let generated: Vec<Value> = generated.collect();
        // The work has these edits already, so its patches must not make them twice.
        let mut edits = diff::lists(&generated, &edited, Some(Growth::Replace));

        let own = self.options().patches;
        let is_own = |patch: &Patch| {
            own.iter()
                .any(|own| (&own.target, &own.patch) == (&patch.target, &patch.patch))
        };
        edits.retain(|edit| edit.patches.is_empty() || !edit.patches.iter().all(is_own));
        let in_spec = self.between(generate::options(&recipe), self.options());
        edits.extend(in_spec.map(|edit| edit.unkeepable("a patch changes only manifests")));
        Ok((generated, edits))
    }

    fn options(&self) -> Options {
        serde_json::from_slice(&self.spec.options).unwrap_or_default()
    }

    /// The patches are left out, since they are no Addon's.
    fn between(&self, before: Options, after: Options) -> Option<ObjectDiff> {
        let work = Key {
            group: "pennant.dev".to_owned(),
            kind: "ManifestWork".to_owned(),
            namespace: self.facts.name.clone(),
            name: self.name.to_owned(),
        };
        let [before, after] = [before, after].map(|mut options| {
            options.patches.clear();
            json!({"spec": options})
        });
        ObjectDiff::between(work, &before, &after, false, |_| Author::default())
    }

    /// `base` is what the Addon generated, if the work no longer has that.
    async fn waiting(&self, base: Option<Vec<Value>>, diff: &mut Diff) -> Result<(), Error> {
        let addon = self.hub.index.addon(self.name);
        let Some((spec, selector)) = addon.as_ref().and_then(|addon| {
            Some((
                addon.spec.as_ref()?,
                addon.spec.as_ref()?.cluster_selector.as_ref()?,
            ))
        }) else {
            return Ok(());
        };
        let next =
            if recipe::selector(selector, "spec.clusterSelector")?.matches(&self.facts.labels) {
                let renderer = &self.hub.renderer;
                let Some(inputs) = renderer
                    .inputs(self.name, &spec.recipe, &self.facts)
                    .await?
                else {
                    return Ok(());
                };
                // Otherwise its options may be a person's, which `work_edits` shows.
                if self.is_intact {
                    let change = self.between(self.options(), generate::options(&spec.recipe));
                    diff.waiting_in_addon.extend(change);
                }
                if self.was_made_from(&inputs).await? {
                    return Ok(());
                }
                let rendered = renderer.render(&inputs).await?.manifests.into_iter();
                rendered.map(|(manifest, _)| manifest.object).collect()
            } else {
                diff.notes
                    .push("The Addon no longer selects this cluster.".to_owned());
                Vec::new()
            };
        let base = match base {
            Some(base) => base,
            None => self.objects().await?,
        };
        diff.waiting_in_addon
            .extend(diff::lists(&base, &next, None));
        Ok(())
    }

    async fn was_made_from(&self, inputs: &Inputs<'_>) -> Result<bool, Error> {
        let key = content::key(&self.hub.client, &self.hub.namespace).await?;
        let fresh = Stamp::of(&key, "", inputs, inputs.digest());
        Ok((fresh.inputs, fresh.capabilities)
            == (self.stamp.inputs.clone(), self.stamp.capabilities.clone()))
    }

    async fn objects(&self) -> Result<Vec<Value>, Error> {
        let unreadable = || Error::new("ContentUnavailable", "the work's manifests cannot be read");
        let packed: Arc<Packed> = match &self.spec.source {
            Source::Empty => return Ok(Vec::new()),
            Source::Nil | Source::Invalid(_) => return Err(unreadable()),
            Source::Inline(packed) => packed.clone(),
            Source::Stored { inline, refs } => {
                (self
                    .hub
                    .library
                    .bundle(&self.facts.name, inline, refs)
                    .await)
                    .map_err(|_| unreadable())?
                    .0
            }
        };
        let objects = packed
            .objects()
            .map(|blob| serde_json::from_slice(&blob.open().ok()?).ok());
        objects.collect::<Option<_>>().ok_or_else(unreadable)
    }
}
