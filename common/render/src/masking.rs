//! Finds a patch of one cluster that hides what a revision changes. Such a cluster does not test
//! the revision.

use std::collections::{BTreeSet, HashMap};

use pennant_api::{
    Problem,
    addon::{AddonTemplate, Override},
    names,
    options::Patch,
};
use pennant_manifest::{
    diff,
    patch::Patches,
    path::{Path, Step},
    secret_fields::SecretFields,
};
use serde_json::{Map, Value};

use crate::{
    Context, Facts, Object, Renderer, SourceOutput,
    agent::{Agent, Lookups},
    layers, object, problem,
};

pub struct Canary<'a> {
    pub addon: &'a str,
    pub facts: &'a Facts,
    pub is_online: bool,
    /// These are the patches of the cluster's work.
    pub patches: &'a [Patch],
}

/// Returns whether the override selects the cluster by name, as those from `pennant resume --keep`
/// do.
fn is_own(change: &Override, cluster: &str) -> bool {
    let labels = change.cluster_selector.match_labels.as_ref();
    labels
        .and_then(|all| all.get(names::NAME_LABEL))
        .is_some_and(|name| name == cluster)
}

/// Returns the warning for a rollout that went on although a patch masked the change.
pub fn warning(cluster: &str, stage: &str, why: &str) -> String {
    format!("{cluster} proved nothing for the stage {stage}: {why}")
}

/// Returns whether the Addon has patches for this cluster alone.
pub fn has_own_override(addon_template: &AddonTemplate, cluster: &str) -> bool {
    addon_template
        .overrides
        .iter()
        .any(|it| is_own(it, cluster) && !it.patches.is_empty())
}

pub fn without_own_patches(addon_template: &AddonTemplate, cluster: &str) -> AddonTemplate {
    let mut addon_template = addon_template.clone();
    for change in addon_template
        .overrides
        .iter_mut()
        .filter(|it| is_own(it, cluster))
    {
        change.patches.clear();
    }
    addon_template
}

impl Canary<'_> {
    /// Like [`Self::masking_patch`], for renders that were made [`without_own_patches`].
    pub fn masking_patch_between(
        &self,
        before: &[Object],
        after: &[Object],
        addon_template: &AddonTemplate,
    ) -> Result<Option<String>, Problem> {
        let patches = self.own_patches(addon_template)?;
        Ok(find(
            before,
            after,
            &patches,
            layers::namespace(addon_template),
        ))
    }

    /// Names the first patch that overrides a field which differs between the revision with the
    /// digest `good` and `addon_template`.
    pub async fn masking_patch(
        &self,
        renderer: &Renderer,
        good: Option<&str>,
        addon_template: &AddonTemplate,
    ) -> Result<Option<String>, Problem> {
        let patches = self.own_patches(addon_template)?;
        if patches.is_empty() {
            return Ok(None);
        }
        let before = match good {
            Some(digest) => {
                self.render(renderer, &renderer.revision(self.addon, digest).await?)
                    .await?
            }
            None => Vec::new(),
        };
        let after = self.render(renderer, addon_template).await?;
        Ok(tokio::task::block_in_place(|| {
            find(&before, &after, &patches, layers::namespace(addon_template))
        }))
    }

    /// Returns the cluster's own patches in the order that they apply, each with the name of its
    /// field.
    fn own_patches<'p>(
        &'p self,
        addon_template: &'p AddonTemplate,
    ) -> Result<Vec<(String, &'p Patch)>, Problem> {
        let mut all = Vec::new();
        for (n, patches) in layers::choose(addon_template, &self.facts.labels)?
            .into_iter()
            .flat_map(|it| it.patches)
        {
            if addon_template
                .overrides
                .get(n)
                .is_some_and(|it| is_own(it, &self.facts.name))
            {
                let place =
                    |(m, patch)| (format!("overrides[{n}].patches[{m}] of the Addon"), patch);
                all.extend(patches.iter().enumerate().map(place));
            }
        }
        let place = |(m, patch)| (format!("patches[{m}] of its work"), patch);
        all.extend(self.patches.iter().enumerate().map(place));
        Ok(all)
    }

    /// Renders without the cluster's own patches. A chart is rendered as an install, which needs no
    /// earlier release.
    async fn render(
        &self,
        renderer: &Renderer,
        addon_template: &AddonTemplate,
    ) -> Result<Vec<Object>, Problem> {
        let addon_template = without_own_patches(addon_template, &self.facts.name);
        let Some(inputs) = renderer
            .inputs(self.addon, &addon_template, self.facts)
            .await?
        else {
            return Ok(Vec::new());
        };
        let agent = Agent::new(renderer.client(), &inputs, self.is_online);
        let rendered = match renderer.render(&inputs, &agent).await? {
            SourceOutput::Rendered(rendered) => rendered,
            SourceOutput::Chart(chart) => {
                let context = Context {
                    release: inputs.release(chart, 1),
                    capabilities: renderer
                        .capabilities(&inputs, &agent)
                        .await?
                        .ok_or_else(problem::no_apis)?,
                    crds: BTreeSet::new(),
                };
                let lookups = if self.is_online {
                    Lookups::Ask(&agent)
                } else {
                    Lookups::FindNothing
                };
                renderer
                    .chart(&inputs, chart, lookups)
                    .await?
                    .render(&context)
                    .await?
            }
        };
        Ok(rendered.objects)
    }
}

