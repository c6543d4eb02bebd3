//! Records the last change to an Addon's spec, for `pennant rollout undo`. Pure.

use pennant_api::addon::{Settings, Undo};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpecChanges {
    settings: Settings,
    /// The digest of the spec's template, which may be invalid and so not be a revision.
    #[serde(rename = "recipe")]
    template_digest: String,
    /// `None` if the last change left no settings to restore.
    pub undo: Option<Undo>,
}

impl SpecChanges {
    pub fn new(settings: Settings, template_digest: String) -> Self {
        Self {
            settings,
            template_digest,
            undo: None,
        }
    }

    pub fn undo_restores_selector(&self) -> bool {
        (self.undo.as_ref())
            .is_some_and(|it| it.settings.cluster_selector != self.settings.cluster_selector)
    }

    /// `is_held` says that removals were held under the previous spec.
    pub fn record_change(&mut self, settings: Settings, template_digest: String, is_held: bool) {
        let revision = template_digest != self.template_digest;
        if !revision && settings == self.settings {
            return;
        }
        let mut before = self.settings.clone();
        if revision {
            // Undoing a bad revision must not remove the stages that were added with it.
            before = Settings {
                cluster_selector: before.cluster_selector,
                ..settings.clone()
            };
        }
        let earlier = self.undo.take().map(|undo| undo.settings);
        // After a second mistyped selector, undo restores the one from before the first.
        if let Some(earlier) = earlier
            .as_ref()
            .filter(|_| is_held && before.cluster_selector != settings.cluster_selector)
        {
            before
                .cluster_selector
                .clone_from(&earlier.cluster_selector);
        }
        let is_taken_back = earlier.as_ref() == Some(&settings);
        let undo = (before != settings && !is_taken_back).then_some(Undo {
            settings: before,
            revision,
        });
        *self = Self {
            settings,
            template_digest,
            undo,
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each spec is a label to select, a number for `maxFailures` and a template.
    fn undo_after(specs: &[(&str, u32, &str)]) -> Option<(String, bool)> {
        let settings = |env, failures| {
            let all = json!({"clusterSelector": {"matchLabels": {"env": env}}, "rollout": {"maxFailures": failures}});
            serde_json::from_value(all).unwrap()
        };
        let (mut changes, mut is_held) = (SpecChanges::new(settings("prod", 0), "a".into()), false);
        for &(env, failures, template_digest) in specs {
            changes.record_change(settings(env, failures), template_digest.into(), is_held);
            is_held = env != "prod";
        }
        let undo = changes.undo?;
        let all = json!(undo.settings);
        let env = all["clusterSelector"]["matchLabels"]["env"]
            .as_str()
            .unwrap();
        Some((
            format!("{env} {}", all["rollout"]["maxFailures"]),
            undo.revision,
        ))
    }

    #[test]
    fn undo_is_for_the_last_change_and_never_for_its_own() {
        let back = |text: &str, revision| Some((text.to_owned(), revision));
        assert_eq!(undo_after(&[("prod", 0, "b")]), None);
        assert_eq!(
            undo_after(&[("prod", 0, "b"), ("prdo", 0, "b")]),
            back("prod 0", false)
        );
        assert_eq!(
            undo_after(&[("prdo", 0, "a"), ("prdo", 0, "a")]),
            back("prod 0", false)
        );
        assert_eq!(
            undo_after(&[("prdo", 0, "a"), ("porod", 0, "a")]),
            back("prod 0", false)
        );
        assert_eq!(undo_after(&[("prdo", 0, "a"), ("prod", 0, "a")]), None);
        assert_eq!(undo_after(&[("prod", 1, "a")]), back("prod 0", false));
        assert_eq!(undo_after(&[("prod", 1, "b")]), None);
        assert_eq!(undo_after(&[("prdo", 1, "b")]), back("prod 1", true));
    }
}
