//! Compares a work's live objects with its bundle, for `pennant diff` and before a resume.

use std::collections::HashMap;

use futures::FutureExt;
use jiff::Timestamp;
use pennant_api::{options::Patch, text};
use pennant_manifest::{
    diff,
    diff::{Author, Change, Diff, Growth, ObjectDiff, Versions},
    path::Path,
};
use pennant_runtime::{client, client::Request};
use serde_json::Value;

use super::{
    errand::Errand,
    failure::Stop,
    pass,
    pass::{Memory, Pass},
    place,
    place::Placed,
    sync::wish,
    unlisted,
};
use crate::{
    bundle::{Item, hook::Event},
    cluster::{
        ledger::Ledger,
        object::{Object, Summary},
    },
    drift::edits,
    key::ObjectRef,
    marks,
    order::{Intent, Order},
    roster::View,
    run::Agent,
};

const MAX_ERRORS: usize = 20;

/// What was done to one object by others.
pub struct Edit {
    pub diff: ObjectDiff,
    /// Unlike the diff's, these may hold a Secret's values.
    pub patches: Vec<Patch>,
}

/// Writes nothing, and leaves no trace in the work's own memory.
pub async fn diff(agent: &Agent, work: &str, view: &View) -> Result<Diff, client::Error> {
    let mut memory = Memory {
        inventory: (*view.inventory).clone(),
        is_stand_in: view.is_stand_in,
        ..Memory::default()
    };
    let mut ledger = Ledger::default();
    let pass = &Pass::begin(
        agent,
        work,
        &view.latest,
        view.enforced.as_deref(),
        0,
        &mut memory,
        &mut ledger,
    );
    let (latest, enforced) = (pass.order.bundle(), pass.enforced.and_then(Order::bundle));
    let catalog = place::catalog(pass, latest.or(enforced)).await?;
    let [next, applied] = [latest, enforced].map(|bundle| {
        bundle
            .map(|b| place::place(b, &catalog))
            .unwrap_or_default()
    });
    let mut diff = Diff::default();
    // Nil and a stall leave everything as it is.
    let leaves = matches!(
        pass.order.intent,
        Intent::Nil | Intent::Orphan | Intent::Release | Intent::Stall(_)
    );
    let mut coming: HashMap<_, &Placed<'_>> = next.all().map(|it| (identity(it), it)).collect();

    let all: Vec<&Placed<'_>> = applied.all().collect();
    let results = pass::each(&all, |placed| {
        let next = coming.get(&identity(placed)).map(|next| next.item);
        compare(pass, placed, next).boxed()
    });
    for (placed, result) in all.iter().zip(results.await) {
        let stays = coming.remove(&identity(placed)).is_some() || leaves;
        diff.waiting
            .extend((!stays).then(|| ObjectDiff::whole(placed.key.clone(), Change::Removed)));
        match result {
            Ok((edit, waiting)) => {
                diff.edits.extend(edit);
                diff.waiting.extend(waiting);
            }
            Err(stop) => diff.errors.push(unreadable(&placed.key, stop)),
        }
    }
    for (key, result) in unlisted::edits(pass, &catalog).await {
        match result {
            Ok(edit) => diff
                .edits
                .extend(edit.map(|edit| edit.diff.unkeepable("the work no longer lists it"))),
            Err(stop) => diff.errors.push(unreadable(&key, stop)),
        }
    }
    let coming: Vec<&Placed<'_>> = coming.into_values().collect();
    let results = pass::each(&coming, |placed| first_write(pass, placed).boxed());
    for (placed, result) in coming.iter().zip(results.await) {
        match result {
            Ok(waiting) => diff.waiting.extend(waiting),
            Err(stop) => diff.errors.push(unreadable(&placed.key, stop)),
        }
    }
    let unplaced = next.problems.iter().map(|problem| problem.key.clone());
    diff.waiting
        .extend(unplaced.map(|object| ObjectDiff::whole(object, Change::Added)));
    diff.waiting.sort_by(|a, b| a.object.cmp(&b.object));
    if diff.errors.len() > MAX_ERRORS {
        diff.errors = vec![text::first_of(&diff.errors)];
    }
    diff.no_bundle = match &pass.order.intent {
        Intent::Apply(_) => None,
        Intent::Nil => {
            Some("the work has no manifest list, so its objects are left as they are".to_owned())
        }
        Intent::Release => Some("the work is going to another instance".to_owned()),
        Intent::Orphan => {
            Some("the hub has no such work, so its objects are left as they are".to_owned())
        }
        Intent::Empty | Intent::Remove => Some("the work's objects are to be removed".to_owned()),
        Intent::Stall(refusal) => Some(format!(
            "the latest bundle cannot be applied: {}",
            refusal.message
        )),
    };
    Ok(diff)
}

