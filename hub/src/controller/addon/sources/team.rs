//! Confines the template of a team's Addon, before anything that it names is read.
//!
//! The selector is confined in `ValidatedSpec`, and each cluster's own values where they are read.

use std::sync::Arc;

use pennant_api::{
    Problem, Reason,
    addon::{AddonTemplate, ValuesKind},
    options::Executor,
    team::{self, TeamSpec},
};
use pennant_runtime::{
    client::{Meta, Request},
    content::ContentDigest,
    paths::escape,
};

use crate::{cache::Cache, controller::addon::context::AddonContext, model::Addon};

/// Returns the template with its team's executor. One without a team stays as it is.
pub async fn confine(
    ctx: &AddonContext,
    template: &AddonTemplate,
    team_of: impl Fn(&str) -> Option<Arc<TeamSpec>>,
    addon_of: impl Fn(&str) -> Option<Arc<Addon>>,
) -> Result<AddonTemplate, Problem> {
    let mut confined = template.clone();
    let Some(name) = &template.team else {
        return Ok(confined);
    };
    let team = team_of(name).ok_or_else(|| Addon::no_such_team(name))?;
    check_spec(&ctx.cache, template, name, addon_of)?;
    for (kind, object) in named_objects(template) {
        let (namespace, plural) = (&ctx.namespace, kind.plural());
        let path = format!(
            "/api/v1/namespaces/{namespace}/{plural}/{}",
            escape(&object)
        );
        let found: Option<Meta> = ctx.client.find(Request::get(path).metadata()).await?;
        // A missing object gets the same words, so that a team cannot probe for names.
        if !found.is_some_and(|it| team::is_given(&it.metadata, name)) {
            return Err(not_given(
                &format!("{} {namespace}/{object}", kind.name()),
                name,
            ));
        }
    }
    confined.work.executor = Some(team.executor.clone());
    Ok(confined)
}

/// A Team's name and executor.
pub type Identity = (String, Executor);

pub fn of(cache: &Cache, addon: &Addon) -> Option<Identity> {
    let name = addon.team()?;
    Some((name.to_owned(), cache.team(name)?.executor.clone()))
}

/// Gives a revision the Team's present executor. A member could otherwise keep an earlier one in
/// force, by holding the rollout or by failing it.
pub fn impose(revision: &mut Arc<AddonTemplate>, team: Option<&Identity>) {
    if let Some((name, executor)) = team
        && (revision.team.as_ref(), revision.work.executor.as_ref()) != (Some(name), Some(executor))
    {
        let own = Arc::make_mut(revision);
        (own.team, own.work.executor) = (Some(name.clone()), Some(executor.clone()));
    }
}

fn not_given(what: &str, team: &str) -> Problem {
    let message = format!(
        "there is no {what} with the label {}=true",
        team::label(team)
    );
    Problem::clipped(Reason::OutsideTeam, message)
}

fn check_spec(
    cache: &Cache,
    template: &AddonTemplate,
    team: &str,
    addon_of: impl Fn(&str) -> Option<Arc<Addon>>,
) -> Result<(), Problem> {
    if template.sources().any(|(_, it)| it.agent.is_some()) {
        return Err(Problem::new(
            Reason::OutsideTeam,
            "a team's Addon cannot upgrade agents",
        ));
    }
    // A dependent holds up the removal and the drain of what it depends on.
    let is_open = |addon: Arc<Addon>| {
        (addon.team() == Some(team) && !cache.has_work_outside(&addon.name, team))
            || addon.given_to.iter().any(|it| it == team)
    };
    match (template.depends_on.iter()).find(|it| !addon_of(&it.name).is_some_and(is_open)) {
        Some(other) => Err(not_given(
            &format!("Addon {} in the team, or", other.name),
            team,
        )),
        None => Ok(()),
    }
}

/// Returns every object of the hub's namespace that the template has the hub read.
fn named_objects(template: &AddonTemplate) -> Vec<(ValuesKind, String)> {
    let of_sources = template.sources().flat_map(|(_, source)| {
        let manifests = source
            .workload
            .content_refs
            .iter()
            .flatten()
            .map(|it| &it.digest);
        let chart = source
            .helm
            .iter()
            .filter(|it| it.repo.is_none())
            .map(|it| &it.chart);
        let digests = manifests
            .chain(chart)
            .filter_map(|it| it.parse::<ContentDigest>().ok());
        (digests.map(|it| it.secret_name(0))).chain(source.secrets().map(|it| it.name.clone()))
    });
    let values = template.values_from.iter().filter_map(|it| it.reference());
    let shared = values
        .filter(|(_, it)| it.shared)
        .map(|(kind, it)| (kind, it.name.clone()));
    (of_sources
        .map(|name| (ValuesKind::Secret, name))
        .chain(shared))
    .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_name_that_the_hub_would_read_is_checked() {
        let (secret, digest) = (
            |name| json!({"name": name}),
            |n: &str| format!("sha256:{}", n.repeat(64)),
        );
        let sources = [
            json!({"git": {"url": "u", "secretRef": secret("git"), "caSecretRef": secret("ca")}}),
            json!({"oci": {"url": "u", "verify": {"secretRef": secret("key")}}}),
            json!({"helm": {"repo": "u", "chart": "c", "secretRef": secret("login")}}),
            json!({"helm": {"chart": digest("a")}}),
            json!({"contentRefs": [{"digest": digest("b")}]}),
        ];
        let overrides = sources.map(|source| json!({"clusterSelector": {}, "source": source}));
        let values = json!([{"configMapRef": {"name": "shared", "shared": true}}, {"secretRef": secret("own")}]);
        let template =
            serde_json::from_value(json!({"overrides": overrides, "valuesFrom": values}));
        let names = named_objects(&template.unwrap())
            .into_iter()
            .map(|(_, name)| name.chars().take(18).collect());
        assert_eq!(
            Vec::<String>::from_iter(names),
            [
                "git",
                "ca",
                "key",
                "login",
                "pennant-content-aa",
                "pennant-content-bb",
                "shared"
            ]
        );
    }
}
