//! Decides whether an object may be deleted.
//!
//! A delete needs a [`DeletePermit`], which only this module can make. The rules here protect data
//! and other works' objects. The registry checks pauses and claims when it grants the [`Permit`].

use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::{Reason, applied::Prune, names};
use pennant_manifest::{manifest, object_ref::ObjectRef};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{ObjectReconciler, decide::Update};
use crate::{
    bundle::hook::Hook,
    cluster::ApiResult,
    discovery::{RestMapper, ServedResource},
    labels,
    live_object::{LiveObject, Summary},
    reconcile::error::{Failure, Result},
    registry::{Denial, Permit, Purpose},
};

/// How often a failed check is retried before the object is released instead of deleted.
const MAX_CHECK_ATTEMPTS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Cascade {
    Background,
    /// The object stays until its pods are gone.
    Foreground,
}

#[derive(Clone, Copy)]
enum DeleteCause {
    /// The object has left its work.
    Prune(Cascade),
    /// The server refuses to change the object in place.
    Recreate,
    /// A hook's object is in the way of the next run, or its delete policy asks for deletion.
    Hook,
    /// The object is a record of a Helm release that is being adopted, and has been copied.
    HelmRecord,
}

/// Permission to delete one version of one object.
pub struct DeletePermit<'a> {
    permit: Permit<'a>,
    cause: DeleteCause,
    path: String,
    preconditions: Value,
}

impl DeletePermit<'_> {
    /// Returns the write permit, and the one DELETE request that it allows.
    #[expect(clippy::disallowed_methods, reason = "this is the one place")]
    pub fn request(&self) -> (&Permit<'_>, Request) {
        let mut options = match self.cause {
            DeleteCause::Prune(cascade) => json!({"propagationPolicy": cascade}),
            DeleteCause::Recreate | DeleteCause::Hook => {
                json!({"propagationPolicy": Cascade::Background})
            }
            DeleteCause::HelmRecord => json!({}),
        };
        options["preconditions"] = self.preconditions.clone();
        (&self.permit, Request::delete(self.path.clone(), &options))
    }
}

