//! Finds the manifest that `pennant edit` names.

use pennant_api::text;
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::request::PatchedManifest;

use crate::{
    bundle::Item,
    desired::{DesiredWork, Intent},
    reconcile::context::Context,
};

pub async fn find(
    ctx: &Context,
    desired: &DesiredWork,
    kind: &str,
    name: &str,
    namespace: Option<&str>,
) -> Result<PatchedManifest, String> {
    let bundle = match &desired.intent {
        Intent::Apply(bundle) => bundle,
        Intent::Stall(problem) => return Err(format!("the work has stalled: {}", problem.message)),
        _ => return Err("the work has no manifests".to_owned()),
    };
    let mapper = ctx.discovery.read(None).await.map_err(super::to_message)?;
    let key_of = |item: &Item| match mapper.find(&item.key, None) {
        Some(served) if !served.namespaced => ObjectRef {
            namespace: String::new(),
            ..item.key.clone()
        },
        _ => item.key.clone(),
    };
    let of_kind: Vec<&Item> = (bundle.items.iter())
        .filter(|item| !item.implied && mapper.matches_kind(&item.key, kind))
        .collect();
    let is_meant = |item: &&&Item| {
        item.key.name == name
            && namespace.is_none_or(|namespace| key_of(item).namespace == namespace)
    };
    let list = |items: &[&Item]| {
        let names: Vec<String> = items.iter().map(|item| key_of(item).to_string()).collect();
        text::clip(&names.join(", "), 600)
    };
    let mut meant: Vec<&Item> = of_kind.iter().filter(is_meant).copied().collect();
    // A patch applies to all manifests of one name, so hooks that share a name are not ambiguous.
    meant.sort_by_key(|item| (&item.key, item.hook.is_some()));
    meant.dedup_by_key(|item| item.key.clone());
    match meant[..] {
        [] if of_kind.is_empty() => Err(format!("the work has no object of the kind {kind}")),
        [] => Err(format!(
            "the work has no {kind}/{name}; it has {}",
            list(&of_kind)
        )),
        [item] if item.secrets.is_whole() => Err(format!(
            "{} holds secret values, which never go into a patch; change its source",
            key_of(item)
        )),
        [item] => Ok(PatchedManifest {
            object: key_of(item),
            manifest: item
                .secrets
                .masked(&item.source().map_err(|problem| problem.message)?),
        }),
        ref several => Err(format!(
            "that could be {}; add --namespace, or the group as in KIND.GROUP",
            list(several)
        )),
    }
}
