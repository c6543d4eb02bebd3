//! An Addon's revisions, and how far the latest has come. Pure.
//!
//! It is stored as JSON, in the key `history` of the Secret `pennant-rollout-<addon>`.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use pennant_api::addon::{AddonStatus, Approval, Pin, Revision, RolloutOutcome};
use serde::{Deserialize, Serialize};

use super::{removal::Removals, undo::SpecChanges};

const KEPT: usize = 10;
pub const WARNINGS: usize = 10;
pub const WARNING_BYTES: usize = 700;
/// Starts a warning that lasts only while content is lost, and so is no part of the history.
pub const REBUILD_WARNING: &str = "cannot rebuild the stored content of";
const HALTS: usize = 100;
const UNKNOWN_CAUSE: &str = "an earlier attempt";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct History {
    /// Oldest first. The last one is the target of the current rollout.
    pub revisions: Vec<Revision>,
    /// The digest of the last revision that rolled out completely. It is never dropped.
    pub good: Option<String>,
    /// The stages that the latest revision has passed.
    pub passed: Vec<String>,
    /// Why the rollout of the latest revision has halted.
    pub halt: Option<String>,
    /// The latest revision was good before, so it need not soak.
    pub proven: bool,
    /// The number that a proven revision had before it came back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proven_as: Option<i64>,
    /// When the current rollout began, or was last retried.
    pub attempt: Timestamp,
    /// The last value of `pennant.dev/retry` that was acted on.
    pub retried: String,
    /// The last value of `pennant.dev/promote` that was acted on.
    pub promoted: String,
    /// Warnings from the renders and stages of the latest revision.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The digests of earlier revisions that halted, each with its cause, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub halted: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Removals::is_unused")]
    pub removals: Removals,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<SpecChanges>,
    /// The digest of the spec's template that the latest revision was resolved from, if it was.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resolved_from: String,
    /// The sources as they were last fetched. They may be at later commits than the revision's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_fetched: Vec<Pin>,
    /// The last value of `kubernetes.io/change-cause` that a revision was given.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cause: String,
    /// The UID and the team of the Addon that last had the name.
    #[serde(skip_serializing_if = "is_unowned")]
    pub owner: (String, Option<String>),
    /// A backup of the digest key. With another key, every cluster would seem to have new values,
    /// and would get new passwords.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<ByteString>,
}

fn is_unowned((uid, _): &(String, Option<String>)) -> bool {
    uid.is_empty()
}

impl History {
    /// Whether a team's new Addon has found what an Addon from outside that team has left behind.
    pub fn is_closed_to(&self, uid: &str, team: Option<&str>) -> bool {
        let (last_uid, last_team) = &self.owner;
        team.is_some()
            && !self.revisions.is_empty()
            && last_uid != uid
            && last_team.as_deref() != team
    }

    /// Acts on `pennant.dev/approve-stage`, if it names the latest revision and this stage.
    pub fn approve(&mut self, request: &str, stage: &str, now: Timestamp) {
        let by = request.strip_prefix(&format!("{}/{stage}/", self.number()));
        let by = by.filter(|it| !it.is_empty() && !self.is_approved(stage));
        if let Some((latest, by)) = self.revisions.last_mut().zip(by) {
            latest.approvals.push(Approval {
                stage: stage.to_owned(),
                by: by.to_owned(),
                at: format!("{now:.0}"),
            });
        }
    }

    pub fn is_approved(&self, stage: &str) -> bool {
        let mut all = self
            .revisions
            .last()
            .into_iter()
            .flat_map(|it| &it.approvals);
        all.any(|it| it.stage == stage)
    }

    /// Rebuilds a lost history from the Addon's status. Stages have to be passed again.
    pub fn from_status(status: &AddonStatus, now: Timestamp) -> Self {
        let mut revisions = status.revisions.iter();
        let has_failed =
            (status.revisions.last()).is_some_and(|it| it.outcome == RolloutOutcome::Failed);
        Self {
            revisions: status.revisions.clone(),
            good: (revisions.rfind(|it| it.outcome == RolloutOutcome::Good))
                .map(|it| it.digest.clone()),
            halt: has_failed.then(|| UNKNOWN_CAUSE.to_owned()),
            attempt: now,
            retried: status.retried.clone(),
            warnings: (status.warnings.iter())
                .filter(|it| !it.starts_with(REBUILD_WARNING))
                .cloned()
                .collect(),
            ..Self::default()
        }
    }

    pub fn latest(&self) -> &str {
        self.revisions.last().map_or("", |it| &it.digest)
    }

    pub fn number(&self) -> i64 {
        self.revisions.last().map_or(0, |it| it.number)
    }

    pub fn find(&self, digest: &str) -> Option<&Revision> {
        self.revisions.iter().find(|it| it.digest == digest)
    }

