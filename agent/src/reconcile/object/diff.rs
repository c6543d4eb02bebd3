//! Finds the manual edits to one object, and the change that waits for it.

use jiff::Timestamp;
use pennant_api::options::Patch;
use pennant_manifest::{
    diff::{self, Author, Change, Growth, ObjectDiff, Versions},
    object_ref::ObjectRef,
    path::Path,
    secret_fields::SecretFields,
};
use pennant_runtime::client::Request;
use serde_json::{Value, json};

use super::{ObjectReconciler, decide::DesiredObject};
use crate::{
    bundle::Item,
    cluster::informer::Seen,
    desired::Intent,
    discovery::RestMapper,
    drift::edits,
    labels,
    live_object::{LiveObject, Summary},
    reconcile::{
        error::{ObjectError, Result},
        mapping::MappedObject,
        run::ReconcileRun,
    },
};

/// The changes that others made to one object.
pub struct Edit {
    pub diff: ObjectDiff,
    /// Unlike `diff`, the patches may hold a Secret's values.
    pub patches: Vec<Patch>,
}

/// Returns what the work's first write would change in an object, which may exist already.
pub async fn first_write(
    run: &ReconcileRun<'_>,
    mapped: &MappedObject<'_>,
) -> Result<Option<ObjectDiff>> {
    let _slot = run.ctx.limits.for_object().await;
    let object = ObjectReconciler::begin(run, &mapped.key, mapped.served);
    let read = Request::get(object.path()).impersonate(run.executor.as_deref());
    let live: LiveObject = match run.client().send(read).await {
        Ok(live) if mapped.item.hook.is_none() => live,
        Err(error) if !error.is_not_found() => return Err(object.failure(&error).into()),
        _ => {
            return Ok(Some(ObjectDiff::whole(mapped.key.clone(), Change::Added)));
        }
    };
    match mapped.is_left_alone() || mapped.skip_reason(run.work, &live).is_some() {
        true => Ok(None),
        false => object.on_first_write(mapped, &live, mapped.item).await,
    }
}

/// Returns one object's manual edit, and the change that waits for it.
pub async fn compare(
    run: &ReconcileRun<'_>,
    mapped: &MappedObject<'_>,
    next: Option<&Item>,
) -> Result<(Option<ObjectDiff>, Option<ObjectDiff>)> {
    let change = |before: &Value, next: &Item| {
        let (key, secrets) = (mapped.key.clone(), &mapped.item.secrets);
        let versions = Versions::new(key, before, &next.manifest()?, secrets);
        Ok::<_, ObjectError>(versions.diff(|_| Author::default()))
    };
    let from_bundle = || match next.filter(|next| next.digest != mapped.item.digest) {
        Some(next) => change(&mapped.item.manifest()?, next),
        None => Ok(None),
    };
    if mapped.item.hook.is_some() || mapped.is_left_alone() {
        return Ok((None, from_bundle()?));
    }
    let _slot = run.ctx.limits.for_object().await;
    let object = ObjectReconciler::begin(run, &mapped.key, mapped.served);
    let live = object.read_as_executor().await?;
    let edit = object.edit(mapped, live.as_ref()).await?;
    let is_skipped = |live, next: &Item| {
        let crd = next.chart_crd.as_ref();
        crd.is_some_and(|crd| crd.skip_reason(run.work, &next.digest, live).is_some())
    };
    let waiting = match (object.is_applied(mapped, live.as_ref()), &live, next) {
        (_, Some(live), Some(next)) if is_skipped(live, next) => None,
        (_, Some(live), Some(next)) if object.is_held_by_tool(live) => {
            object.on_first_write(mapped, live, next).await?
        }
        (true, ..) => from_bundle()?,
        (false, Some(live), Some(next)) => {
            let mut found = change(&edits::project(&live.value, &next.manifest()?), next)?;
            let edited = |path: &str| {
                edit.iter()
                    .flat_map(|edit| &edit.diff.fields)
                    .any(|field| field.path == path)
            };
            found
                .iter_mut()
                .for_each(|found| found.fields.retain(|field| !edited(&field.path)));
            found.filter(|found| !found.fields.is_empty())
        }
        (false, None, Some(_)) => Some(ObjectDiff::whole(mapped.key.clone(), Change::Added)),
        (false, _, None) => None,
    };
    let summary = live.map(|live| Summary::of(&mapped.key, &live));
    let paused = summary.is_some_and(|it| it.pause_in_force(Timestamp::now()).is_some());
    let checked = |Edit { diff, .. }| {
        let fits = |next: &Item| {
            next.source()
                .is_ok_and(|source| next.patched(&source, &diff.patches).is_some())
        };
        let sharer = run.registry(|works| works.co_writer(run.work, &mapped.key));
        let diff = match sharer {
            _ if diff.patches.is_empty() => diff,
            Some(other) => diff.unkeepable(&format!(
                "the work {other} has this object too, and would undo the edit"
            )),
            None if run.desired.bundle().is_none() || next.is_some_and(fits) => diff,
            None => diff.unkeepable(
                "it does not fit the change that waits; `pennant edit` works on that version",
            ),
        };
        ObjectDiff { paused, ..diff }
    };
    Ok((edit.map(checked), waiting))
}