/// The guard's decision. If the object stays, the caller gets a permit to write to it instead.
pub enum Clearance<'a, Why = ()> {
    Delete(DeletePermit<'a>),
    Keep(Permit<'a>, Why),
}

#[derive(Debug, PartialEq)]
pub enum RecreateRefusal {
    /// Deleting the object would lose data, take it from another work, or rerun a Job.
    Unsafe,
    /// The manifest lacks the annotation that allows recreation.
    NotAllowed,
}

/// What keeps an object that has left its work from being deleted, or has to be checked first.
#[derive(Debug, PartialEq)]
enum Protection {
    None,
    Keep(&'static str),
    CheckVolumeClaim,
    CheckNamespaceContents,
    CheckCustomResources,
}

/// The first rule that matches wins. `orphaned` says that `deleteOption` names the object.
fn protection(
    key: &ObjectRef,
    prune: Option<Prune>,
    orphaned: bool,
    live: &LiveObject,
) -> Protection {
    let has = |annotation| live.annotation(annotation).is_some();
    Protection::Keep(match prune {
        _ if orphaned => "deleteOption says to leave it",
        Some(Prune::Never) if has(names::CRDS) => "a chart's CRDs are never deleted",
        Some(Prune::Never) if has(names::HELM_HOOK) => {
            "a hook made it, and the release may still need it"
        }
        Some(Prune::Never) if has(names::GENERATED) => {
            "its generated values may be the key to data that stays"
        }
        Some(Prune::Never | Prune::ReadOnly) => "its manifest says never to prune it",
        Some(Prune::Always) if key.is_volume() => return Protection::CheckVolumeClaim,
        None if key.is_claim() || key.is_volume() => "it may hold data",
        None if key.is_namespace() && !has(labels::CREATED) => "Pennant did not create it",
        None if key.is_namespace() => return Protection::CheckNamespaceContents,
        None if key.is_crd() && has(labels::ADOPTED) => "Pennant did not create it",
        None if key.is_crd() => return Protection::CheckCustomResources,
        Some(Prune::Always) | None => return Protection::None,
    })
}

/// Retries a failed check, and finally keeps the object. Nothing is deleted unchecked.
fn after_failed_check(cause: &str, attempts: u32) -> Result<String, Failure> {
    if attempts >= MAX_CHECK_ATTEMPTS {
        return Ok(format!("what it holds cannot be checked: {cause}"));
    }
    let message = format!("checking what it holds: {cause}");
    Err(Failure::transient(Reason::Pruning, message))
}

/// `current` says that this manifest was applied before, and `allowed` that it permits recreation.
fn may_recreate(
    key: &ObjectRef,
    is_shared: bool,
    current: bool,
    allowed: bool,
) -> Result<(), RecreateRefusal> {
    if key.holds_data() || is_shared || (key.is_job() && current) {
        return Err(RecreateRefusal::Unsafe);
    }
    allowed.then_some(()).ok_or(RecreateRefusal::NotAllowed)
}

fn may_delete_hook(key: &ObjectRef, is_shared: bool, summary: &Summary, now: Timestamp) -> bool {
    !key.holds_data() && !is_shared && !summary.deleting && summary.pause_in_force(now).is_none()
}

impl<'p> ObjectReconciler<'_, 'p> {
    /// Decides whether to delete or release an object that no work wants any more.
    pub async fn guard_prune(
        &self,
        live: &LiveObject,
        over: &Summary,
        orphaned: bool,
        cascade: Cascade,
    ) -> Result<Clearance<'p, String>> {
        let checked = match protection(self.key, self.entry.prune, orphaned, live) {
            Protection::None => Ok(None),
            Protection::Keep(why) => Ok(Some(why.to_owned())),
            Protection::CheckVolumeClaim => Ok(check_volume_claim(self, live).await?),
            Protection::CheckNamespaceContents => check_namespace(self).await,
            Protection::CheckCustomResources => check_crd(self, &live.value).await,
        };
        let attempts = self.cache.retry.as_ref().map_or(0, |it| it.attempts);
        let why = checked.or_else(|cause| after_failed_check(&cause, attempts).map(Some))?;
        let permit = self.permit(Purpose::Prune)?;
        Ok(match why {
            Some(why) => Clearance::Keep(permit, why),
            None => Clearance::Delete(self.grant(permit, DeleteCause::Prune(cascade), over)),
        })
    }

    pub fn guard_recreate(
        &self,
        permit: Permit<'p>,
        update: &Update<'_>,
        over: &Summary,
    ) -> Result<DeletePermit<'p>, RecreateRefusal> {
        let allowed = update.mapped.item.recreate;
        may_recreate(self.key, self.is_shared(), update.current, allowed)?;
        Ok(self.grant(permit, DeleteCause::Recreate, over))
    }

    /// Decides whether to delete or overwrite an object that is in the way of a hook's next run.
    pub fn guard_hook_replacement(
        &self,
        hook: &Hook,
        live: &LiveObject,
        over: &Summary,
    ) -> Result<Clearance<'p>> {
        let permit = self.permit(Purpose::Write)?;
        if !may_delete_hook(self.key, self.is_shared(), over, Timestamp::now()) {
            return Ok(Clearance::Keep(permit, ()));
        }
        if !hook.replaces && live.works().next().is_none() {
            let message = "someone else's object has its name, and its delete policy lacks before-hook-creation";
            return Err(Failure::permanent(Reason::HookFailed, message).into());
        }
        let permit = self.grant(permit, DeleteCause::Hook, over);
        Ok(Clearance::Delete(permit))
    }

    /// Permits deleting the object of a hook that has ended. Returns `None` if it has to stay.
    pub fn guard_hook_cleanup(&self, over: &Summary) -> Result<Option<DeletePermit<'p>>, Denial> {
        if !may_delete_hook(self.key, self.is_shared(), over, Timestamp::now()) {
            return Ok(None);
        }
        let permit = self.permit(Purpose::Write)?;
        Ok(Some(self.grant(permit, DeleteCause::Hook, over)))
    }

    fn is_shared(&self) -> bool {
        (self.run).registry(|works| works.is_shared(self.run.work, self.key))
    }

    fn grant(&self, permit: Permit<'p>, cause: DeleteCause, over: &Summary) -> DeletePermit<'p> {
        DeletePermit {
            permit,
            cause,
            path: self.path(),
            preconditions: json!({"uid": over.uid, "resourceVersion": over.version.to_string()}),
        }
    }
}

