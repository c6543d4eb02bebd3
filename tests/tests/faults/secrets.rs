//! Faults that delete one of Pennant's own Secrets.
//!
//! The test spares the Secrets that only a backup or a new token brings back: the CA, an agent's
//! identity, pinned content, and the copies of edits.

use pennant_lab::{ControlPlane, Fleet, Member};
use rand::seq::IndexedRandom;

use crate::{objects::names, run::Run};

pub const SECRETS: &str = "/api/v1/namespaces/pennant-system/secrets";

pub fn lose_on_hub(fleet: &Fleet, run: &mut Run) -> bool {
    let kinds = [
        ("hub's digest key lost", "pennant-digest-key", ""),
        ("rollout history lost", "pennant-rollout-", ""),
        ("stored render lost", "pennant-render-", ""),
        (
            "stored content lost",
            "pennant-content-",
            "pennant.dev/content=rendered",
        ),
    ];
    let (kind, prefix, selector) = kinds.choose(&mut run.rng).unwrap();
    lose(&fleet.hub_api, kind, prefix, selector, run)
}

pub fn lose_on_cluster(member: &Member, run: &mut Run) -> bool {
    let kinds = [
        ("agent's digest key lost", "pennant-digest-key", 1),
        ("agent's stored bundle lost", "pennant-work-", 5),
    ];
    let (kind, prefix, _) = kinds.choose_weighted(&mut run.rng, |it| it.2).unwrap();
    lose(&member.api, kind, prefix, "", run)
}

fn lose(
    api: &ControlPlane,
    kind: &'static str,
    prefix: &str,
    selector: &str,
    run: &mut Run,
) -> bool {
    let mut all = api
        .items(&format!("{SECRETS}?labelSelector={selector}"))
        .unwrap();
    all.retain(|it| it["metadata"]["name"].as_str().unwrap().starts_with(prefix));
    // Choose among the newest Secrets. Older ones are mostly of past revisions, and unused.
    all.sort_by_key(|it| it["metadata"]["creationTimestamp"].to_string());
    let newest = Vec::from_iter(names(&all[all.len().saturating_sub(9)..]));
    let lost = newest.choose(&mut run.rng);
    let lost = lost.filter(|name| api.delete(&format!("{SECRETS}/{name}")).is_ok());
    lost.inspect(|name| run.fault(kind, format_args!("{name} on {}", api.name())))
        .is_some()
}