impl ObjectReconciler<'_, '_> {
    fn is_held_by_tool(&self, live: &LiveObject) -> bool {
        let tool = self.run.desired.options.adopt;
        tool.is_some_and(|tool| self.subject(live, &[]).detach_patch(tool, true).is_some())
    }

    /// Returns what writing `item` would change, including the fields that an adoption drops.
    async fn on_first_write(
        &self,
        mapped: &MappedObject<'_>,
        live: &LiveObject,
        item: &Item,
    ) -> Result<Option<ObjectDiff>> {
        let mut manifest = item.manifest()?;
        let ignored = self.ignored_fields(mapped, live, &manifest, true).await?;
        let subject = self.subject(live, &ignored);
        subject.keep_ignored(&mut manifest);
        let before = subject.before_adoption(self.run.desired.options.adopt, &manifest);
        let versions = Versions::new(self.key.clone(), &before, &manifest, &self.secret_fields());
        Ok(versions.diff(|_| Author::default()))
    }

    fn is_applied(&self, mapped: &MappedObject<'_>, live: Option<&LiveObject>) -> bool {
        let marked = live.and_then(|live| live.annotation(&labels::applied(self.run.work)));
        [marked, self.entry.digest.as_deref()].contains(&Some(&mapped.item.digest))
    }

    /// Returns the latest order's patches, if they differ from those that were applied.
    fn waiting_patches(&self) -> Option<&[Patch]> {
        let (latest, enforced) = (self.run.desired, self.run.enforced?);
        let differ = !matches!(latest.intent, Intent::Orphan)
            && latest.options.patches != enforced.options.patches;
        differ.then_some(&latest.options.patches)
    }

    pub async fn edit(
        &self,
        mapped: &MappedObject<'_>,
        live: Option<&LiveObject>,
    ) -> Result<Option<Edit>> {
        let written = self.entry.stamp.is_some();
        let is_skipped = live.is_some_and(|live| mapped.skip_reason(self.run.work, live).is_some());
        if mapped.is_left_alone() || is_skipped || (!written && live.is_none()) {
            return Ok(None);
        }
        let Some(live) = live else {
            let expected =
                mapped.key.is_job() && (self.entry.outcome.is_some() || mapped.item.expires);
            let diff = ObjectDiff::whole(self.key.clone(), Change::Removed);
            return Ok((!expected).then_some(Edit {
                diff,
                patches: Vec::new(),
            }));
        };
        if self.entry.stamp == Some(DesiredObject::of(mapped).stamp(&Summary::of(self.key, live))) {
            return Ok(None);
        }
        let manifest = mapped.item.manifest()?;
        let ignored = self.ignored_fields(mapped, live, &manifest, false).await?;
        let mut drift = self.inspect(&self.subject(live, &ignored), Some(&manifest));
        let mut is_uncertain = false;
        if !self.is_applied(mapped, Some(live)) {
            // The manifest is newer than the object, so only fields that a person owns are edits.
            let by_hand = |by: String| self.run.ctx.manual_managers.include(&by);
            let is_fallback = written && self.run.state().is_fallback;
            let may_be_removed = |path: &Path| is_fallback && path.get(&live.value).is_none();
            is_uncertain = drift.lost.iter().any(may_be_removed);
            (drift.lost).retain(|path| {
                may_be_removed(path) || edits::author(live, path).by.is_some_and(by_hand)
            });
            drift.reordered.clear();
            // Fields that exist before the agent's first write stay, so they are not edits.
            drift.added.retain(|_| written);
        }
        if drift.paths().is_empty() {
            return Ok(None);
        }
        // Only the prepared manifest has a Secret's stringData where the live object has it.
        let comparable = |source| {
            if self.key.is_secret() {
                mapped.item.prepared(source)
            } else {
                Ok(source)
            }
        };
        let mut before = comparable(mapped.item.source()?)?;
        let mut after = edits::edited(&before, &live.value, &drift);
        if let Some(patches) = self.waiting_patches() {
            // Rebase onto the new patches, so that an edit which one of them holds is not shown.
            let base = comparable(mapped.item.with_patches(patches)?)?;
            let rebased = diff::rebase(&self.key.target(), &before, &after, &base);
            after = rebased.unwrap_or_else(|| edits::edited(&base, &live.value, &drift));
            before = base;
        }
        let versions = Versions::new(self.key.clone(), &before, &after, &self.secret_fields());
        let diff = versions.edit(Growth::Append, |path| edits::author(live, path));
        Ok(diff.map(|diff| Edit {
            patches: diff::patches(&diff.object.target(), &before, &after, Growth::Append),
            diff: match is_uncertain {
                true => diff.unkeepable("the agent has lost its record of what it applied, so it cannot tell a field that was removed by hand from one that is new"),
                false => diff,
            },
        }))
    }
}