/// A hook may share its key with a plain object, and with hooks of other events.
fn identity<'p>(placed: &'p Placed<'_>) -> (&'p ObjectRef, Option<&'p [Event]>) {
    (
        &placed.key,
        placed.item.hook.as_ref().map(|hook| &hook.events[..]),
    )
}

fn unreadable(key: &ObjectRef, stop: Stop) -> String {
    match stop {
        Stop::Failed(failure) => format!("{key}: {}", failure.message),
        Stop::Stale | Stop::Denied(_) => format!("{key}: it cannot be read just now"),
    }
}

/// What would change in an object that the work has never applied, and that may be there already.
async fn first_write(pass: &Pass<'_>, placed: &Placed<'_>) -> Result<Option<ObjectDiff>, Stop> {
    let _turn = pass.agent.turns.for_object().await;
    let errand = Errand::begin(pass, &placed.key, placed.served);
    let read = Request::get(errand.path()).impersonate(pass.executor.as_deref());
    let live: Object = match pass.agent.client.send(read).await {
        Ok(live) if placed.item.hook.is_none() => live,
        Err(error) if !error.is_not_found() => return Err(errand.failure(&error).into()),
        _ => {
            return Ok(Some(ObjectDiff::whole(placed.key.clone(), Change::Added)));
        }
    };
    match placed.is_left_alone() || placed.untouched(pass.work, &live).is_some() {
        true => Ok(None),
        false => errand.on_first_write(placed, &live, placed.item).await,
    }
}

