//! Which cluster gets which revision next, and when a stage passes or a rollout stops. Pure.

use jiff::{SignedDuration, Timestamp};
use pennant_api::{Problem, Reason, text};
use pennant_render::masking;

use super::{
    history::History,
    member::{Health, Held, Holding, Member, Phase, Proof},
    policy::Policy,
};

/// Longer than an agent's longest wait between attempts to connect. Until then, what a new leader
/// finds in a status may be out of date.
const GRACE: SignedDuration = SignedDuration::from_secs(30);
/// A crash loop is Ready now and then, which can start the deadline anew each time.
const RELAPSES: u32 = 3;

/// What a cluster's work should be. A work that is so already needs no write.
#[derive(Clone, Debug, PartialEq)]
pub enum Wish {
    Revision(String),
    Empty,
    Delete,
}

impl Wish {
    /// Whether it is more than keeping the work as it is.
    pub fn changes(&self, member: &Member) -> bool {
        let phase = member.held().map(|held| held.phase);
        match self {
            Self::Revision(revision) => member.on(revision).is_none(),
            Self::Empty => phase != Some(Phase::Emptied),
            Self::Delete => phase != Some(Phase::Deleting),
        }
    }
}

/// Where a cluster stands with the latest revision, the most pressing first.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// It is no longer selected, and its removal waits for approval.
    RemovalHeld,
    Failed(Reason, String),
    Unrenderable(Problem),
    Barred(Problem),
    Updating(String),
    Removing(String),
    Paused,
    Offline,
    Queued,
    Ready,
}

impl Standing {
    /// For a cluster whose render has no result.
    pub fn of_fault(fault: &Problem, online: bool) -> Self {
        match fault.reason {
            _ if !fault.is_waiting() => Self::Unrenderable(fault.clone()),
            _ if !online => Self::Offline,
            // It keeps its slot and holds its stage, as a work that waits for a dependency does.
            Reason::DependencyNotReady => Self::Updating(fault.message.clone()),
            _ => Self::Barred(fault.clone()),
        }
    }
}

pub struct Setting<'a> {
    pub policy: &'a Policy,
    pub now: Timestamp,
    /// When this process began to lead, or got its API server back.
    pub leading_since: Timestamp,
    /// The value of `pennant.dev/promote`.
    pub promote: &'a str,
    /// The value of `pennant.dev/approve`.
    pub approve: &'a str,
    /// The Addon is being deleted.
    pub deleting: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// One for each member.
    pub standings: Vec<Standing>,
    /// One for each member. `None` leaves its work as it is.
    pub wishes: Vec<Option<Wish>>,
    /// `None` once the rollout is over.
    pub stage: Option<usize>,
    pub soak_ends: Option<Timestamp>,
    /// Why the stage cannot pass until someone acts.
    pub impasse: Option<Impasse>,
    /// When a deadline or a soak ends.
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Impasse {
    EmptyStage,
    /// Each cluster of it that is Ready has a patch that hides the change.
    Masked,
}

struct Planner<'a> {
    setting: &'a Setting<'a>,
    members: &'a [Member],
    history: &'a mut History,
    plan: Plan,
}

/// Moves `history` on, and says what to write.
pub fn plan(setting: &Setting<'_>, members: &[Member], history: &mut History) -> Plan {
    let plan = Plan {
        wishes: vec![None; members.len()],
        ..Plan::default()
    };
    let mut planner = Planner {
        setting,
        members,
        history,
        plan,
    };
    if !setting.deleting {
        let (removals, limit) = (&mut planner.history.removals, &setting.policy.removal_limit);
        planner.plan.wake = removals.review(members, limit, setting.approve, setting.now);
    }
    planner.judge_all();
    if !setting.deleting && !planner.history.is_over() {
        planner.advance();
        planner.judge_all();
    }
    planner.remove();
    planner.update();
    planner.plan
}

fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

impl<'a> Planner<'a> {
    fn has_passed(&mut self, time: Timestamp) -> bool {
        let passed = self.setting.now >= time;
        if !passed {
            self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
        }
        passed
    }

    /// When a time that began at `since` is up. One that began under another leader ends only
    /// once the agents have had their chance to speak.
    fn end_of(&self, since: Timestamp, time: SignedDuration) -> Timestamp {
        let Setting {
            policy,
            leading_since,
            ..
        } = *self.setting;
        let settled = if since < leading_since {
            later(leading_since, GRACE.min(policy.deadline))
        } else {
            since
        };
        later(since, time).max(settled)
    }

    fn is_late(&mut self, since: Timestamp) -> bool {
        let policy = self.setting.policy;
        policy.is_gradual() && self.has_passed(self.end_of(since, policy.deadline))
    }

    fn is_rolling(&self) -> bool {
        self.setting.policy.is_gradual() && !self.history.is_over()
    }

