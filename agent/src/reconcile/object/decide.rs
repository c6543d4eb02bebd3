//! Decides what to do about one object of a bundle. It does no I/O.
//!
//! [`before_read`] uses the inventory and the informer, and settles most objects without a request.
//! The others are read. [`when_absent`] decides about a missing one. For one that exists,
//! [`after_read`] has the rules that need no manifest, and [`after_compare`] has the rest.

use jiff::Timestamp;
use pennant_api::{
    applied::{Entry, Outcome},
    pause::Pause,
};
use pennant_manifest::path::Path;
use serde_json::Value;

use crate::{
    bundle::chart_crd::SkipReason,
    cluster::informer::Seen,
    drift::{Drift, ManualManagers},
    live_object::{LiveObject, Summary},
    reconcile::{
        cache::{Mode, RepairBackoff},
        mapping::MappedObject,
    },
};

/// What the bundle asks of an object.
#[derive(Clone, Copy, Debug, Default)]
pub struct DesiredObject<'a> {
    pub digest: &'a str,
    /// A hash of the object's update strategy.
    pub fingerprint: u64,
    pub left_alone: bool,
    pub read_only: bool,
    /// What to write, or whether to, depends on the live object.
    pub needs_read: bool,
    pub is_job: bool,
    pub expires: bool,
}

impl<'a> DesiredObject<'a> {
    pub fn of(mapped: &'a MappedObject<'_>) -> Self {
        Self {
            digest: &mapped.item.digest,
            fingerprint: mapped.settings.strategy.fingerprint,
            left_alone: mapped.is_left_alone(),
            read_only: mapped.is_read_only(),
            needs_read: mapped.settings.strategy.ignores_fields()
                || mapped.item.chart_crd.is_some()
                || mapped.item.needs_read,
            is_job: mapped.key.is_job() && !mapped.is_read_only(),
            expires: mapped.item.expires,
        }
    }

    pub fn stamp(&self, summary: &Summary) -> String {
        format!("{:016x}{}", summary.stamp, self.invalid_stamp())
    }

    /// Returns a stamp that keeps the strategy but matches no object, so the next run reads it.
    pub fn invalid_stamp(&self) -> String {
        match self.fingerprint {
            0 => String::new(),
            fingerprint => format!("-{:08x}", fingerprint >> 32),
        }
    }

    /// Whether the object was last written under this strategy, with the same ignored fields.
    pub fn has_strategy_of(&self, entry: &Entry) -> bool {
        (entry.stamp.as_deref()).is_none_or(|stamp| {
            stamp.trim_start_matches(|c: char| c != '-') == self.invalid_stamp()
        })
    }
}

#[derive(Debug, PartialEq)]
pub enum CacheAction<'a> {
    InSync,
    /// The object is a Job that has ended, and is deleted or being deleted.
    Ended(Outcome),
    /// The object is absent, and the work has never seen it.
    Create,
    /// Apply over this version without reading it.
    Update(&'a Summary),
    /// Read the object, then decide.
    Examine,
}

pub fn before_read<'a>(
    desired: &DesiredObject<'_>,
    entry: &Entry,
    seen: &'a Seen,
    mode: Mode,
    now: Timestamp,
) -> CacheAction<'a> {
    let current = entry.digest.as_deref() == Some(desired.digest);
    // A failed Job that someone deletes is run again. One that Kubernetes deletes is not.
    let ended = entry.outcome.filter(|outcome| {
        desired.is_job && current && (*outcome == Outcome::Succeeded || desired.expires)
    });
    let summary = match (seen, ended) {
        (Seen::Absent(_) | Seen::Present(Summary { deleting: true, .. }), Some(outcome)) => {
            return CacheAction::Ended(outcome);
        }
        (Seen::Absent(_), None) if entry.uid.is_none() => return CacheAction::Create,
        (Seen::Present(summary), _)
            if !summary.deleting && entry.uid.as_ref() == Some(&summary.uid) =>
        {
            summary
        }
        _ => return CacheAction::Examine,
    };
    let pause_expired = summary.pause_has_ended(now);
    let unchanged = entry.stamp == Some(desired.stamp(summary));
    if current && desired.left_alone {
        CacheAction::InSync
    } else if desired.left_alone || !unchanged || (pause_expired && mode != Mode::Observe) {
        CacheAction::Examine
    } else if current {
        CacheAction::InSync
    } else if mode == Mode::Write
        && summary.simple
        && summary.pause.is_none()
        && !entry.paused
        && !desired.needs_read
    {
        CacheAction::Update(summary)
    } else {
        CacheAction::Examine
    }
}