    /// Whether the revision `from` came after the good revision `to`.
    pub fn goes_back(&self, from: &str, to: &str) -> bool {
        let number = |digest| self.find(digest).map(|it| it.number);
        let good = if to == self.latest() {
            self.proven_as
        } else {
            number(to)
        };
        good.is_some() && number(from) > good
    }

    pub fn is_complete(&self) -> bool {
        self.revisions
            .last()
            .is_some_and(|it| it.outcome == RolloutOutcome::Good)
    }

    /// When the latest revision became the target, to the second.
    pub fn began(&self) -> Timestamp {
        self.revisions
            .last()
            .and_then(|revision| revision.created.parse().ok())
            .unwrap_or_default()
    }

    /// Acts on `pennant.dev/promote`, and returns whether it passes this stage.
    pub fn promote(&mut self, request: &str, stage: &str) -> bool {
        let passes = request != self.promoted
            && request
                .split('/')
                .take(2)
                .eq([&self.number().to_string(), stage]);
        if passes {
            request.clone_into(&mut self.promoted);
        }
        passes
    }

    /// Returns the last good revision, unless that is also the latest.
    pub fn fallback(&self) -> Option<&str> {
        self.good.as_deref().filter(|good| *good != self.latest())
    }

    /// Starts the rollout of a spec that differs from the last.
    pub fn begin(&mut self, digest: String, source: String, now: Timestamp) {
        let number = self.number().saturating_add(1);
        let mut earlier = self.revisions.iter().rev().skip(1);
        let before = earlier.find(|it| it.outcome == RolloutOutcome::Good);
        // Taking an undo back goes forward, so it passes every gate again.
        self.proven = self.good.as_ref() == Some(&digest)
            || (self.is_complete()
                && !self.proven
                && before.is_some_and(|good| good.digest == digest));
        self.proven_as = self
            .find(&digest)
            .filter(|_| self.proven)
            .map(|it| it.number);
        match self
            .revisions
            .last()
            .map(|left| (&left.digest, left.outcome))
        {
            // A good revision stays good even if a rollback to it did not finish.
            Some((left, _)) if Some(left) == self.good.as_ref() => self.mark(RolloutOutcome::Good),
            Some((_, RolloutOutcome::Rolling)) => self.mark(RolloutOutcome::Superseded),
            Some((left, _)) => self
                .halted
                .extend(self.halt.clone().map(|why| (left.clone(), why))),
            None => {}
        }
        let halt = self.take_halt(&digest);
        self.revisions.retain(|it| it.digest != digest);
        self.revisions.push(Revision {
            number,
            digest,
            created: format!("{now:.0}"),
            source,
            changed: String::new(),
            cause: String::new(),
            outcome: RolloutOutcome::Rolling,
            approvals: Vec::new(),
            pins: Vec::new(),
        });
        if self.revisions.len() > KEPT {
            let oldest = self
                .revisions
                .iter()
                .position(|revision| Some(&revision.digest) != self.good.as_ref());
            self.revisions.remove(oldest.unwrap_or(0));
        }
        self.warnings.clear();
        self.start_over(now);
        if let Some(why) = halt {
            self.fail(why);
        }
    }

    /// Gives a new change cause to the latest revision. One that was left on the Addon would
    /// explain an earlier change.
    pub fn note_cause(&mut self, cause: &str) {
        let is_new = std::mem::replace(&mut self.cause, cause.to_owned()) != cause;
        if let Some(latest) = (self.revisions.last_mut()).filter(|_| is_new && !cause.is_empty()) {
            cause.clone_into(&mut latest.cause);
        }
    }

    /// Removes and returns the cause of the revision's last halt, if it had one.
    fn take_halt(&mut self, digest: &str) -> Option<String> {
        let known = self.halted.iter().position(|(halted, _)| halted == digest);
        let why = known.map(|at| self.halted.remove(at).1);
        self.halted.drain(..self.halted.len().saturating_sub(HALTS));
        // Version 0.1.0 kept only the outcome.
        let has_failed = self
            .find(digest)
            .is_some_and(|it| it.outcome == RolloutOutcome::Failed);
        why.or_else(|| has_failed.then(|| UNKNOWN_CAUSE.to_owned()))
    }