/// Permits deleting the copied version of a Helm release's Secret. Store the copy first.
pub fn guard_helm_record<'p>(
    permit: Permit<'p>,
    namespace: &str,
    copied: &ObjectMeta,
) -> DeletePermit<'p> {
    DeletePermit {
        permit,
        cause: DeleteCause::HelmRecord,
        path: paths::secret_path(namespace, copied.name.as_deref().unwrap_or_default()),
        preconditions: json!({"resourceVersion": copied.resource_version}),
    }
}

/// Keeps a PersistentVolume whose claim exists, since Kubernetes would block its deletion.
async fn check_volume_claim(
    object: &ObjectReconciler<'_, '_>,
    live: &LiveObject,
) -> Result<Option<String>> {
    let claim = &live.value["spec"]["claimRef"];
    let name = claim["namespace"].as_str().zip(claim["name"].as_str());
    let Some((namespace, name)) = name else {
        return Ok(None);
    };
    let path = format!(
        "/api/v1/namespaces/{}/persistentvolumeclaims/{}",
        paths::escape(namespace),
        paths::escape(name)
    );
    let read = Request::get(path).metadata();
    let found = object.run.client().find::<Meta>(read).await;
    let stays = (found.map_err(|error| object.failure(&error))?)
        .is_some_and(|found| found.metadata.deletion_timestamp.is_none());
    Ok(stays.then(|| format!("the claim {namespace}/{name} still uses it")))
}

/// Returns why the namespace has to stay, if it has to. An error means that the check failed.
async fn check_namespace(object: &ObjectReconciler<'_, '_>) -> Result<Option<String>, String> {
    let (ctx, name) = (object.run.ctx, &object.key.name);

    let mapper = ctx.discovery.read(Some(Instant::now())).await;
    let mapper = mapper.map_err(|error| error.to_string())?;
    let inside = |key: &ObjectRef| key.namespace == *name && mapper.may_be_namespaced(key);
    if let Some(reason) = in_use(object, inside) {
        return Ok(Some(reason));
    }
    for served in mapper
        .preferred()
        .filter(|served| served.namespaced && served.stored && !is_ephemeral(served))
    {
        let counts = |object: Meta| {
            Some(object.metadata)
                .filter(|metadata| keeps_namespace_alive(&mapper, served, metadata))
        };
        let list = Request::get(served.collection(name)).metadata_list();
        match ctx.client.scan(list, 100, counts).await {
            Ok(Some(found)) => {
                let name = found.name.unwrap_or_default();
                return Ok(Some(format!("it holds {} {name}", served.kind)));
            }
            Err(error) if !error.is_not_found() => return Err(error.to_string()),
            _ => {}
        }
    }
    match mapper.down.first() {
        Some(group) => Err(format!("the API {group} is not answering")),
        // A work may have arrived while the namespace was being listed.
        None => Ok(in_use(object, inside)),
    }
}

fn in_use(object: &ObjectReconciler<'_, '_>, picks: impl Fn(&ObjectRef) -> bool) -> Option<String> {
    let work = object
        .run
        .registry(|works| works.work_using(object.run.work, picks))?;
    Some(format!("the work {work} still uses it"))
}