fn find(
    before: &[Object],
    after: &[Object],
    patches: &[(String, &Patch)],
    default_namespace: &str,
) -> Option<String> {
    let mut slots = object::slots(&[before, after]);
    let (after, before) = (slots.pop()?, HashMap::<_, _>::from_iter(slots.pop()?));
    let mut parsed: Vec<_> = (patches.iter())
        .filter_map(|(place, patch)| {
            Some((
                place,
                *patch,
                Patches::read(std::slice::from_ref(*patch)).ok()?,
            ))
        })
        .collect();
    for (slot, object) in after
        .into_iter()
        .filter(|(slot, object)| before.get(slot) != Some(object))
    {
        let (old, new) = (
            before.get(&slot).map(|it| it.value()).unwrap_or_default(),
            object.value(),
        );
        // A field's name can be secret too.
        let secrets = SecretFields::of(&old).and(&SecretFields::of(&new));
        let (old_shown, new_shown) = (secrets.comparable(&old), secrets.comparable(&new));
        let mut patched = new;
        let mut found: Option<(&String, &Patch, Path)> = None;
        for (place, patch, change) in &mut parsed {
            if change
                .apply(&mut patched, default_namespace)
                .unwrap_or(false)
            {
                let field = masked_field(
                    &old_shown,
                    &new_shown,
                    &secrets.comparable(&patched),
                    Path::default(),
                );
                // A later patch may undo an earlier one.
                if found.as_ref().map(|(.., first)| first) != field.as_ref() {
                    found = field.map(|field| (*place, *patch, field));
                }
            }
        }
        if let Some((place, patch, field)) = found {
            let notes: Vec<&str> = [&patch.by, &patch.reason]
                .into_iter()
                .flatten()
                .map(String::as_str)
                .collect();
            let notes = if notes.is_empty() {
                String::new()
            } else {
                format!(" ({})", notes.join(": "))
            };
            return Some(format!(
                "{place}{notes} overrides {field} of {}, which this revision changes",
                object.key()
            ));
        }
    }
    None
}

/// Returns a field where the change from `old` to `new` does not show in `patched`.
fn masked_field(old: &Value, new: &Value, patched: &Value, path: Path) -> Option<Path> {
    if old == new || new == patched {
        return None;
    }
    let is_container =
        |is: fn(&Value) -> bool| is(patched) && (is(new) || (new.is_null() && is(old)));
    if is_container(Value::is_object) {
        let names: BTreeSet<&String> = [old, new]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(Map::keys)
            .collect();
        return names.into_iter().find_map(|name| {
            masked_field(
                &old[name],
                &new[name],
                &patched[name],
                path.join(Step::Field(name.clone())),
            )
        });
    }
    if !is_container(Value::is_array) {
        return Some(path);
    }
    let [old, new, patched] =
        [old, new, patched].map(|list| list.as_array().map_or(&[][..], Vec::as_slice));
    let Some(key) =
        diff::identity(new, patched).filter(|key| old.iter().all(|item| !item[*key].is_null()))
    else {
        let is_lost = new
            .iter()
            .any(|item| !old.contains(item) && !patched.contains(item));
        let is_back = old
            .iter()
            .any(|item| !new.contains(item) && patched.contains(item));
        return (is_lost || is_back).then_some(path);
    };
    old.iter().chain(new).map(|item| &item[key]).find_map(|id| {
        let [old, new, patched] = [old, new, patched].map(|list| {
            list.iter()
                .find(|item| item[key] == *id)
                .unwrap_or(&Value::Null)
        });
        let step = Step::Item(Map::from_iter([(key.to_owned(), id.clone())]));
        masked_field(old, new, patched, path.join(step))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(container: &Value) -> Value {
        let mut container = container.clone();
        container["name"] = json!("app");
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [container]}})
    }

    /// Each argument is a part of the one container.
    fn masks(old: Option<Value>, new: Value, changes: &[Value]) -> Option<String> {
        let objects = |container: &Value| Object::new(pod(container)).unwrap();
        let patch = |change| Patch {
            patch: pod(change),
            by: Some("ops".into()),
            ..Patch::default()
        };
        let patches: Vec<Patch> = changes.iter().map(patch).collect();
        let patches: Vec<_> = patches
            .iter()
            .enumerate()
            .map(|(n, it)| (format!("#{n}"), it))
            .collect();
        find(
            &Vec::from_iter(old.iter().map(objects)),
            &[objects(&new)],
            &patches,
            "default",
        )
    }

    #[test]
    fn a_patch_masks_only_what_the_revision_changes() {
        let image = |tag: &str| json!({"image": tag});
        let debug = json!({"env": [{"name": "DEBUG", "value": "1"}]});
        assert_eq!(
            masks(
                Some(image("1")),
                image("2"),
                &[debug.clone(), image("fix"), debug.clone()]
            )
            .unwrap(),
            "#1 (ops) overrides spec.containers[app].image of Pod p, which this revision changes"
        );
        assert!(masks(None, image("2"), &[image("fix")]).is_some());
        assert_eq!(masks(None, image("2"), std::slice::from_ref(&debug)), None);
        assert_eq!(masks(Some(image("1")), image("2"), &[image("2")]), None);
        assert_eq!(
            masks(Some(image("1")), image("2"), &[image("fix"), image("2")]),
            None
        );
        assert_eq!(
            masks(
                Some(image("1")),
                json!({"image": "1", "tty": true}),
                &[image("fix")]
            ),
            None
        );
        assert!(masks(Some(debug.clone()), json!({}), &[debug]).is_some());
    }

    #[test]
    fn a_list_without_names_is_masked_by_what_it_loses_or_gets_back() {
        let args = |text: &str| json!({"args": Vec::from_iter(text.split(' '))});
        let is_masked =
            |old, new, patched| masks(Some(args(old)), args(new), &[args(patched)]).is_some();
        assert!(!is_masked("a b", "a c", "a c debug"));
        assert!(is_masked("a b", "a b c", "a b debug"));
        assert!(is_masked("a b", "a", "a b debug"));
    }
}
