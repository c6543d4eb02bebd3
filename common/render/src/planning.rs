//! What a plan needs of the renderer.
//!
//! Whoever asks for a plan writes its templates, so hiding fields afterwards is not enough: even
//! whether a render fails can spell a secret out. A plan's renders get stand-ins instead.

use std::collections::HashMap;

use pennant_api::{
    Problem, Reason,
    addon::{AddonTemplate, ValuesFrom},
};
use pennant_manifest::secret_fields::HIDDEN;
use pennant_runtime::content::{Content, ContentDigest};
use serde_json::Value;

use crate::{
    Facts, Renderer,
    agent::Lookups,
    layers::{self, Origin},
    placeholder::Vocabulary,
    source::Sources,
    store::Store,
};

impl Renderer {
    /// Returns a renderer with a cache and limits of its own, so that what a plan brings can
    /// neither reach a rollout nor hold one up.
    pub fn for_plan(&self, brought: HashMap<ContentDigest, Vec<u8>>) -> Self {
        let store = Store {
            client: self.client(),
            namespace: self.sources.store.namespace.clone(),
            brought,
            fetched: Default::default(),
        };
        Self {
            sources: Sources::new(store, self.sources.charts.helm.program.clone()),
        }
    }

    pub fn brought(&self, address: &ContentDigest) -> Option<&[u8]> {
        let store = &self.sources.store;
        let is_fetched = store.fetched.lock().iter().any(|it| it.address == *address);
        store
            .brought
            .get(address)
            .filter(|_| !is_fetched)
            .map(Vec::as_slice)
    }

    /// Sets the content of the Addon that is planned next.
    pub fn set_fetched(&self, contents: Vec<Content>) {
        *self.sources.store.fetched.lock() = contents;
    }

    /// Returns the layers of `valuesTemplate` and `valuesFrom`, with a stand-in for each Secret.
    ///
    /// `current` is the cluster as it is on the hub, and `applied` the Addon. A stand-in has only
    /// the keys that the applied source spells out, of the Secrets that it reads already.
    pub async fn public_layers(
        &self,
        addon: &str,
        template: &AddonTemplate,
        facts: &Facts,
        current: Option<&Facts>,
        applied: Option<&AddonTemplate>,
    ) -> Result<Vec<Value>, Problem> {
        if template.values_template.is_none() && template.values_from.is_empty() {
            return Ok(Vec::new());
        }
        let origin = layers::choose(template, &facts.labels)?.map(|it| it.origin);
        if matches!(origin, None | Some(Origin::Literal(_))) {
            return Ok(Vec::new());
        }
        let own = AddonTemplate {
            values_from: Vec::new(),
            ..template.clone()
        };
        let inputs = self.inputs(addon, &own, facts).await?;
        let mut all = Vec::from_iter(inputs.iter().flat_map(|it| it.layers_between(&[]).cloned()));
        let words = match applied.zip(current).filter(|_| template.reads_secrets()) {
            Some((applied, facts)) => self.words(addon, applied, facts).await.unwrap_or_default(),
            None => Vocabulary::default(),
        };
        for from in &template.values_from {
            let values = match (&from.pinned, current) {
                (Some(values), _) => values.clone(),
                (None, Some(_)) => (self
                    .sources
                    .store
                    .values(&facts.name, from, template.team.as_deref())
                    .await)
                    .map_err(|error| without_cause(error, from))?,
                // A plan may make a cluster up, and name it after any namespace.
                (None, None) => continue,
            };
            let reads_it = |it: &AddonTemplate| {
                it.values_from
                    .iter()
                    .any(|it| it.secret_ref == from.secret_ref)
            };
            if from.secret_ref.is_none() {
                all.push(values);
            } else if applied.is_some_and(reads_it) {
                all.push(stand_in(&values, &words));
            }
        }
        Ok(all)
    }

    /// Like [`Self::shared_values`], with errors that a planner may see.
    pub async fn shared_values_for_plan(
        &self,
        from: &ValuesFrom,
    ) -> Result<Option<Value>, Problem> {
        self.shared_values(from)
            .await
            .map_err(|error| without_cause(error, from))
    }

    async fn words(
        &self,
        addon: &str,
        applied: &AddonTemplate,
        facts: &Facts,
    ) -> Option<Vocabulary> {
        let public = AddonTemplate {
            values_from: Vec::new(),
            ..applied.clone()
        };
        let inputs = self.inputs(addon, &public, facts).await.ok()??;
        let mut words = Vocabulary::default();
        match inputs.choice.origin {
            Origin::Chart(chart) => {
                words = self
                    .chart(&inputs, chart, Lookups::FindNothing)
                    .await
                    .ok()?
                    .words;
            }
            Origin::Template(text) => words.add_source(text),
            Origin::Literal(_) | Origin::Agent(_) | Origin::Unresolved => {}
        }
        words.add_values(&inputs.values(&[]));
        Some(words)
    }
}

/// The cause could quote a Secret that no Addon reads.
fn without_cause(error: Problem, from: &ValuesFrom) -> Problem {
    match &from.secret_ref {
        Some(secret) if error.reason == Reason::ValuesUnavailable => Problem::clipped(
            error.reason,
            format!(
                "the values Secret {} is missing, may not be read, or has no map of values under its key",
                secret.name
            ),
        ),
        _ => error,
    }
}

/// Unlike a placeholder, a stand-in keeps nothing of a value but its type.
fn stand_in(value: &Value, words: &Vocabulary) -> Value {
    match value {
        Value::Null => Value::Null,
        Value::Bool(_) => true.into(),
        Value::Number(_) => 1.into(),
        Value::String(_) => HIDDEN.into(),
        Value::Array(_) => Value::Array(Vec::new()),
        Value::Object(map) => (map.iter().filter(|(name, _)| words.knows(name)))
            .map(|(name, field)| (name.clone(), stand_in(field, words)))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn different_secrets_have_the_same_stand_in() {
        let mut words = Vocabulary::default();
        words.add_source("{{ values.pin }} {{ values.on }} {{ values.text }} {{ values.users }} {{ values.all }}");
        let one = json!({"pin": 7, "on": true, "text": "a", "users": {"ann": "x"}, "all": [1]});
        let other =
            json!({"pin": 12, "on": false, "text": "longer", "users": {}, "all": [], "bob": 1});
        assert_eq!(stand_in(&one, &words), stand_in(&other, &words));
    }
}
