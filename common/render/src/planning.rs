//! What a plan needs of the renderer.
//!
//! Whoever asks for a plan writes its templates, so hiding fields afterwards is not enough: even
//! whether a render fails can spell a secret out. A plan's renders get stand-ins instead.

use std::collections::HashMap;

use pennant_api::{Problem, Reason, addon::AddonTemplate};
use pennant_manifest::secret_fields::HIDDEN;
use pennant_runtime::content::ContentDigest;
use serde_json::{Map, Value};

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
        };
        Self {
            sources: Sources::new(store, self.sources.charts.helm.program.clone()),
        }
    }

    pub fn brought(&self, address: &ContentDigest) -> Option<&[u8]> {
        self.sources.store.brought.get(address).map(Vec::as_slice)
    }

    /// Returns one layer of values that stands in for the `valuesFrom` of `template`.
    ///
    /// `applied` is the Addon and the cluster as they are on the hub. A stand-in has only the keys
    /// that the applied source spells out, of the Secrets that it reads already.
    pub async fn stand_ins(
        &self,
        addon: &str,
        template: &AddonTemplate,
        facts: &Facts,
        applied: Option<(&AddonTemplate, &Facts)>,
    ) -> Result<Map<String, Value>, Problem> {
        let mut all = Map::new();
        let origin = layers::choose(template, &facts.labels)?.map(|it| it.origin);
        if template.values_from.is_empty() || matches!(origin, None | Some(Origin::Literal(_))) {
            return Ok(all);
        }
        let words = match applied {
            Some((applied, facts)) => self.words(addon, applied, facts).await.unwrap_or_default(),
            None => Vocabulary::default(),
        };
        for from in &template.values_from {
            let values = self
                .sources
                .store
                .secret_values(&facts.name, &from.secret_ref)
                .await;
            // The cause could quote a Secret that no Addon reads.
            let values = values.map_err(|error| match error.reason {
                Reason::ValuesUnavailable => Problem::clipped(
                    error.reason,
                    format!("the values Secret {} is missing, may not be read, or has no map of values under its key", from.secret_ref.name),
                ),
                _ => error,
            })?;
            if applied.is_some_and(|(it, _)| it.values_from.contains(from))
                && let Value::Object(layer) = stand_in(&values, &words)
            {
                layers::overlay(&mut all, &layer);
            }
        }
        Ok(all)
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
            Origin::Literal(_) => {}
        }
        words.add_values(&inputs.values(&[]));
        Some(words)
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