/// The state of an object after a reconcile that did not fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApplyResult {
    Applied,
    NotApplied,
    Ended(Outcome),
    /// Kubernetes deleted the Job before its outcome was seen. It may not be safe to run twice.
    Expired,
}

impl ApplyResult {
    pub fn of(applied: bool) -> Self {
        if applied {
            Self::Applied
        } else {
            Self::NotApplied
        }
    }
}

/// A live object and its manifest, with everything that an apply over it needs.
pub struct Update<'a> {
    pub mapped: &'a MappedObject<'a>,
    pub live: &'a LiveObject,
    pub manifest: Value,
    pub ignored: Vec<Path>,
    pub drift: Drift,
    /// No work has written the object before.
    pub adopting: bool,
    /// This manifest has been applied before, so this is a repair.
    pub current: bool,
    /// The object carries this manifest's digest.
    pub marked: bool,
}

#[derive(Debug, PartialEq)]
pub enum AbsentAction {
    /// The work only reads the object, so its absence is not drift.
    LeaveReadOnly,
    /// The object is a Job that must not run again now.
    SkipJob(ApplyResult),
    /// This run may not create the object. With `current`, it was applied and then deleted.
    Leave {
        current: bool,
    },
    Create {
        current: bool,
    },
}

pub fn when_absent(
    desired: &DesiredObject<'_>,
    entry: &Entry,
    seen: &Seen,
    mode: Mode,
) -> AbsentAction {
    use AbsentAction::{Create, Leave, LeaveReadOnly, SkipJob};
    let current = entry.uid.is_some() && entry.digest.as_deref() == Some(desired.digest);
    let has_run = desired.is_job && current;
    match (entry.outcome, seen) {
        _ if desired.read_only => LeaveReadOnly,
        (Some(outcome), _) if has_run && (outcome == Outcome::Succeeded || desired.expires) => {
            SkipJob(ApplyResult::Ended(outcome))
        }
        // The watch is about to report how the Job ended.
        (None, Seen::Present(_)) if has_run => SkipJob(ApplyResult::Applied),
        (None, Seen::Absent(None) | Seen::Unknown) if has_run && desired.expires => {
            SkipJob(ApplyResult::Expired)
        }
        _ if mode.may_write(current) => Create { current },
        _ => Leave { current },
    }
}

/// What to do about an object that has been read.
pub enum ObjectAction<'a> {
    AwaitDeletion,
    /// The object is a chart's CRD that must not be written.
    SkipCrd(SkipReason),
    /// Detach the object from the tool that the work adopts from. Doing so again is a repair.
    Detach {
        patch: Value,
        is_repair: bool,
    },
    /// The object only has to exist.
    Accept,
    /// The object's pause has just ended. Its edits must be saved first, which the next run does.
    RestartRun,
    /// Remove the annotations of a pause whose time is over.
    ClearPause,
    InSync,
    /// The object differs but may not be written. `until` is the end of its pause.
    Leave {
        current: bool,
        until: Option<Timestamp>,
    },
    /// With `free_repairs`, the write counts as a repair and backs off after that many.
    Apply {
        update: Box<Update<'a>>,
        free_repairs: Option<u32>,
    },
}

/// The first rule that matches wins. `None` asks for a comparison with the manifest.
pub fn after_read<'a>(
    desired: &DesiredObject<'_>,
    entry: &Entry,
    summary: &Summary,
    mode: Mode,
    now: Timestamp,
    skip: Option<SkipReason>,
    detach_patch: impl FnOnce() -> Option<Value>,
) -> Option<ObjectAction<'a>> {
    let paused = summary.pause_in_force(now).is_some();
    let is_repair = entry.digest.as_deref() == Some(desired.digest);
    let may_detach = !paused && !entry.paused && mode.may_write(is_repair);
    Some(match skip {
        _ if summary.deleting => ObjectAction::AwaitDeletion,
        Some(why) => ObjectAction::SkipCrd(why),
        _ if may_detach && let Some(patch) = detach_patch() => {
            ObjectAction::Detach { patch, is_repair }
        }
        _ if desired.left_alone => ObjectAction::Accept,
        _ if mode == Mode::Observe => return None,
        _ if entry.paused && !paused => ObjectAction::RestartRun,
        _ if summary.pause_has_ended(now) => ObjectAction::ClearPause,
        _ => return None,
    })
}