/// Whether the kind only describes other objects, or the processes that ran in the namespace.
fn is_ephemeral(served: &ServedResource) -> bool {
    let kind = (served.group.as_str(), served.kind.as_str());
    matches!(
        kind,
        ("" | "events.k8s.io", "Event") | ("coordination.k8s.io", "Lease")
    )
}

/// Whether an object is there in its own right. One that has an owner in the namespace counts
/// through that owner, if the owner is still there.
fn keeps_namespace_alive(
    mapper: &RestMapper,
    served: &ServedResource,
    metadata: &ObjectMeta,
) -> bool {
    let kind = served.kind.as_str();
    let name = metadata.name.as_deref().unwrap_or_default();
    let core = served.group.is_empty();
    let labels = metadata.labels.as_ref();
    let managed_by = labels.and_then(|it| it.get("endpoints.kubernetes.io/managed-by"));
    let automatic = matches!(
        (kind, name),
        ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt")
    ) || (kind == "Endpoints" && managed_by.is_some());
    let owners = metadata.owner_references.as_deref().unwrap_or_default();
    let owned_here = !owners.is_empty()
        && owners.iter().all(|owner| {
            let (group, _) = manifest::group_and_version(&owner.api_version);
            let key = ObjectRef {
                group: group.to_owned(),
                kind: owner.kind.clone(),
                namespace: String::new(),
                name: String::new(),
            };
            mapper.may_be_namespaced(&key)
        });
    let claim = core && kind == "PersistentVolumeClaim";
    let is_grant = served.group == "rbac.authorization.k8s.io"
        && labels.is_some_and(|it| it.contains_key(crate::labels::SESSION));
    metadata.deletion_timestamp.is_none()
        && (claim || !((core && automatic) || owned_here || is_grant))
}

