//! Detects an agent's key in use on more than one physical cluster. Pure.
//!
//! A key copied to another cluster comes with another cluster ID. A clone has the same ID, but is
//! caught when a replaced process reconnects, which the agent's Lease prevents in one cluster.

use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    cluster::{Caller, Conflict, EnrolledKey, InstanceStatus},
    digest::Digest,
};

/// Longer than an agent's longest wait between attempts to connect, with [`SEEN_INTERVAL`] on top.
const GONE_AFTER: SignedDuration = SignedDuration::from_secs(45);
/// How often a refused caller's time is updated, so that not every attempt costs a write.
const SEEN_INTERVAL: SignedDuration = SignedDuration::from_secs(10);
const PROCESSES: usize = 4;
/// The longest cluster ID that the CRD allows.
pub const ID_BYTES: usize = 64;

/// The identity in an agent's Hello. Version 0.1.0 leaves both fields empty.
#[derive(Clone, Copy)]
pub struct AgentIdentity<'a> {
    pub cluster_id: &'a str,
    pub process: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    Admit,
    Refuse,
}

/// Whether the key's cluster ID and `cluster_id` are both known, and differ.
pub fn is_on_other_cluster(key: &EnrolledKey, cluster_id: &str) -> bool {
    !key.cluster_id.is_empty() && !cluster_id.is_empty() && key.cluster_id != cluster_id
}

pub fn conflict_message(cluster: &str) -> String {
    format!(
        "the identity of {cluster} is in use on another cluster than its own, as after a restore from a snapshot, so \
         it gets no orders and no pause is safe; stop the copy's agent, or give the right one a new key with \
         `pennant cluster join {cluster}` or a token from `pennant token create {cluster} --replace`"
    )
}

/// Records an attempt to connect with `key` in its instance's entry.
pub fn admit(
    entry: &mut InstanceStatus,
    key: &EnrolledKey,
    agent: AgentIdentity<'_>,
    now: Timestamp,
) -> Admission {
    let process = Digest::of_parts([&key.sha256, agent.cluster_id, agent.process]).short();
    let age = |caller: &Caller| now.duration_since(caller.seen.parse().unwrap_or_default());
    let seen = |process: &String| Caller {
        process: process.clone(),
        seen: format!("{now:.0}"),
    };
    let conflict = entry.conflict.take().filter(|it| it.key == key.sha256);
    let mut callers = conflict.map(|it| it.callers).unwrap_or_default();
    callers.retain(|it| age(it) < GONE_AFTER);
    if let Some((successor, earlier)) = entry.processes.split_last()
        && !agent.process.is_empty()
        && earlier.contains(&process)
    {
        callers.push(seen(successor));
    }
    if !is_on_other_cluster(key, agent.cluster_id) && callers.iter().all(|it| it.process == process)
    {
        // An agent without its Lease replaces no process. One of version 0.1.0 may have.
        if !agent.process.is_empty() || agent.cluster_id.is_empty() {
            entry.processes.retain(|it| *it != process);
            entry.processes.push(process);
            keep_last(&mut entry.processes);
        }
        return Admission::Admit;
    }
    if !callers
        .iter()
        .any(|it| it.process == process && age(it) < SEEN_INTERVAL)
    {
        callers.retain(|it| it.process != process);
        callers.push(seen(&process));
        keep_last(&mut callers);
    }
    if std::mem::take(&mut entry.connected) {
        entry.since = Some(format!("{now:.0}"));
    }
    (entry.stream, entry.processes) = (None, Vec::new());
    entry.conflict = Some(Conflict {
        key: key.sha256.clone(),
        callers,
    });
    Admission::Refuse
}

fn keep_last<T>(list: &mut Vec<T>) {
    list.drain(..list.len().saturating_sub(PROCESSES));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each attempt is `<key><cluster><process>@<second>`. The key belongs to the cluster `x`, and
    /// `-` is an agent of version 0.1.0.
    fn admitted(attempts: &str) -> String {
        let mut entry = InstanceStatus::default();
        let admission = |attempt: &str| {
            let (who, second) = attempt.split_once('@').unwrap();
            let key = EnrolledKey {
                sha256: who[..1].into(),
                cluster_id: "x".into(),
                ..EnrolledKey::default()
            };
            let agent = AgentIdentity {
                cluster_id: who[1..2].trim_matches('-'),
                process: &who[2..],
            };
            match admit(
                &mut entry,
                &key,
                agent,
                Timestamp::from_second(second.parse().unwrap()).unwrap(),
            ) {
                Admission::Admit => 'y',
                Admission::Refuse => 'n',
            }
        };
        attempts.split(' ').map(admission).collect()
    }

    #[test]
    fn restarts_and_reconnections_are_no_conflict() {
        assert_eq!(admitted("1xa@0 1xa@1 1xb@2 1xc@3 1xc@4"), "yyyyy");
        assert_eq!(admitted("1xa@0 1x@1 1xa@2 1x@3"), "yyyy");
        assert_eq!(admitted("1xa@0 2xb@1 3xa@2"), "yyy");
        assert_eq!(admitted("1-@0 1xa@1 1-@2 1xb@3"), "yyyy");
    }

    #[test]
    fn clones_are_refused_until_one_is_left_or_has_a_new_key() {
        assert_eq!(
            admitted("1xa@0 1xb@1 1xa@2 1xb@3 1xb@30 1xa@60 1xa@74 1xa@75"),
            "yynnnnny"
        );
        assert_eq!(admitted("1xa@0 1-@1 1xa@2 1-@3"), "yynn");
        assert_eq!(admitted("1xa@0 1xb@1 1xc@2 1xa@3 2xa@4"), "yyyny");
    }

    #[test]
    fn another_cluster_is_never_let_in_and_holds_the_right_one_back_while_it_tries() {
        assert_eq!(
            admitted("1xa@0 1yb@1 1xa@2 1xa@46 1yb@999 1yb@9999"),
            "ynnynn"
        );
    }
}