    /// Whether a work of the latest revision is a test of it. On the way back to a good revision,
    /// those that never left it are not.
    fn is_tried(&self, held: &Held) -> bool {
        self.is_rolling() && (held.updated >= self.history.began() || !self.history.proven)
    }

    fn selected(&self) -> impl Iterator<Item = (usize, &'a Member, &Standing)> {
        (self.members.iter().zip(&self.plan.standings))
            .filter_map(|(member, standing)| Some((member.stage?, member, standing)))
    }

    fn count(&self, is: impl Fn(&Standing) -> bool) -> usize {
        self.selected()
            .filter(|(.., standing)| is(standing))
            .count()
    }

    fn is_within_budget(&self) -> bool {
        let bad = self
            .count(|standing| matches!(standing, Standing::Failed(..) | Standing::Unrenderable(_)));
        bad <= self.setting.policy.failures(self.selected().count())
    }

    fn judge_all(&mut self) {
        let members = self.members;
        let judge = |member: &Member| {
            if member.stage.is_some() {
                self.judge(member)
            } else {
                self.judge_leaver(member)
            }
        };
        self.plan.standings = members.iter().map(judge).collect();
    }

    fn judge(&mut self, member: &Member) -> Standing {
        match (&member.holding, &member.fault) {
            (Holding::Barred(why), _) => return Standing::Barred(why.clone()),
            (
                Holding::Work(Held {
                    phase: Phase::Deleting,
                    ..
                }),
                _,
            ) => {
                return Standing::Barred(Problem::clipped(
                    Reason::Deleting,
                    "its work is being deleted, and will be made again",
                ));
            }
            _ if member.paused => return Standing::Paused,
            (_, Some(fault)) => {
                let missing = member
                    .missing
                    .as_ref()
                    .filter(|_| fault.reason == Reason::DependencyNotReady);
                return match missing.filter(|it| self.has_passed(it.stalls_at())) {
                    Some(missing) => Standing::Failed(Reason::DependencyMissing, missing.message()),
                    None => Standing::of_fault(fault, member.online),
                };
            }
            _ => {}
        }
        let Some(held) = member.on(self.history.target()) else {
            return if member.online || !self.setting.policy.is_gradual() {
                Standing::Queued
            } else {
                Standing::Offline
            };
        };
        let is_tried = self.is_tried(held);
        let (since, waiting) = match &held.health {
            Health::Ready if !is_tried => return Standing::Ready,
            _ if !is_tried && !member.online => return Standing::Offline,
            Health::Stalled(why) | Health::Progressing(why) | Health::Waiting(why)
                if !is_tried && self.is_rolling() =>
            {
                return Standing::Barred(Problem::clipped(Reason::NotReady, why));
            }
            Health::Progressing(what) if is_tried && held.relapses >= RELAPSES => {
                return Standing::Failed(
                    Reason::Flapping,
                    format!("it has stopped being Ready {} times: {what}", held.relapses),
                );
            }
            Health::Stalled(why) => return Standing::Failed(Reason::Stalled, why.clone()),
            Health::Waiting(what) if member.online => return Standing::Updating(what.clone()),
            // The update may be what has cut its network, so it keeps its slot.
            _ if !member.online => {
                let since = if held.health == Health::Ready {
                    member.link_since.max(held.since)
                } else {
                    held.since
                };
                (since, "its agent has gone silent")
            }
            Health::Progressing(what) | Health::Waiting(what) => (held.since, what.as_str()),
            Health::Ready => return Standing::Ready,
        };
        match self.is_late(since.max(self.history.attempt)) {
            true => Standing::Failed(
                Reason::DeadlineExceeded,
                format!(
                    "not Ready within {:#}: {waiting}",
                    self.setting.policy.deadline
                ),
            ),
            false => Standing::Updating(waiting.to_owned()),
        }
    }

    fn judge_leaver(&mut self, member: &Member) -> Standing {
        let Some(held) = member.held() else {
            return Standing::Ready;
        };
        let started = held.phase == Phase::Deleting
            || (held.phase == Phase::Emptied && !self.setting.deleting);
        match &held.health {
            _ if !self.setting.deleting && self.history.removals.holds(&member.name) => {
                Standing::RemovalHeld
            }
            _ if member.paused && !self.setting.deleting && held.phase != Phase::Deleting => {
                Standing::Paused
            }
            _ if !started
                && !member.online
                && held.attached
                && self.setting.policy.is_gradual() =>
            {
                Standing::Offline
            }
            _ if !started => Standing::Queued,
            Health::Stalled(why) => Standing::Failed(Reason::RemovalStalled, why.clone()),
            _ if !member.online && self.is_late(held.since) => Standing::Offline,
            Health::Progressing(what) | Health::Waiting(what) => Standing::Removing(what.clone()),
            Health::Ready => Standing::Removing(String::new()),
        }
    }

