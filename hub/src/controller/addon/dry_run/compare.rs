//! Compares what one cluster has of an Addon with what it would get.

use std::{collections::BTreeSet, sync::Arc};

use pennant_api::{
    Problem, Reason,
    addon::{AddonTemplate, Source},
    digest::Digest,
    options::Options,
};
use pennant_manifest::{
    kinds::{self, Unserved},
    manifest,
    object_ref::ObjectRef,
    secret_fields::SecretFields,
};
use pennant_render::{
    Object,
    layers::{self, Origin},
    masking::{self, Canary},
    pack::{self, Manifest, Sorted},
};
use pennant_runtime::{content::ContentDigest, request::plan::Effects};
use serde_json::{Value, json};

use super::{
    context::PlanContext,
    effects,
    render::{self, Output, Side},
    source, trust,
};
use crate::controller::addon::{generate, rollout::GeneratedWork};

pub struct Comparison<'a> {
    pub ctx: &'a PlanContext<'a>,
    pub addon: &'a str,
    pub cluster: &'a str,
    /// The work, unless the cluster has none or it has been emptied.
    pub work: Option<&'a GeneratedWork>,
    /// What the work was made from, if that is still known.
    pub before: Option<Side>,
    /// `None` if the cluster loses the Addon.
    pub after: Option<Side>,
    /// The options that the work would have.
    pub options: &'a Options,
    /// The revision that the chart's release would get.
    pub release: i64,
    /// The cluster has reported no APIs, so it is rendered with another's.
    pub borrows_apis: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub effects: Effects,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Outcome {
    fn not_rendered(why: &str) -> Self {
        let mut outcome = Self::default();
        outcome
            .effects
            .unknown
            .push(format!("it is not rendered: {why}"));
        outcome.warnings.clone_from(&outcome.effects.unknown);
        outcome
    }

    pub fn failed(error: Problem) -> Self {
        let mut outcome = Self {
            errors: vec![error.message],
            ..Self::default()
        };
        outcome
            .effects
            .unknown
            .push("it cannot be rendered; see the errors".to_owned());
        outcome
    }

    /// Adds the objects' kinds that the cluster does not serve.
    pub fn check_kinds(&mut self, objects: &[Value], apis: &BTreeSet<String>) {
        for found in kinds::unserved(objects, apis) {
            match found {
                Unserved::Wrong(what) => self.errors.push(what),
                Unserved::Missing(what) => self
                    .warnings
                    .push(format!("{what}, unless something else brings its CRD")),
            }
        }
    }
}

/// Whether a render can depend on the cluster's name or labels, other than through overrides.
fn sees_cluster(template: &AddonTemplate) -> bool {
    let mut texts = template
        .sources()
        .filter_map(|(_, it)| it.template.as_ref());
    texts.any(|text| text.contains("cluster"))
}