pub fn after_compare<'a>(
    update: Update<'a>,
    entry: &Entry,
    summary: &Summary,
    mode: Mode,
    now: Timestamp,
    manual: &ManualManagers,
) -> ObjectAction<'a> {
    let (drift, current) = (&update.drift, update.current);
    let is_owned = update.marked
        && DesiredObject::of(update.mapped).has_strategy_of(entry)
        && update.live.is_labelled()
        && !drift.unowned
        && drift.takeover.is_none();
    if current && is_owned && drift.paths().is_empty() {
        return ObjectAction::InSync;
    }
    // Without `force`, the fields that a controller holds are left to it.
    let force = update.mapped.settings.strategy.force;
    let yields = current && is_owned && !force && drift.lost == drift.contested;
    let pause = summary.pause_in_force(now);
    if pause.is_some() || !mode.may_write(current) || yields {
        let until = pause.and_then(Pause::expiry);
        return ObjectAction::Leave { current, until };
    }
    // A person's edit is always undone at once.
    let by_hand = (drift.holders.iter().chain(&drift.adders)).any(|name| manual.include(name));
    let free = match drift.contested.is_empty() {
        true => RepairBackoff::FREE_OTHERWISE,
        false => RepairBackoff::FREE_IF_CONTESTED,
    };
    ObjectAction::Apply {
        free_repairs: (current && !by_hand).then_some(free),
        update: Box::new(update),
    }
}

#[cfg(test)]
mod tests {
    use pennant_api::pause::{self, Pause, Scope};
    use serde_json::json;

    use super::*;
    use crate::{
        labels,
        test_fixtures::{NOW, config_map, live, order, paused, served, summary},
    };