    /// Halts the rollout, or passes the stages that are done.
    fn advance(&mut self) {
        let (policy, desired) = (self.setting.policy, self.selected().count());
        // The clusters that are held may come back, and must then find the rollout as it was.
        let is_whole = !self.history.removals.holds_any();
        if is_whole && desired > 0 && self.count(|standing| *standing == Standing::Ready) == desired
        {
            return self.history.finish();
        }
        let failed: Vec<String> = (self.selected())
            .filter_map(|(_, member, standing)| match standing {
                Standing::Failed(_, why) => Some(format!("{}: {why}", member.name)),
                _ => None,
            })
            .collect();
        let halt = |history: &mut History| {
            if history.halt.is_none() && policy.is_gradual() {
                history.fail(text::clip(&text::first_of(&failed), 700));
            }
        };
        if failed.len() > policy.failures(desired) {
            halt(self.history);
        }
        for (n, stage) in policy.stages.iter().enumerate() {
            let is_last = n + 1 == policy.stages.len();
            let mut own: Vec<_> = self.selected().filter(|(stage, ..)| *stage == n).collect();
            // A way back needs no canary.
            let is_spare = own.is_empty() && ((stage.optional && is_whole) || self.history.proven);
            if !is_last && (is_spare || self.history.passed.contains(&stage.name)) {
                continue;
            }
            if is_last && own.is_empty() {
                own = self.selected().collect();
            }
            // The last stage also waits for the latecomers of all the others.
            let mut awaited = self.selected().filter(|(stage, ..)| is_last || *stage == n);
            let busy = awaited.any(|(_, member, standing)| {
                matches!(standing, Standing::Queued | Standing::Updating(_))
                    || member.proof == Proof::Unchecked
            });
            drop(awaited);
            let ready = own.iter().filter(|(_, member, standing)| {
                **standing == Standing::Ready && member.proof == Proof::Counts
            });
            let masked: Vec<String> = (own.iter())
                .filter_map(|(_, member, _)| match &member.proof {
                    Proof::Masked(why) => Some(masking::warning(&member.name, &stage.name, why)),
                    Proof::Counts | Proof::Unchecked => None,
                })
                .collect();
            let is_empty = own.is_empty();
            let ready_since = ready
                .filter_map(|(_, member, _)| Some(member.held()?.since.max(member.link_since)))
                .max();
            // Whatever the budget, a stage that has only failures can go nowhere.
            if !busy
                && ready_since.is_none()
                && own
                    .iter()
                    .any(|(.., standing)| matches!(standing, Standing::Failed(..)))
            {
                halt(self.history);
            }
            let promoted = !is_last
                && self.history.halt.is_none()
                && self.history.promote(self.setting.promote, &stage.name);
            let passes = match ready_since.filter(|_| !busy && self.is_within_budget()) {
                _ if self.history.halt.is_some() || (is_last && !is_whole) => false,
                _ if promoted => true,
                None => false,
                Some(_) if stage.soak.is_zero() || self.history.proven => true,
                Some(since) => {
                    let end = self.end_of(since, stage.soak);
                    self.plan.soak_ends = Some(end).filter(|end| !self.has_passed(*end));
                    self.plan.soak_ends.is_none()
                }
            };
            match (passes, is_last) {
                (false, _) => {
                    let is_masked = !busy && ready_since.is_none() && !masked.is_empty();
                    self.plan.impasse = (is_empty && desired > 0)
                        .then_some(Impasse::EmptyStage)
                        .or(is_masked.then_some(Impasse::Masked));
                    return self.plan.stage = Some(n);
                }
                (true, false) => {
                    masked.iter().for_each(|warning| self.history.warn(warning));
                    self.history.passed.push(stage.name.clone());
                }
                (true, true) => self.history.finish(),
            }
        }
    }

    fn slots(&self) -> usize {
        let taken =
            self.members.iter().zip(&self.plan.standings).filter(
                |(member, standing)| match standing {
                    Standing::RemovalHeld => self.is_undecided(member),
                    Standing::Updating(_) => true,
                    Standing::Paused | Standing::Offline | Standing::Barred(_) => {
                        member.stage.is_some() && self.is_undecided(member)
                    }
                    _ => false,
                },
            );
        (self.setting.policy.concurrency(self.members.len())).saturating_sub(taken.count())
    }

    /// Whether it has got the latest revision and has yet to show that it works. Pausing a cluster
    /// to debug that revision must not send it on to the next.
    fn is_undecided(&self, member: &Member) -> bool {
        let held = member
            .on(self.history.target())
            .filter(|held| self.is_tried(held) && !member.in_review);
        held.is_some_and(|held| held.health != Health::Ready || (member.paused && held.is_drifted))
    }