/// Finds the edits to an object whose manifest the agent no longer has. Only the fields that a
/// person owns can be detected.
pub async fn unlisted_edit(
    run: &ReconcileRun<'_>,
    mapper: &RestMapper,
    key: &ObjectRef,
) -> Result<Option<Edit>> {
    let Some(served) = mapper.find(key, None) else {
        return Ok(None);
    };
    let object = ObjectReconciler::begin(run, key, served);
    let live = object.read_as_executor().await;
    let edit = live.map(|live| object.held_by_hand(&live?));
    object.end();
    Ok(edit?)
}

impl ObjectReconciler<'_, '_> {
    fn held_by_hand(&self, live: &LiveObject) -> Option<Edit> {
        let before = json!({"apiVersion": self.served.api_version(), "kind": self.key.kind, "metadata": {"name": self.key.name}});
        let after = edits::edited(&before, &live.value, &self.subject(live, &[]).inspect(None));
        let secrets = SecretFields::of(&live.value).and(&self.secret_fields());
        let versions = Versions::new(self.key.clone(), &before, &after, &secrets);
        Some(Edit {
            diff: versions.edit(Growth::Replace, |path| edits::author(live, path))?,
            patches: diff::patches(&self.key.target(), &before, &after, Growth::Replace),
        })
    }
}

/// Returns the edits that the end of a pause is about to undo on one object, or `None` if no pause
/// on it has ended. `whole` says that a pause of the whole work has ended.
pub async fn edits_after_pause(
    run: &ReconcileRun<'_>,
    mapped: &MappedObject<'_>,
    whole: bool,
) -> Option<Result<Option<Edit>>> {
    let mut object = ObjectReconciler::begin(run, &mapped.key, mapped.served);
    let result = match whole || object.entry.paused {
        true => object.read_edits(mapped).await.transpose(),
        false => None,
    };
    object.end();
    result
}

impl ObjectReconciler<'_, '_> {
    async fn read_edits(&mut self, mapped: &MappedObject<'_>) -> Result<Option<Option<Edit>>> {
        let now = Timestamp::now();
        let is_paused = |it: &Self| it.summary.iter().any(|it| it.pause_in_force(now).is_some());
        let seen = self.seen().await;
        if is_paused(self) {
            return Ok(None);
        }
        let unchanged = matches!(&seen, Seen::Present(summary) if self.entry.stamp == Some(DesiredObject::of(mapped).stamp(summary)));
        if unchanged {
            return Ok(Some(None));
        }
        let live = self.read().await?;
        if let Some(live) = live.as_ref().filter(|_| is_paused(self)) {
            self.keep_watching(live).await;
            return Ok(None);
        }
        self.edit(mapped, live.as_ref()).await.map(Some)
    }
}
