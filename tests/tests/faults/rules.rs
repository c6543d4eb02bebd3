//! Checks that the audit logs show no broken rule. The numbers are those of docs/concepts.md.

use std::collections::BTreeSet;

use jiff::Timestamp;
use pennant_lab::AuditEvent;
use serde_json::Value;

use crate::{
    CLUSTERS, addons,
    expected::Expected,
    history::{self, History, is_by_agent, is_done, is_on_object, object, revision},
    run::Tally,
    works,
};

pub struct Checks<'a> {
    pub expected: &'a Expected,
    pub hub: &'a History,
    /// The clusters' histories, in the order of [`CLUSTERS`].
    pub clusters: &'a [History; 3],
    pub tally: &'a mut Tally,
    pub wrong: Vec<String>,
}

impl Checks<'_> {
    pub fn assert_all(mut self) {
        self.ready_is_true();
        for (stage, history) in self.clusters.iter().enumerate() {
            let cluster = CLUSTERS[stage];
            self.pauses_stop_writes(cluster, history);
            self.deletes_are_ordered(cluster, history);
            self.kept_edits_last(cluster, history);
            self.passwords_last(cluster, history);
            self.updates_wait_their_turn(stage, history);
        }
        assert!(self.wrong.is_empty(), "{}", self.wrong.join("\n"));
    }

    fn check(&mut self, what: &'static str, holds: bool, place: &str, write: &AuditEvent) {
        *self.tally.checked.entry(what).or_default() += 1;
        let AuditEvent {
            received,
            verb,
            uri,
            request,
            ..
        } = write;
        if !holds {
            self.wrong.push(format!(
                "wrong: {what}; {place}: {received} {verb} {uri} {request}"
            ));
        }
    }

    /// Rule 1. A work's object may be deleted once for each time that it stopped being wanted. An
    /// Addon's object may be deleted if it is a hook, or if the cluster has left its revision.
    fn deletes_are_ordered(&mut self, cluster: &str, history: &History) {
        let mut dropped = self.expected.dropped.clone();
        for write in history.agent_writes().filter(|it| it.verb == "delete") {
            let is_ordered = match write.namespace.as_str() {
                works::NAMESPACE => {
                    let times = dropped.entry((cluster.to_owned(), write.name.clone()));
                    let times = times.or_default();
                    !times.is_empty() && times.remove(0) <= write.received
                }
                addons::NAMESPACE => match addons::revision_of_object(&write.name) {
                    Some((addon, own)) => {
                        let now = (write.received, write.received);
                        history.had(&addons::settings(addon), now, |it| {
                            revision(it) != Some(own)
                        })
                    }
                    None => write.resource == "jobs",
                },
                "pennant-system" => continue,
                _ => write.resource == "appliedworks",
            };
            self.check(
                "deletes, against the orders given",
                is_ordered,
                cluster,
                write,
            );
        }
    }

    /// Rule 2. No write starts, or is still in flight, during an acknowledged pause.
    fn pauses_stop_writes(&mut self, cluster: &str, history: &History) {
        for write in (history.recent.iter()).filter(|it| is_by_agent(it) && is_on_object(it)) {
            let broken = self.expected.windows.iter().find(|window| {
                window.cluster == cluster
                    && window.covers(&write.name)
                    && write.received < window.end
                    && write.completed.unwrap_or(write.received) > window.start
            });
            let place = broken.map_or_else(String::new, |it| format!("{cluster}, {}", it.reason));
            self.check(
                "writes, against acknowledged pauses",
                broken.is_none(),
                &place,
                write,
            );
        }
    }

    /// Rule 3. A work or an Addon is Ready only once its clusters have that generation's fields.
    fn ready_is_true(&mut self) {
        for write in &self.hub.recent {
            let conditions = history::status(write).and_then(|it| it["conditions"].as_array());
            let is_ready = |it: &&Value| it["type"] == "Ready" && it["status"] == "True";
            let Some(ready) = conditions.into_iter().flatten().find(is_ready) else {
                continue;
            };
            let uid = write.response["metadata"]["uid"]
                .as_str()
                .unwrap()
                .to_owned();
            let generation = ready["observedGeneration"].as_i64().unwrap();
            let Some(order) = self.expected.orders.get(&(uid, generation)) else {
                continue;
            };
            let missing = order.fields.iter().find(|field| {
                let stage = CLUSTERS.iter().position(|it| *it == field.cluster).unwrap();
                let has = |object: &Value| object.pointer(field.pointer) == Some(&field.value);
                !self.clusters[stage].had(&field.object, (order.at, write.received), has)
            });
            let what = match write.resource.as_str() {
                "addons" => "Ready statuses of Addons, against the clusters",
                _ => "Ready statuses of works, against the cluster",
            };
            self.check(what, missing.is_none(), &format!("{missing:?}"), write);
        }
    }

    /// Rule 4. A cluster gets a revision only after the stage before it, its hook and its drain.
    fn updates_wait_their_turn(&mut self, stage: usize, history: &History) {
        let cluster = CLUSTERS[stage];
        for write in history.agent_writes() {
            let (name, at) = (write.name.as_str(), write.received);
            let Some(new) = object(write).and_then(revision) else {
                continue;
            };
            let old = history.applied(name, at).and_then(revision);
            if old == Some(new) {
                continue;
            }
            if stage > 0 {
                let is_sound = !self.expected.broken.contains(&new);
                self.check(
                    "updates, against broken revisions",
                    is_sound,
                    cluster,
                    write,
                );
                let ever = (Timestamp::MIN, at);
                let follows =
                    self.clusters[stage - 1].had(name, ever, |it| revision(it) == Some(new));
                self.check("updates, against the stage before", follows, cluster, write);
            }
            // A write that may or may not have taken effect leaves the state unknown.
            let is = |name: &str, test: &dyn Fn(&Value) -> bool| {
                let mut writes = history.before(name, at);
                let last =
                    writes.find(|it| !is_done(it) || it.verb == "delete" || object(it).is_some());
                last.is_some_and(|it| !is_done(it) || object(it).is_some_and(test))
            };
            if name == "db-settings" {
                let ran =
                    |job: &Value| revision(job) == Some(new) && job["status"]["succeeded"] == 1;
                self.check(
                    "updates, against their hook",
                    is("db-migrate", &ran),
                    cluster,
                    write,
                );
            }
            if old.is_some() && ["db-settings", "pipeline-settings"].contains(&name) {
                let drained =
                    |it: &Value| it["spec"]["paused"] == true && it["status"]["phase"] == "Drained";
                self.check(
                    "updates, against their drain",
                    is("pipeline-main", &drained),
                    cluster,
                    write,
                );
            }
        }
    }

    /// Every write by the work after a kept edit must include the edit.
    fn kept_edits_last(&mut self, cluster: &str, history: &History) {
        // A repair first patches only metadata, and the response to that still shows the hand edit.
        let is_metadata_patch = |write: &AuditEvent| {
            let in_metadata = |it: &Value| {
                it["path"]
                    .as_str()
                    .is_some_and(|path| path.starts_with("/metadata/"))
            };
            write
                .request
                .as_array()
                .is_some_and(|all| all.iter().all(in_metadata))
        };
        for write in history.agent_writes().filter(|it| !is_metadata_patch(it)) {
            let kept = self.expected.kept_at(cluster, write.received);
            if let (Some(edit), Some(applied)) = (kept.get(write.name.as_str()), object(write))
                && write
                    .uri
                    .contains(&format!("fieldManager=pennant%2F{}", edit.work))
            {
                let lasts = applied.pointer(edit.field.pointer) == Some(&edit.field.value);
                self.check("writes, against kept edits", lasts, cluster, write);
            }
        }
    }

    /// The password that the chart looks up never changes. The generated one may change once for
    /// each time that its revision was deployed. The install hook runs only once.
    fn passwords_last(&mut self, cluster: &str, history: &History) {
        for write in history.agent_writes() {
            let Some(applied) = object(write) else {
                continue;
            };
            let earlier = history
                .before(&write.name, write.received)
                .filter(|it| is_done(it));
            let alike = earlier
                .filter_map(object)
                .filter(|it| revision(it) == revision(applied));
            let passwords =
                BTreeSet::from_iter(alike.chain([applied]).map(|it| it["data"].to_string()));
            let holds = match write.name.as_str() {
                "db-password" => passwords.len() == 1,
                "db-cookie" => {
                    passwords.len() <= self.expected.deployed[&revision(applied).unwrap()]
                }
                "db-install" => history.applied(&write.name, write.received).is_none(),
                _ => continue,
            };
            self.check(
                "writes of passwords and install hooks",
                holds,
                cluster,
                write,
            );
        }
    }
}