/// Returns why the CRD has to stay, if it has to. An error means that the check failed.
async fn check_crd(
    object: &ObjectReconciler<'_, '_>,
    crd: &Value,
) -> Result<Option<String>, String> {
    let ctx = object.run.ctx;
    let Some(served) = ServedResource::defined_by(crd).next() else {
        let why = "it serves no version, so its objects cannot be checked";
        return Ok(Some(why.to_owned()));
    };

    let staying = |object: Meta| {
        Some(object.metadata).filter(|metadata| metadata.deletion_timestamp.is_none())
    };
    let list = Request::get(served.collection("")).metadata_list();
    let found: ApiResult<_> = ctx.client.scan(list, 100, staying).await;
    let name = |found: ObjectMeta| {
        let name = found.name.unwrap_or_default();
        format!("the {} {name} would go with it", served.kind)
    };
    match in_use(object, |key| key.is(&served.group, &served.kind)) {
        Some(reason) => Ok(Some(reason)),
        None => found
            .map(|found| found.map(name))
            .map_err(|error| error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_fixtures::{NOW, deleting, key, live, paused, served, summary};

    const CRD: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
    const PLAIN: (&str, &str) = ("", "ConfigMap");
    const NAMESPACE: (&str, &str) = ("", "Namespace");
    const CLAIM: (&str, &str) = ("", "PersistentVolumeClaim");
    const VOLUME: (&str, &str) = ("", "PersistentVolume");
    const JOB: (&str, &str) = ("batch", "Job");

    fn of_kind((group, kind): (&str, &str)) -> ObjectRef {
        key(group, kind, "", "a")
    }

    #[test]
    fn what_holds_data_or_is_marked_to_stay_is_protected() {
        let (always, never) = (Some(Prune::Always), Some(Prune::Never));
        for (kind, prune, orphaned, annotation, wanted) in [
            (PLAIN, None, false, "", "None"),
            (PLAIN, always, true, "", "deleteOption"),
            (CRD, never, true, names::CRDS, "deleteOption"),
            (CRD, never, false, names::CRDS, "a chart's CRDs"),
            (PLAIN, never, false, names::HELM_HOOK, "a hook made it"),
            (PLAIN, never, false, names::GENERATED, "generated values"),
            (PLAIN, never, false, "", "never to prune"),
            (PLAIN, Some(Prune::ReadOnly), false, "", "never to prune"),
            (PLAIN, None, false, names::GENERATED, "None"),
            (CLAIM, None, false, "", "may hold data"),
            (VOLUME, None, false, "", "may hold data"),
            (CLAIM, always, false, "", "None"),
            (VOLUME, always, false, "", "CheckVolumeClaim"),
            (NAMESPACE, None, false, "", "did not create"),
            (NAMESPACE, None, false, labels::CREATED, "CheckNamespace"),
            (NAMESPACE, always, false, "", "None"),
            (CRD, None, false, labels::ADOPTED, "did not create"),
            (CRD, None, false, "", "CheckCustomResources"),
            (CRD, always, false, labels::ADOPTED, "None"),
        ] {
            let live = live(json!({"annotations": {annotation: "x"}}), &[]);
            let found = format!("{:?}", protection(&of_kind(kind), prune, orphaned, &live));
            assert!(found.contains(wanted), "{kind:?} {prune:?}: {found}");
        }
    }

    #[test]
    fn a_check_that_keeps_failing_ends_in_a_release() {
        assert!(
            after_failed_check("down", MAX_CHECK_ATTEMPTS - 1)
                .unwrap_err()
                .transient
        );
        assert_eq!(
            after_failed_check("down", MAX_CHECK_ATTEMPTS).unwrap(),
            "what it holds cannot be checked: down"
        );
    }

    #[test]
    fn recreation_needs_permission_and_must_lose_nothing() {
        use RecreateRefusal::*;
        for (kind, is_shared, current, allowed, wanted) in [
            (PLAIN, false, true, true, Ok(())),
            (PLAIN, false, false, false, Err(NotAllowed)),
            (PLAIN, true, false, false, Err(Unsafe)),
            (CLAIM, false, false, true, Err(Unsafe)),
            (JOB, false, true, true, Err(Unsafe)),
            (JOB, false, false, true, Ok(())),
        ] {
            assert_eq!(
                may_recreate(&of_kind(kind), is_shared, current, allowed),
                wanted,
                "{kind:?}"
            );
        }
    }

    #[test]
    fn a_hook_is_not_deleted_if_it_holds_data_or_is_shared_paused_or_going() {
        for (kind, is_shared, summary, wanted) in [
            (JOB, false, summary(), true),
            (CLAIM, false, summary(), false),
            (JOB, true, summary(), false),
            (JOB, false, paused(), false),
            (JOB, false, deleting(summary()), false),
        ] {
            assert_eq!(
                may_delete_hook(&of_kind(kind), is_shared, &summary, NOW),
                wanted,
                "{kind:?} {summary:?}"
            );
        }
    }

    #[test]
    fn only_what_exists_in_its_own_right_keeps_a_namespace() {
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u"});
        let owned = json!({"ownerReferences": [owner]});
        let going = json!({"deletionTimestamp": "2000-01-01T00:00:00Z"});
        for ((group, kind), metadata, wanted) in [
            (PLAIN, json!({"name": "a"}), true),
            (PLAIN, json!({"name": "kube-root-ca.crt"}), false),
            (("", "ServiceAccount"), json!({"name": "default"}), false),
            (
                ("example.com", "ServiceAccount"),
                json!({"name": "default"}),
                true,
            ),
            (PLAIN, owned.clone(), false),
            (CLAIM, owned, true),
            (CLAIM, going, false),
        ] {
            let (served, metadata) = (served(group, kind), live(metadata, &[]).metadata);
            assert_eq!(
                keeps_namespace_alive(&RestMapper::default(), &served, &metadata),
                wanted,
                "{kind} {metadata:?}"
            );
        }
    }
}