    pub fn warn(&mut self, warning: &str) {
        let warning = pennant_api::text::clip(warning, WARNING_BYTES);
        if self.warnings.len() < WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Acts on `pennant.dev/retry`, and returns whether its value was new.
    pub fn retry(&mut self, request: &str, now: Timestamp) -> bool {
        let is_new = !request.is_empty() && request != self.retried;
        if is_new {
            request.clone_into(&mut self.retried);
            if self.halt.is_some() {
                self.start_over(now);
            }
        }
        is_new
    }

    pub fn fail(&mut self, why: String) {
        self.halt = Some(why);
        self.mark(RolloutOutcome::Failed);
    }

    pub fn finish(&mut self) {
        (self.good, self.halt) = (Some(self.latest().to_owned()), None);
        self.passed.clear();
        self.mark(RolloutOutcome::Good);
    }

    fn start_over(&mut self, now: Timestamp) {
        (self.halt, self.attempt) = (None, now);
        self.passed.clear();
        self.mark(RolloutOutcome::Rolling);
    }

    fn mark(&mut self, outcome: RolloutOutcome) {
        if let Some(latest) = self.revisions.last_mut() {
            latest.outcome = outcome;
        }
    }
}

#[cfg(test)]
impl History {
    /// A name that starts with `g` is a revision that completed, unless it ends with `?`.
    pub fn of(names: &[&str]) -> Self {
        let mut history = Self::default();
        for name in names {
            history.begin(
                name.trim_end_matches('?').to_string(),
                String::new(),
                Timestamp::UNIX_EPOCH,
            );
            if name.starts_with('g') && !name.ends_with('?') {
                history.finish();
            }
        }
        history
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_are_kept_and_the_last_good_one_is_among_them() {
        let bad: Vec<String> = (0..15).map(|n| format!("bad{n}")).collect();
        let history = History::of(&Vec::from_iter(
            ["g1", "g2"]
                .into_iter()
                .chain(bad.iter().map(String::as_str)),
        ));
        assert_eq!((history.revisions.len(), history.number()), (10, 17));
        assert_eq!(history.revisions[0].digest, "g2");
    }

    #[test]
    fn only_going_back_to_the_last_good_revision_skips_the_soak() {
        let proven = |names: &[&str]| History::of(names).proven;
        assert!(proven(&["g1", "bad", "g1?"]) && proven(&["g1", "g2", "g1?"]));
        assert!(!proven(&["g1", "g2", "g1", "g2?"]));
        assert!(!proven(&["g1", "g2", "bad", "g1?"]) && !proven(&["g1", "bad", "other", "bad"]));
    }

    #[test]
    fn a_good_revision_stays_good_if_going_back_to_it_is_cut_short() {
        let history = History::of(&["g0", "g1", "bad", "g1?", "fix"]);
        assert_eq!(history.find("g1").unwrap().outcome, RolloutOutcome::Good);
    }

    #[test]
    fn a_halt_comes_back_with_its_revision_until_it_is_retried() {
        let begin = |history: &mut History, name: &str| {
            history.begin(name.into(), String::new(), Timestamp::UNIX_EPOCH);
            history.halt.clone()
        };
        let mut history = History::of(&["g1", "bad"]);
        history.fail("why".into());
        for n in 0..2 * KEPT {
            assert_eq!(begin(&mut history, &format!("fix{n}")), None);
        }
        assert_eq!(begin(&mut history, "bad").as_deref(), Some("why"));
        history.retry("1", Timestamp::UNIX_EPOCH);
        assert_eq!(
            (begin(&mut history, "g1"), begin(&mut history, "bad")),
            (None, None)
        );

        let mut history = History::of(&["g1", "bad", "g1?"]);
        history.fail("an outage".into());
        assert_eq!(
            (begin(&mut history, "fix"), begin(&mut history, "g1")),
            (None, None)
        );
    }

    #[test]
    fn a_change_cause_explains_only_the_revision_that_it_came_with() {
        let mut history = History::default();
        for (digest, cause) in [("a", "one"), ("b", "one"), ("c", "two"), ("d", "")] {
            history.begin(digest.into(), String::new(), Timestamp::UNIX_EPOCH);
            history.note_cause(cause);
        }
        let causes = Vec::from_iter(history.revisions.iter().map(|it| it.cause.as_str()));
        assert_eq!(causes, ["one", "", "two", ""]);
    }

    #[test]
    fn a_team_inherits_only_its_own_history() {
        let mut history = History::of(&["g1"]);
        history.owner = ("old".into(), Some("a".into()));
        let asks = [
            ("old", Some("b")),
            ("new", Some("a")),
            ("new", None),
            ("new", Some("b")),
        ];
        assert_eq!(
            asks.map(|(uid, team)| history.is_closed_to(uid, team)),
            [false, false, false, true]
        );
    }

    #[test]
    fn the_stored_form_stays_readable() {
        let stored = r#"{"revisions":[{"number":3,"digest":"d","created":"2030-01-01T00:00:00Z","source":"template","outcome":"Failed"}],
            "good":"c","passed":["canary"],"halt":"why","proven":false,"attempt":"2030-01-01T00:00:00Z","retried":"1","promoted":"3/canary"}"#;
        let history: History = serde_json::from_str(stored).unwrap();
        assert_eq!(
            serde_json::json!(history),
            stored.parse::<serde_json::Value>().unwrap()
        );
    }
}