/// One object's edit, and the change that waits for it.
async fn compare(
    pass: &Pass<'_>,
    placed: &Placed<'_>,
    next: Option<&Item>,
) -> Result<(Option<ObjectDiff>, Option<ObjectDiff>), Stop> {
    let change = |before: &Value, next: &Item| {
        let versions = Versions::new(
            placed.key.clone(),
            before,
            &next.manifest()?,
            &placed.item.secrets,
        );
        Ok::<_, Stop>(versions.diff(|_| Author::default()))
    };
    let from_bundle = || match next.filter(|next| next.digest != placed.item.digest) {
        Some(next) => change(&placed.item.manifest()?, next),
        None => Ok(None),
    };
    if placed.item.hook.is_some() || placed.is_left_alone() {
        return Ok((None, from_bundle()?));
    }
    let _turn = pass.agent.turns.for_object().await;
    let errand = Errand::begin(pass, &placed.key, placed.served);
    // As the executor, since values reach the hub.
    let read = Request::get(errand.path()).impersonate(pass.executor.as_deref());
    let live: Option<Object> =
        (pass.agent.client.find(read).await).map_err(|error| errand.failure(&error))?;
    let edit = errand.edit(placed, live.as_ref()).await?;
    let is_untouched = |live, next: &Item| {
        let crd = next.chart_crd.as_ref();
        crd.is_some_and(|crd| crd.untouched(pass.work, &next.digest, live).is_some())
    };
    let waiting = match (errand.is_applied(placed, live.as_ref()), &live, next) {
        (_, Some(live), Some(next)) if is_untouched(live, next) => None,
        (_, Some(live), Some(next)) if errand.is_held_by_tool(live) => {
            errand.on_first_write(placed, live, next).await?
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
        (false, None, Some(_)) => Some(ObjectDiff::whole(placed.key.clone(), Change::Added)),
        (false, _, None) => None,
    };
    let paused = live.is_some_and(|live| {
        Summary::of(&placed.key, &live)
            .pause_in_force(Timestamp::now())
            .is_some()
    });
    let checked = |Edit { diff, .. }| {
        let fits = |next: &Item| {
            next.source()
                .is_ok_and(|source| next.patched(&source, &diff.patches).is_some())
        };
        let sharer = (pass.agent.roster).read(|board| board.co_writer(pass.work, &placed.key));
        let diff = match sharer {
            _ if diff.patches.is_empty() => diff,
            Some(other) => diff.unkeepable(&format!(
                "the work {other} has this object too, and would undo the edit"
            )),
            None if pass.order.bundle().is_none() || next.is_some_and(fits) => diff,
            None => diff.unkeepable(
                "it does not fit the change that waits; `pennant edit` works on that version",
            ),
        };
        ObjectDiff { paused, ..diff }
    };
    Ok((edit.map(checked), waiting))
}

impl Errand<'_, '_> {
    fn is_held_by_tool(&self, live: &Object) -> bool {
        let tool = self.pass.order.options.adopt;
        tool.is_some_and(|tool| self.subject(live, &[]).cut(tool, true).is_some())
    }

    /// What writing `item` would change, with the fields that an adoption drops.
    async fn on_first_write(
        &self,
        placed: &Placed<'_>,
        live: &Object,
        item: &Item,
    ) -> Result<Option<ObjectDiff>, Stop> {
        let mut manifest = item.manifest()?;
        let ceded = self.ceded(placed, live, &manifest, true).await?;
        let subject = self.subject(live, &ceded);
        subject.cede(&mut manifest);
        let before = subject.before_adoption(self.pass.order.options.adopt, &manifest);
        let versions = Versions::new(self.key.clone(), &before, &manifest, &self.secret_fields());
        Ok(versions.diff(|_| Author::default()))
    }

    fn is_applied(&self, placed: &Placed<'_>, live: Option<&Object>) -> bool {
        let marked = live.and_then(|live| live.annotation(&marks::applied(self.pass.work)));
        [marked, self.entry.digest.as_deref()].contains(&Some(&placed.item.digest))
    }

    /// The latest order's patches, if they are not those of the bundle that was applied.
    fn waiting_patches(&self) -> Option<&[Patch]> {
        let (latest, enforced) = (self.pass.order, self.pass.enforced?);
        let differ = !matches!(latest.intent, Intent::Orphan)
            && latest.options.patches != enforced.options.patches;
        differ.then_some(&latest.options.patches)
    }

    pub async fn edit(
        &self,
        placed: &Placed<'_>,
        live: Option<&Object>,
    ) -> Result<Option<Edit>, Stop> {
        let written = self.entry.stamp.is_some();
        let is_untouched =
            live.is_some_and(|live| placed.untouched(self.pass.work, live).is_some());
        if placed.is_left_alone() || is_untouched || (!written && live.is_none()) {
            return Ok(None);
        }
        let Some(live) = live else {
            let expected =
                placed.key.is_job() && (self.entry.outcome.is_some() || placed.item.expires);
            let diff = ObjectDiff::whole(self.key.clone(), Change::Removed);
            return Ok((!expected).then_some(Edit {
                diff,
                patches: Vec::new(),
            }));
        };
        if self.entry.stamp == Some(wish(placed).stamp(&Summary::of(self.key, live))) {
            return Ok(None);
        }
        let manifest = placed.item.manifest()?;
        let ceded = self.ceded(placed, live, &manifest, false).await?;
        let mut drift = self.inspect(&self.subject(live, &ceded), Some(&manifest));
        let mut is_uncertain = false;
        if !self.is_applied(placed, Some(live)) {
            // The manifest is newer than the object, so only what a person holds is an edit.
            let by_hand = |by: String| self.pass.agent.hands.include(&by);
            let is_stand_in = written && self.pass.state().memory.is_stand_in;
            let may_be_removed = |path: &Path| is_stand_in && path.get(&live.value).is_none();
            is_uncertain = drift.lost.iter().any(may_be_removed);
            (drift.lost).retain(|path| {
                may_be_removed(path) || edits::author(live, path).by.is_some_and(by_hand)
            });
            drift.reordered.clear();
            // What an object has before its first write stays.
            drift.added.retain(|_| written);
        }
        if drift.paths().is_empty() {
            return Ok(None);
        }
        // Only the prepared manifest has a Secret's stringData where the live object has it.
        let comparable = |source| {
            if self.key.is_secret() {
                placed.item.prepared(source)
            } else {
                Ok(source)
            }
        };
        let mut before = comparable(placed.item.source()?)?;
        let mut after = edits::edited(&before, &live.value, &drift);
        if let Some(patches) = self.waiting_patches() {
            // So that an edit which a patch has taken over no longer counts.
            let base = comparable(placed.item.under(patches)?)?;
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
