//! Holds the result of a render, with its secret fields marked.

use pennant_api::{Problem, Reason, version::ChartVersion, work::Workload};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Inputs, Object,
    layers::Origin,
    placeholder::Vocabulary,
    redact::{self, ControlRenders},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Rendered {
    pub objects: Vec<Object>,
    pub chart: Option<ChartVersion>,
    /// Another render with the same inputs gives other objects.
    pub is_random: bool,
    /// Secret values have reached the objects.
    pub is_secret: bool,
    pub looked_up: bool,
    pub warnings: Vec<String>,
}

impl Rendered {
    /// Marks the secret fields of a render that has succeeded.
    pub(crate) fn new(
        inputs: &Inputs<'_>,
        objects: &[Object],
        controls: &ControlRenders<'_>,
        words: &Vocabulary,
    ) -> Result<Self, Problem> {
        let is_empty_list = matches!(inputs.choice.origin, Origin::Literal(Workload { manifests: Some(list), content_refs: None }) if list.is_empty());
        if objects.is_empty() && !is_empty_list && !inputs.addon_template.allow_empty {
            return Err(Problem::clipped(
                Reason::EmptyRender,
                "it renders no objects; to remove them all, set allowEmpty or write `manifests: []`",
            ));
        }
        Ok(Self {
            objects: tokio::task::block_in_place(|| redact::mark_all(objects, controls, words))?,
            is_random: controls
                .repeated
                .is_some_and(|repeated| repeated != objects),
            is_secret: controls
                .with_placeholders
                .is_some_and(|with_placeholders| with_placeholders != objects),
            ..Self::default()
        })
    }

    /// Returns whether the render must not be shared with another cluster.
    pub fn is_private(&self) -> bool {
        self.is_random || self.is_secret || self.looked_up
    }

    /// Returns the objects with their secret and generated values hidden.
    pub fn shown(&self) -> Vec<Value> {
        self.objects.iter().map(redact::shown).collect()
    }
}

/// Returns the error to show for a render with secrets that failed. Its own error may quote the
/// secrets, and the error of a run with placeholders cannot.
pub(crate) fn error_without_secrets<T>(
    error: &Problem,
    with_placeholders: Result<T, Problem>,
) -> Problem {
    with_placeholders.err().unwrap_or_else(|| {
        Problem::clipped(
            error.reason.clone(),
            "it fails with the values from Secrets or lookups; the cause is withheld, since it may quote them",
        )
    })
}