impl Comparison<'_> {
    /// Comparisons of one Addon with the same key have the same outcome.
    pub fn key(&self) -> Digest {
        let side = |side: &Side| {
            let Side {
                template,
                facts,
                layers: own_layers,
                overrides,
            } = side;
            let own = sees_cluster(template).then_some(&**facts);
            json!([
                overrides,
                own,
                facts.values.get(self.addon),
                facts.kubernetes_version,
                facts.apis,
                facts.image_mirrors,
                own_layers
            ])
        };
        let work = self.work.map(|it| {
            let delivered = self.is_rendered_again().is_none().then_some(&it.digest);
            (
                &it.provenance.revision,
                &it.spec.release,
                &it.instance,
                delivered,
            )
        });
        let sides = [&self.before, &self.after].map(|it| it.as_ref().map(side));
        Digest::of(
            json!([work, sides, self.release, self.borrows_apis])
                .to_string()
                .as_bytes(),
        )
    }

    /// A work with secret values is rendered again with stand-ins, so that both sides have the same.
    fn is_rendered_again(&self) -> Option<&Side> {
        let mut refs = self.work?.spec.refs().iter();
        self.before
            .as_ref()
            .filter(|_| refs.any(|it| matches!(it, ContentDigest::Keyed(_))))
    }

    pub async fn outcome(&self) -> Outcome {
        match self.compare().await {
            Ok(outcome) => outcome,
            Err(error) if error.reason == Reason::AwaitingAgent => {
                Outcome::not_rendered(&error.message)
            }
            Err(error) => Outcome::failed(error),
        }
    }

    /// Returns the objects that the cluster has, and whether they were rendered again.
    async fn current(&self) -> Result<(Vec<Value>, bool), Problem> {
        let Some(work) = self.work else {
            return Ok((Vec::new(), false));
        };
        let revision = work.spec.release.as_ref().map_or(1, |it| it.revision);
        if let Some(side) = self.is_rendered_again()
            && let Ok(output) = side
                .render(self.ctx, self.addon, revision, BTreeSet::new())
                .await
        {
            return Ok((output.objects, true));
        }
        Ok((
            render::delivered(self.ctx, self.cluster, &work.spec).await?,
            false,
        ))
    }

    /// Returns the digests of a side's inputs, and of its chart and values.
    async fn digests(&self, side: Option<&Side>) -> Option<(Digest, Option<Digest>)> {
        let (side, renderer) = (side?, &self.ctx.renderer);
        let (template, from) = (side.public(), json!(side.template.values_from).to_string());
        let inputs = renderer
            .inputs(self.addon, &template, &side.facts)
            .await
            .ok()??;
        let with_secrets = |it: Digest| Digest::of_parts([&it.0[..], from.as_bytes()]);
        let values = match inputs.choice.origin {
            Origin::Chart(chart) => Some(with_secrets(inputs.values_digest(chart))),
            _ => None,
        };
        Some((with_secrets(inputs.digest()), values))
    }

    async fn compare(&self) -> Result<Outcome, Problem> {
        let Some(after) = &self.after else {
            let effects = effects::between(&Box::pin(self.current()).await?.0, &[], self.options);
            return Ok(Outcome {
                effects,
                ..Outcome::default()
            });
        };
        let (old, new) = (
            self.digests(self.before.as_ref()).await,
            self.digests(Some(after)).await,
        );
        let mut outcome = match old.is_some() && old == new {
            true => Outcome::default(),
            false => {
                let has_new_values = old.and_then(|it| it.1) != new.and_then(|it| it.1);
                Box::pin(self.compare_objects(after, has_new_values)).await?
            }
        };
        if let Some((work, before)) = self.work.zip(self.before.as_ref()) {
            let instance = layers::instance(&after.template, &after.facts.labels);
            let old = generate::options(&before.template);
            outcome.effects.objects.extend(effects::of_options(
                self.addon,
                (&old, &work.instance),
                (self.options, &instance),
            ));
            if layers::namespace(&before.template) != layers::namespace(&after.template) {
                outcome.effects.unknown.push(
                    "objects that name no namespace are deleted, and made again in the new one"
                        .to_owned(),
                );
            }
        }
        Ok(outcome)
    }

    /// Says why rendering a side could give away a credential or a stored chart's files.
    fn refusal(&self, side: &Side) -> Option<&'static str> {
        let choice = layers::choose(&side.template, &side.facts.labels).ok()??;
        let Origin::Chart(chart) = choice.origin else {
            return None;
        };
        let helm = Some(chart.clone());
        if !source::may_fetch(
            self.ctx,
            &Source {
                helm,
                ..Source::default()
            },
        ) {
            return Some(trust::UNPAIRED);
        }
        let values = |it: &Side| {
            let choice = layers::choose(&it.template, &it.facts.labels).ok()??;
            Some(layers::values(
                &it.template,
                &it.layers,
                &choice,
                it.facts.values.get(self.addon),
            ))
        };
        let is_stored = side
            .keyed_content()
            .iter()
            .any(|it| self.ctx.renderer.brought(it).is_none());
        let applied = json!([
            self.before.as_ref().and_then(values),
            self.ctx
                .hub
                .cache
                .addon(self.addon)
                .and_then(|it| it.spec.as_deref().map(|it| json!(it))),
        ]);
        (is_stored && trust::brings_code(&values(side)?, &applied)).then_some(
            "its new values have template code, which could print the files of a stored chart",
        )
    }

    async fn compare_objects(
        &self,
        after: &Side,
        has_new_values: bool,
    ) -> Result<Outcome, Problem> {
        if let Some(why) = self.refusal(after) {
            return Ok(Outcome::not_rendered(why));
        }
        let (before, was_rendered) = Box::pin(self.current()).await?;
        let crds = before
            .iter()
            .filter_map(ObjectRef::of)
            .filter(|it| it.is_crd() && self.release > 1);
        let crds = crds.map(|it| it.name).collect();
        let from = &after.template.values_from;
        let output = match Box::pin(after.render(self.ctx, self.addon, self.release, crds)).await {
            // Stand-ins may be at fault, unless the same ones serve the cluster's current revision.
            Err(error)
                if error.reason == Reason::RenderFailed
                    && after.template.reads_secrets()
                    && !self.before.as_ref().is_some_and(|it| {
                        it.template.values_from == *from
                            && (was_rendered || self.is_rendered_again().is_none())
                    }) =>
            {
                return Ok(Outcome::not_rendered(&format!(
                    "it fails without the real values of its Secrets: {error}"
                )));
            }
            other => other?,
        };
        let manifests = output.objects.iter().enumerate().map(|(n, it)| Manifest {
            place: format!("object {}", n + 1),
            object: it.clone(),
        });
        tokio::task::block_in_place(|| Sorted::new(manifests, pack::GENERATED_INLINE_BYTES))
            .map_err(|error| Problem::clipped(Reason::InvalidManifest, error))?;

        let mut outcome = Outcome {
            warnings: output.warnings.clone(),
            ..Outcome::default()
        };
        let apis = render::apis(self.ctx, Some(&*after.facts).filter(|_| !self.borrows_apis)).await;
        outcome.check_kinds(&output.objects, &apis);
        let unknown = self.unknown(after, &output);
        // A chart that looks objects up is taken to find its generated values there.
        let regenerates = has_new_values && !output.looked_up;
        outcome.effects = tokio::task::block_in_place(|| match output.is_random && !regenerates {
            true => {
                let [before, after] = [&before, &output.objects].map(|all| {
                    Vec::from_iter(all.iter().map(|it| SecretFields::of(it).masked(it)))
                });
                effects::between(&before, &after, self.options)
            }
            false => effects::between(&before, &output.objects, self.options),
        });
        if output.is_random && regenerates {
            let marked = |all: &[Value]| -> BTreeSet<ObjectRef> {
                let marked = all.iter().filter(|it| {
                    it["metadata"]["annotations"][pennant_api::names::SECRET].is_string()
                });
                marked.filter_map(ObjectRef::of).collect()
            };
            outcome.effects.regenerated = marked(&before)
                .intersection(&marked(&output.objects))
                .cloned()
                .collect();
        }
        outcome.effects.unknown.extend(unknown);
        Ok(outcome)
    }

    fn unknown(&self, after: &Side, output: &Output) -> Vec<String> {
        let choice = layers::choose(&after.template, &after.facts.labels)
            .ok()
            .flatten();
        let is_literal = choice.is_some_and(|it| matches!(it.origin, Origin::Literal(_)));
        let (old, new) = (
            self.before
                .as_ref()
                .map(Side::keyed_content)
                .unwrap_or_default(),
            after.keyed_content(),
        );
        let may_differ = self.work.is_some() && (old != new || !(is_literal || new.is_empty()));
        let notes = [
            (
                !is_literal && after.template.reads_secrets(),
                "values from Secrets are replaced by stand-ins, so what they decide may differ",
            ),
            (
                output.looked_up,
                "the chart's lookups find nothing in a plan, so what they decide may differ",
            ),
            (
                may_differ && output.objects.iter().any(manifest::holds_secrets),
                "the values of Secrets from stored content are not compared",
            ),
            (
                self.borrows_apis && !is_literal,
                "it has reported no APIs yet, so it is rendered with another cluster's",
            ),
        ];
        notes
            .into_iter()
            .filter(|it| it.0)
            .map(|it| it.1.to_owned())
            .collect()
    }

    /// Names a patch of this cluster's own that hides a change.
    pub async fn masking_patch(&self) -> Option<String> {
        let (work, before, after) = (self.work?, self.before.as_ref()?, self.after.as_ref()?);
        if !(work.spec.patched || masking::has_own_override(&after.template, self.cluster))
            || self.refusal(after).is_some()
        {
            return None;
        }
        let mut renders = Vec::new();
        for side in [before, after] {
            let template = Arc::new(masking::without_own_patches(&side.template, self.cluster));
            let side = Side {
                template,
                ..side.clone()
            };
            let output = Box::pin(side.render(self.ctx, self.addon, 1, BTreeSet::new()))
                .await
                .ok()?;
            renders.push(Vec::from_iter(
                output
                    .objects
                    .into_iter()
                    .filter_map(|it| Object::new(it).ok()),
            ));
        }
        let options: Options = serde_json::from_slice(&work.spec.options).unwrap_or_default();
        let canary = Canary {
            addon: self.addon,
            facts: &after.facts,
            is_online: false,
            patches: &options.patches,
        };
        canary
            .masking_patch_between(renders.first()?, renders.last()?, &after.template)
            .ok()?
    }
}