    fn remove(&mut self) {
        let leavers = || {
            (self.members.iter().zip(&self.plan.standings).enumerate())
                .filter(|(_, (member, _))| member.stage.is_none())
        };
        let busy = leavers().filter(|(_, (_, standing))| {
            matches!(standing, Standing::Removing(_) | Standing::Failed(..))
        });
        let mut slots = self.slots().saturating_sub(busy.count());
        let mut wishes = Vec::new();
        for (n, (member, standing)) in leavers() {
            let Some(held) = member.held() else { continue };
            let wish = match (standing, held.phase) {
                (Standing::Paused, _) => continue,
                (_, Phase::Deleting) => Wish::Delete,
                _ if !held.attached => Wish::Delete,
                (_, Phase::Emptied) if held.health == Health::Ready || self.setting.deleting => {
                    Wish::Delete
                }
                (_, Phase::Emptied) => Wish::Empty,
                (Standing::Queued, Phase::Live)
                    if slots > 0
                        && (self.setting.deleting
                            || self.history.removals.allows(&member.name)) =>
                {
                    slots -= 1;
                    // An empty list waits at the agent for a pause that the hub has not heard of.
                    if self.setting.deleting {
                        Wish::Delete
                    } else {
                        Wish::Empty
                    }
                }
                _ => continue,
            };
            wishes.push((n, wish));
        }
        for (n, wish) in wishes {
            self.plan.wishes[n] = Some(wish);
        }
    }

    fn update(&mut self) {
        let (members, target) = (self.members, self.history.target().to_owned());
        let halted = self.history.halt.is_some();
        let open = !halted && (!self.is_rolling() || self.is_within_budget());
        let renders = self.count(|standing| matches!(standing, Standing::Unrenderable(_))) == 0;
        let good = self
            .history
            .good
            .clone()
            .filter(|good| halted || *good != target);
        let rollback = self
            .history
            .fallback()
            .filter(|_| halted && self.setting.policy.rolls_back())
            .map(str::to_owned);

        let (mut slots, mut newcomer_slots) =
            (self.slots(), self.setting.policy.concurrency(members.len()));
        for (n, member) in members.iter().enumerate() {
            let Some(held) = member.held() else { continue };
            // A removal that is stuck must not keep a fix from the others for ever.
            let removing = matches!(self.plan.standings[n], Standing::Removing(_))
                && !self.is_late(held.since);
            if removing
                || (self.plan.standings[n] == Standing::Queued && self.plan.wishes[n].is_some())
            {
                slots = slots.saturating_sub(1);
            }
            let settling = self.plan.standings[n] == Standing::Queued
                && matches!(held.health, Health::Progressing(_));
            if settling && Some(&held.revision) == good.as_ref() && !self.is_late(held.since) {
                newcomer_slots = newcomer_slots.saturating_sub(1);
            }
        }

        let mut order: Vec<(usize, usize)> = members
            .iter()
            .enumerate()
            .filter_map(|(n, member)| Some((member.stage?, n)))
            .collect();
        order.sort_unstable();
        for (stage, n) in order {
            let (member, standing) = (&members[n], &self.plan.standings[n]);
            let its_turn = open && self.plan.stage.is_none_or(|current| stage <= current);
            // An emptied work that has not let go of its objects yet still counts as its revision.
            let has = member.held().filter(|held| {
                held.phase == Phase::Live
                    || (held.phase == Phase::Emptied && held.health != Health::Ready)
            });
            let revision = match (standing, has, &rollback) {
                // This goes ahead under a pause too, or the resume would remove everything.
                (_, Some(held), _)
                    if held.phase == Phase::Emptied
                        && self.history.find(&held.revision).is_some() =>
                {
                    &held.revision
                }
                // A resume would first apply the work as it is, and not what the diff has shown.
                // Its agent writes nothing yet, so the work need not wait its turn.
                (Standing::Paused, ..) if member.in_review && !halted => &target,
                (Standing::Paused, Some(_), Some(good)) if member.in_review => good,
                (Standing::Paused | Standing::Barred(_), ..) => continue,
                (_, Some(_), Some(good)) => good,
                _ if member.fault.is_some() => continue,
                (Standing::Queued, ..) if its_turn && slots > 0 => {
                    slots -= 1;
                    &target
                }
                (_, Some(held), _)
                    if held.revision == target
                        || (renders && self.history.find(&held.revision).is_some()) =>
                {
                    &held.revision
                }
                (Standing::Queued, None, _) if !its_turn && newcomer_slots > 0 => {
                    let Some(good) = &good else { continue };
                    newcomer_slots -= 1;
                    good
                }
                _ => continue,
            };
            self.plan.wishes[n] = Some(Wish::Revision(revision.clone()));
        }
    }
}