    fn desired(digest: &str) -> DesiredObject<'_> {
        DesiredObject {
            digest,
            ..DesiredObject::default()
        }
    }

    fn entry() -> Entry {
        Entry {
            uid: Some("uid".into()),
            digest: Some("v1".into()),
            stamp: Some(desired("").stamp(&summary())),
            ..Entry::default()
        }
    }

    fn action(desired: DesiredObject<'_>, entry: &Entry, seen: Seen, mode: Mode) -> String {
        let action = format!("{:?}", before_read(&desired, entry, &seen, mode, NOW));
        action.split('(').next().unwrap().to_owned()
    }

    #[test]
    fn only_a_change_costs_a_request() {
        let present = |summary| Seen::Present(summary);
        assert_eq!(
            action(desired("v1"), &entry(), present(summary()), Mode::Write),
            "InSync"
        );
        assert_eq!(
            action(desired("v2"), &entry(), present(summary()), Mode::Write),
            "Update"
        );
        assert_eq!(
            action(
                desired("v1"),
                &Entry::default(),
                Seen::Absent(None),
                Mode::Write
            ),
            "Create"
        );
        for changed in [
            Summary {
                stamp: 8,
                ..summary()
            },
            Summary {
                uid: "other".into(),
                ..summary()
            },
            Summary {
                deleting: true,
                ..summary()
            },
        ] {
            assert_eq!(
                action(desired("v1"), &entry(), present(changed), Mode::Write),
                "Examine"
            );
        }
        assert_eq!(
            action(desired("v1"), &entry(), Seen::Unknown, Mode::Write),
            "Examine"
        );
    }

    #[test]
    fn a_paused_object_is_never_updated_unread() {
        let pause = Pause::read(
            Scope::Object,
            Some(&[(pause::PAUSED.into(), "true".into())].into()),
        );
        let paused = Summary {
            pause: pause.map(Box::new),
            ..summary()
        };
        assert_eq!(
            action(desired("v2"), &entry(), Seen::Present(paused), Mode::Write),
            "Examine"
        );
        assert_eq!(
            action(
                desired("v2"),
                &entry(),
                Seen::Present(summary()),
                Mode::Repair
            ),
            "Examine"
        );
    }

    #[test]
    fn a_job_that_ended_runs_again_only_when_asked() {
        let job = |digest, expires| DesiredObject {
            is_job: true,
            expires,
            ..desired(digest)
        };
        let gone = |desired, outcome| {
            action(
                desired,
                &Entry {
                    outcome: Some(outcome),
                    ..entry()
                },
                Seen::Absent(None),
                Mode::Write,
            )
        };
        assert_eq!(gone(job("v1", false), Outcome::Succeeded), "Ended");
        assert_eq!(gone(job("v2", false), Outcome::Succeeded), "Examine");
        assert_eq!(gone(job("v1", true), Outcome::Failed), "Ended");
        assert_eq!(gone(job("v1", false), Outcome::Failed), "Examine");
    }

    #[test]
    fn a_missing_object_is_created_unless_that_would_repeat_a_job() {
        use AbsentAction::*;
        use Mode::*;
        let job = DesiredObject {
            is_job: true,
            ..desired("v1")
        };
        let expiring = DesiredObject {
            expires: true,
            ..job
        };
        let reader = DesiredObject {
            read_only: true,
            ..job
        };
        let ended = |outcome| Entry {
            outcome: Some(outcome),
            ..entry()
        };
        let (won, lost) = (ended(Outcome::Succeeded), ended(Outcome::Failed));
        let (old, new) = (entry(), Entry::default());
        let (gone, there) = (Seen::Absent(None), Seen::Present(summary()));
        let evicted = Seen::Absent(Some(summary()));
        let skip = |outcome| SkipJob(ApplyResult::Ended(outcome));
        let next_job = DesiredObject {
            digest: "v2",
            ..job
        };
        let cases = [
            (reader, &won, &gone, Write, LeaveReadOnly),
            (job, &won, &gone, Write, skip(Outcome::Succeeded)),
            (expiring, &lost, &gone, Write, skip(Outcome::Failed)),
            (job, &lost, &gone, Write, Create { current: true }),
            (job, &old, &there, Write, SkipJob(ApplyResult::Applied)),
            (expiring, &old, &gone, Write, SkipJob(ApplyResult::Expired)),
            (expiring, &old, &evicted, Write, Create { current: true }),
            (next_job, &won, &gone, Write, Create { current: false }),
            (desired("v1"), &new, &gone, Write, Create { current: false }),
            (desired("v1"), &old, &gone, Repair, Create { current: true }),
            (desired("v2"), &old, &gone, Repair, Leave { current: false }),
            (desired("v1"), &old, &gone, Observe, Leave { current: true }),
        ];
        for (n, (desired, entry, seen, mode, wanted)) in cases.into_iter().enumerate() {
            assert_eq!(when_absent(&desired, entry, seen, mode), wanted, "case {n}");
        }
    }

    fn name(action: &ObjectAction<'_>) -> String {
        match action {
            ObjectAction::AwaitDeletion => "await deletion".into(),
            ObjectAction::SkipCrd(_) => "skip".into(),
            ObjectAction::Detach {
                is_repair: false, ..
            } => "detach".into(),
            ObjectAction::Detach { .. } => "detach again".into(),
            ObjectAction::Accept => "accept".into(),
            ObjectAction::RestartRun => "restart".into(),
            ObjectAction::ClearPause => "clear pause".into(),
            ObjectAction::InSync => "in sync".into(),
            ObjectAction::Leave { until: None, .. } => "leave".into(),
            ObjectAction::Leave { .. } => "leave for now".into(),
            ObjectAction::Apply {
                free_repairs: None, ..
            } => "apply".into(),
            ObjectAction::Apply {
                free_repairs: Some(free),
                ..
            } => format!("repair {free}"),
        }
    }

    #[test]
    fn the_rules_after_a_read_apply_in_order() {
        use Mode::*;
        let cases = [
            (
                "deleting skipped held left-alone was-paused expired",
                Write,
                "await deletion",
            ),
            ("skipped held left-alone expired", Write, "skip"),
            ("held left-alone expired", Write, "detach again"),
            ("held changed", Write, "detach"),
            ("held", Repair, "detach again"),
            ("held changed", Repair, "compare"),
            ("held", Observe, "compare"),
            ("held paused", Write, "compare"),
            ("held was-paused", Write, "restart"),
            ("left-alone was-paused expired", Write, "accept"),
            ("left-alone", Observe, "accept"),
            ("was-paused expired", Repair, "restart"),
            ("was-paused paused", Write, "compare"),
            ("was-paused expired", Observe, "compare"),
            ("expired", Write, "clear pause"),
            ("", Write, "compare"),
        ];
        for (facts, mode, wanted) in cases {
            let is = |fact| facts.split(' ').any(|it| it == fact);
            let desired = DesiredObject {
                left_alone: is("left-alone"),
                ..desired(if is("changed") { "v2" } else { "v1" })
            };
            let entry = Entry {
                paused: is("was-paused"),
                ..entry()
            };
            let summary = Summary {
                deleting: is("deleting"),
                pause_ends: is("expired").then_some(NOW),
                ..if is("paused") { paused() } else { summary() }
            };
            let skip = is("skipped").then_some(SkipReason::Newer);
            let patch = || is("held").then_some(Value::Null);
            let action = after_read(&desired, &entry, &summary, mode, NOW, skip, patch);
            let found = action.as_ref().map_or("compare".into(), name);
            assert_eq!(found, wanted, "{facts} {mode:?}");
        }
    }

    fn compared(facts: &str, mode: Mode) -> String {
        let is = |fact| facts.split(' ').any(|it| it == fact);
        let config = json!({"resourceIdentifier": {"resource": "configmaps", "name": "a"}, "updateStrategy": {"type": "ServerSideApply"}});
        let configs = Vec::from_iter(is("unforced").then_some(config));
        let work = order("w", &[config_map("a")], json!({"manifestConfigs": configs}));
        let bundle = work.bundle().unwrap();
        let item = &bundle.items[0];
        let mapped = MappedObject {
            key: item.key.clone(),
            item,
            served: &served("", "ConfigMap"),
            settings: bundle.settings(item, &item.key, "configmaps"),
            crd: None,
            prune: None,
        };
        let label = if is("unlabelled") {
            "other"
        } else {
            labels::MANAGED
        };
        let live = live(json!({"labels": {label: "true"}}), &["w"]);
        let fields = |has: bool| Vec::from_iter(has.then(|| Path::fields(&["data", "a"])));
        let holder = if is("by-hand") { "kubectl" } else { "operator" };
        let update = Update {
            mapped: &mapped,
            live: &live,
            manifest: Value::Null,
            ignored: Vec::new(),
            drift: Drift {
                lost: fields(is("lost") || is("contested")),
                contested: fields(is("contested")),
                holders: vec![holder.into()],
                unowned: is("unowned"),
                takeover: is("takeover").then(Vec::new),
                ..Drift::default()
            },
            adopting: false,
            current: !is("new"),
            marked: !is("new") && !is("unmarked"),
        };
        let stamp = match is("other-strategy") {
            true => "7-0000000f".into(),
            false => DesiredObject::of(&mapped).stamp(&summary()),
        };
        let entry = Entry {
            stamp: Some(stamp),
            ..entry()
        };
        let mut summary = if is("paused") { paused() } else { summary() };
        if let Some(pause) = summary.pause.as_mut().filter(|_| is("timed")) {
            pause.until = Some("2000-01-01T00:00:00Z".into());
        }
        let manual = ManualManagers(vec!["kubectl*".into()]);
        name(&after_compare(update, &entry, &summary, mode, NOW, &manual))
    }

    #[test]
    fn a_difference_is_written_unless_a_pause_the_mode_or_a_controller_forbids_it() {
        use Mode::*;
        for (facts, mode, wanted) in [
            ("", Write, "in sync"),
            ("paused", Observe, "in sync"),
            ("unmarked", Write, "repair 10"),
            ("unlabelled", Write, "repair 10"),
            ("unowned", Write, "repair 10"),
            ("takeover", Write, "repair 10"),
            ("other-strategy", Write, "repair 10"),
            ("lost", Repair, "repair 10"),
            ("contested", Write, "repair 3"),
            ("lost by-hand", Write, "apply"),
            ("new", Write, "apply"),
            ("new", Repair, "leave"),
            ("lost", Observe, "leave"),
            ("lost by-hand paused", Write, "leave"),
            ("new paused timed", Write, "leave for now"),
            ("unforced contested", Write, "leave"),
            ("unforced contested unmarked", Write, "repair 3"),
            ("unforced lost", Write, "repair 10"),
        ] {
            assert_eq!(compared(facts, mode), wanted, "{facts} {mode:?}");
        }
    }
}
