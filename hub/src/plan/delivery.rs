//! Decides which orders an agent still needs. An order is the desired state of one work. Pure.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use jiff::Timestamp;
use pennant_api::{Problem, digest::Digest, instance::Instance, limits, pause::Pause};
use pennant_proto::{
    blob::{Blob, Packed},
    v1::{self, hub_message::Message, order::Intent},
};

use crate::{
    model::{AgentReport, Cluster, Connection, SentOrder, StoredBundle, Unplanned, Work},
    work_spec::{Source, Spec},
};

/// The most bytes of blobs to send at a time, so that a pause does not wait long behind them.
pub const BLOBS_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Delivery {
    pub messages: Vec<Message>,
    /// The works whose stored content has to be read first.
    pub reads: Vec<(String, Arc<Spec>)>,
}

/// Works out what to send, and records it as sent. Only the latest state is ever planned, so a
/// slow agent gets no backlog.
pub fn plan(cluster: &mut Cluster, instance: &Instance, now: Timestamp) -> Delivery {
    let mut plan = Delivery::default();
    let Some(mut connection) = cluster.connections.remove(instance) else {
        return plan;
    };
    let mut room = BLOBS_BYTES;
    let names = take_unplanned(cluster, &mut connection);
    // Disown first, since a forgotten work makes room for one that is over the limit.
    plan.messages = disown_orders(cluster, instance, &mut connection, &names);
    let is_own = |work: &Work| work.instance == *instance && !work.finalizer_removed();
    let works = names
        .iter()
        .filter_map(|name| cluster.works.get_key_value(name));
    for (name, work) in works.filter(|(_, work)| is_own(work)) {
        if cluster.namespace.is_none() || !work.has_finalizer() {
            connection.held_back.insert(name.clone());
            continue;
        }
        if work.meta.deleting && !is_removal_safe(work) {
            continue;
        }
        let pauses = pauses_to_send(cluster, name, work, now);
        let payload = Payload::of(work);
        let digest = digest(work, &payload, &pauses);
        let full = connection.sent.len() >= limits::CLUSTER_WORKS;
        match connection.sent.get_mut(name) {
            Some(sent) if sent.is(&digest) => {
                if sent.work.is_none() {
                    sent.work = Some(work.meta.identity());
                    cluster.dirty.insert(name.clone());
                }
                continue;
            }
            None if full => {
                connection.unplanned.add(name);
                continue;
            }
            _ => {}
        }
        let Some((intent, bundle)) = payload.intent() else {
            connection.held_back.insert(name.clone());
            if matches!(work.stored, StoredBundle::Unread) {
                plan.reads.push((name.clone(), work.spec.clone()));
            }
            continue;
        };
        let ahead = (bundle.as_ref())
            .and_then(|bundle| blobs_to_send_ahead(bundle, connection.sent.get(name), &mut room));
        let order = order_for(work, intent, &pauses, ahead.unwrap_or_default());
        let sent = SentOrder {
            work: Some(work.meta.identity()),
            bundle,
            ..SentOrder::default()
        };
        plan.messages
            .push(send(&mut connection, name, digest, order, sent));
        cluster.dirty.insert(name.clone());
    }
    for (name, _) in &plan.reads {
        if let Some(work) = cluster.works.get_mut(name) {
            work.stored = StoredBundle::Reading;
        }
    }

    connection.checkpointed &= plan.messages.is_empty();
    if connection.held_back.is_empty() && !connection.checkpointed {
        connection.checkpointed = true;
        plan.messages.push(Message::Checkpoint(v1::Checkpoint {}));
    }
    cluster.connections.insert(instance.clone(), connection);
    plan
}

/// The names of the works whose orders may be out of date.
fn take_unplanned(cluster: &Cluster, connection: &mut Connection) -> BTreeSet<String> {
    let names = match std::mem::replace(&mut connection.unplanned, Unplanned::Only(BTreeSet::new()))
    {
        Unplanned::All => {
            let known = cluster.works.keys().chain(connection.sent.keys());
            known.chain(&connection.held_back).cloned().collect()
        }
        Unplanned::Only(names) => names,
    };
    for name in &names {
        connection.held_back.remove(name);
    }
    names
}

/// A removal waits until it has been checked, its options can be read, and no status says paused.
fn is_removal_safe(work: &Work) -> bool {
    let says_paused = !work.status.pauses.is_empty() || !work.meta.acknowledging.is_empty();
    work.removal_checked.is_some() && work.spec.readable && !says_paused
}

fn order_for(work: &Work, intent: Intent, pauses: &[Pause], ahead: Vec<v1::Chunk>) -> v1::Order {
    v1::Order {
        ahead,
        instance: work.instance.wire(),
        uid: work.meta.uid.clone(),
        generation: work.meta.generation,
        pauses: pauses.iter().map(Into::into).collect(),
        options: work.spec.options.clone(),
        features: work.spec.features.iter().map(|&it| it.into()).collect(),
        intent: Some(intent),
        ..v1::Order::default()
    }
}

/// The blobs that the agent lacks, if that is known and they all fit in `room`.
fn blobs_to_send_ahead(
    bundle: &Arc<Packed>,
    before: Option<&SentOrder>,
    room: &mut usize,
) -> Option<Vec<v1::Chunk>> {
    let held = match before {
        Some(sent) => Some(sent.bundle.as_ref().filter(|it| !Arc::ptr_eq(it, bundle))?),
        None => None,
    };
    let lacks = |blob: &&Blob| held.is_none_or(|held| held.get(&blob.digest).is_none());
    let (mut chunks, mut left) = (Vec::new(), *room);
    for blob in bundle.blobs().filter(lacks) {
        left = left.checked_sub(blob.compressed.len())?;
        chunks.push(blob.chunk(0..blob.compressed.len()));
    }
    *room = left;
    Some(chunks)
}

/// Whether a work that the agent holds no longer exists on the hub.
pub fn is_orphan(cluster: &Cluster, name: &str) -> bool {
    cluster
        .works
        .get(name)
        .is_none_or(|work| work.finalizer_removed())
}

/// Returns orders for works that the agent holds but must not run: orphans and other instances'.
fn disown_orders(
    cluster: &Cluster,
    instance: &Instance,
    connection: &mut Connection,
    names: &BTreeSet<String>,
) -> Vec<Message> {
    let disown = |name: &str| match cluster
        .works
        .get(name)
        .filter(|work| !work.finalizer_removed())
    {
        None => Some((Digest::of(b"orphan"), Intent::Orphan(v1::Orphan {}))),
        Some(work) if work.instance == *instance => None,
        Some(_) => Some((Digest::of(b"release"), Intent::Release(v1::Release {}))),
    };
    let tell = |name: &String| {
        let (sent, (digest, intent)) = (connection.sent.get(name)?, disown(name)?);
        if matches!(sent.report, Some(AgentReport::Forgotten)) {
            connection.sent.remove(name);
            return None;
        }
        let order = v1::Order {
            instance: instance.wire(),
            intent: Some(intent),
            ..v1::Order::default()
        };
        (!sent.is(&digest)).then(|| send(connection, name, digest, order, SentOrder::default()))
    };
    names.iter().filter_map(tell).collect()
}

fn send(
    connection: &mut Connection,
    name: &str,
    digest: Digest,
    mut order: v1::Order,
    mut sent: SentOrder,
) -> Message {
    connection.serial += 1;
    order.work = name.to_owned();
    order.serial = connection.serial;
    order.digest = Bytes::copy_from_slice(&digest.0);
    sent.serial = order.serial;
    sent.digest = order.digest.clone();
    connection.sent.insert(name.to_owned(), sent);
    Message::Order(order)
}

/// A lifted pause is still sent for as long as any status acknowledges it. So `Paused=True` on
/// the hub always means that the agent has not been told to resume.
fn pauses_to_send(cluster: &Cluster, name: &str, work: &Work, now: Timestamp) -> Vec<Pause> {
    let stops = |pause: &&Pause| pause.scope.is_on_hub() && pause.stops_writes(now);
    let mut pauses: Vec<Pause> = cluster.pauses(name, work).filter(stops).cloned().collect();
    if pauses.is_empty() {
        let on_cluster = (cluster.managed.iter()).flat_map(|managed| {
            managed
                .status
                .pauses
                .iter()
                .chain(&managed.meta.acknowledging)
        });
        let on_work = work.status.pauses.iter().chain(&work.meta.acknowledging);
        let on_addon = cluster
            .addon_pauses(name, work)
            .into_iter()
            .flat_map(|pauses| &pauses.acknowledged);
        for pause in on_work.chain(on_cluster).chain(on_addon).filter(stops) {
            if !pauses.contains(pause) {
                pauses.push(pause.clone());
            }
        }
    }
    pauses
}

enum Payload<'a> {
    Nil,
    Empty,
    Remove,
    /// `None` until the bundle's stored content has been read.
    Bundle(Option<&'a Arc<Packed>>),
    Unavailable(&'a Problem),
}

impl<'a> Payload<'a> {
    fn of(work: &'a Work) -> Self {
        match (&work.spec.source, &work.stored) {
            _ if work.meta.deleting => Self::Remove,
            (Source::Nil, _) => Self::Nil,
            (Source::Empty, _) => Self::Empty,
            (Source::Inline(packed), _) | (_, StoredBundle::Read(packed)) => {
                Self::Bundle(Some(packed))
            }
            (Source::Invalid(problem), _) | (_, StoredBundle::Failed(problem)) => {
                Self::Unavailable(problem)
            }
            (Source::Stored { .. }, StoredBundle::Unread | StoredBundle::Reading) => {
                Self::Bundle(None)
            }
        }
    }

    fn intent(&self) -> Option<(Intent, Option<Arc<Packed>>)> {
        let intent = match *self {
            Self::Nil => Intent::Nil(v1::Nil {}),
            Self::Empty => Intent::Empty(v1::Empty {}),
            Self::Remove => Intent::Remove(v1::Remove {}),
            Self::Unavailable(problem) => Intent::Unavailable(v1::Unavailable {
                reason: problem.reason.to_string(),
                message: problem.message.clone(),
            }),
            Self::Bundle(packed) => {
                let pages = packed?
                    .pages()
                    .iter()
                    .map(|page| Bytes::copy_from_slice(&page.0));
                let intent = Intent::Bundle(v1::Bundle {
                    pages: pages.collect(),
                });
                return Some((intent, packed.cloned()));
            }
        };
        Some((intent, None))
    }
}

/// Digests an order from the spec and not from the content that it names, so that a restarted hub
/// need not read content to see that an agent is up to date.
fn digest(work: &Work, payload: &Payload<'_>, pauses: &[Pause]) -> Digest {
    let outcome = match payload {
        Payload::Remove => "remove",
        Payload::Unavailable(problem) => &problem.message,
        Payload::Nil | Payload::Empty | Payload::Bundle(_) => "",
    };
    let generation = work.meta.generation.to_be_bytes();
    let fixed = [
        work.meta.uid.as_bytes(),
        &generation,
        &work.spec.digest.0,
        outcome.as_bytes(),
    ];
    Digest::of_parts(
        fixed
            .into_iter()
            .chain(work.instance.label().map(str::as_bytes))
            .chain(pauses.iter().map(|pause| pause.id.as_bytes())),
    )
}

#[cfg(test)]
mod tests {
    use pennant_api::pause::Scope;
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{NOW, app, cluster, connection, join, pause};

    /// The planned messages in short: an intent and its number of pauses, or a checkpoint.
    fn next(cluster: &mut Cluster) -> Vec<String> {
        next_for(cluster, &Instance::default())
    }

    fn next_for(cluster: &mut Cluster, instance: &Instance) -> Vec<String> {
        let short = |message: Message| match message {
            Message::Order(order) => {
                let intent = format!("{:?}", order.intent.unwrap());
                format!(
                    "{} {}",
                    intent.split('(').next().unwrap(),
                    order.pauses.len()
                )
            }
            _ => "checkpoint".to_owned(),
        };
        cluster.replan(Some("app"));
        plan(cluster, instance, NOW)
            .messages
            .into_iter()
            .map(short)
            .collect()
    }

    #[test]
    fn a_reconnect_with_nothing_changed_sends_only_a_checkpoint() {
        let mut cluster = cluster();
        assert_eq!(next(&mut cluster), ["Empty 0", "checkpoint"]);
        assert!(next(&mut cluster).is_empty());

        let digest = connection(&mut cluster).sent["app"].digest.clone();
        let sent = [(
            "app".into(),
            SentOrder {
                digest,
                ..SentOrder::default()
            },
        )]
        .into();
        *connection(&mut cluster) = Connection {
            sent,
            ..Connection::default()
        };
        assert_eq!(next(&mut cluster), ["checkpoint"]);
    }

    #[test]
    fn blobs_go_ahead_only_if_the_agent_is_known_to_lack_them_and_they_fit() {
        let pack = |texts: &[&str]| {
            let blobs = texts.iter().map(|it| Blob::new(it.as_bytes()).unwrap());
            Arc::new(Packed::new(blobs.collect()).unwrap())
        };
        let (old, new) = (pack(&["a", "b"]), pack(&["a", "c"]));
        let count = |before: Option<Option<&Arc<Packed>>>, mut room| {
            let sent = before.map(|bundle| SentOrder {
                bundle: bundle.cloned(),
                ..SentOrder::default()
            });
            blobs_to_send_ahead(&new, sent.as_ref(), &mut room).map(|chunks| chunks.len())
        };
        // Two objects and their page, then one and the page.
        assert_eq!(count(None, BLOBS_BYTES), Some(3));
        assert_eq!(count(Some(Some(&old)), BLOBS_BYTES), Some(2));
        assert_eq!(count(Some(Some(&new)), BLOBS_BYTES), None);
        assert_eq!(count(Some(None), BLOBS_BYTES), None);
        assert_eq!(count(None, 50), None);
    }

    #[test]
    fn a_resume_waits_until_no_status_says_paused() {
        let mut cluster = cluster();
        let paused = pause(Scope::ManifestWork, "true");
        app(&mut cluster).meta.pause = Some(paused.clone());
        assert_eq!(next(&mut cluster), ["Empty 1", "checkpoint"]);

        app(&mut cluster).meta.pause = None;
        app(&mut cluster).meta.acknowledging = vec![paused.clone()];
        assert!(next(&mut cluster).is_empty());
        app(&mut cluster).meta.acknowledging.clear();
        app(&mut cluster).status.pauses = vec![paused];
        assert!(next(&mut cluster).is_empty());
        app(&mut cluster).status.pauses.clear();
        assert_eq!(next(&mut cluster), ["Empty 0", "checkpoint"]);
    }

    #[test]
    fn a_deletion_is_ordered_only_once_it_is_checked_and_no_status_says_paused() {
        let mut cluster = cluster();
        next(&mut cluster);
        app(&mut cluster).meta.deleting = true;
        assert!(next(&mut cluster).is_empty());
        app(&mut cluster).removal_checked = Some(NOW);
        app(&mut cluster).status.pauses = vec![pause(Scope::ManifestWork, "true")];
        assert!(next(&mut cluster).is_empty());
        app(&mut cluster).status.pauses.clear();
        assert_eq!(next(&mut cluster), ["Remove 0", "checkpoint"]);
    }

    #[test]
    fn a_work_that_vanishes_is_an_orphan_not_a_removal() {
        let mut cluster = cluster();
        next(&mut cluster);
        cluster.works.clear();
        assert_eq!(next(&mut cluster), ["Orphan 0", "checkpoint"]);
        assert!(next(&mut cluster).is_empty());
    }

    #[test]
    fn a_work_that_moves_is_released_by_one_instance_and_ordered_from_the_other() {
        let mut cluster = cluster();
        let b = join(&mut cluster, "b");
        next(&mut cluster);
        assert_eq!(next_for(&mut cluster, &b), ["checkpoint"]);

        app(&mut cluster).instance = b.clone();
        assert_eq!(next(&mut cluster), ["Release 0", "checkpoint"]);
        assert_eq!(next_for(&mut cluster, &b), ["Empty 0", "checkpoint"]);
        connection(&mut cluster).sent.get_mut("app").unwrap().report = Some(AgentReport::Forgotten);
        assert!(next(&mut cluster).is_empty() && connection(&mut cluster).sent.is_empty());

        app(&mut cluster).instance = Instance::default();
        assert_eq!(next(&mut cluster), ["Empty 0", "checkpoint"]);
    }

    #[test]
    fn no_checkpoint_while_a_work_is_held_back() {
        let mut cluster = cluster();
        let finalizers = std::mem::take(&mut app(&mut cluster).finalizers);
        assert!(next(&mut cluster).is_empty());

        let refs = format!(
            r#"{{"workload":{{"contentRefs":[{{"digest":"sha256:{}"}}]}}}}"#,
            Digest::of(b"")
        );
        app(&mut cluster).finalizers = finalizers;
        app(&mut cluster).spec = Arc::new(Spec::read(&refs));
        cluster.replan(Some("app"));
        let first = plan(&mut cluster, &Instance::default(), NOW);
        assert_eq!((first.messages.len(), first.reads.len()), (0, 1));
        cluster.replan(Some("app"));
        assert!(
            plan(&mut cluster, &Instance::default(), NOW)
                .reads
                .is_empty()
        );

        cluster.works.clear();
        cluster.replan(None);
        let last = plan(&mut cluster, &Instance::default(), NOW).messages;
        assert_eq!(last, [Message::Checkpoint(v1::Checkpoint {})]);
    }

    #[test]
    fn a_work_over_the_limit_takes_the_first_place_that_is_freed() {
        let mut cluster = cluster();
        let others = (0..limits::CLUSTER_WORKS).map(|n| (format!("w{n}"), SentOrder::default()));
        connection(&mut cluster).sent.extend(others);
        assert!(!next(&mut cluster).contains(&"Empty 0".to_owned()));

        connection(&mut cluster).sent.get_mut("w0").unwrap().report = Some(AgentReport::Forgotten);
        cluster.replan(Some("w0"));
        assert_eq!(next(&mut cluster), ["Empty 0", "checkpoint"]);
    }

    /// Applies one of the events that can happen to a single work.
    fn happen(to: &mut Cluster, name: &str, event: u8) {
        if event == 0 {
            let work = cluster().works.remove("app").unwrap();
            to.works.entry(name.to_owned()).or_insert(work);
        }
        if let Some(sent) = connection(to).sent.get_mut(name).filter(|_| event == 1) {
            sent.report = Some(AgentReport::Forgotten);
        }
        let Some(work) = to.works.get_mut(name) else {
            return;
        };
        let paused = pause(Scope::ManifestWork, "true");
        match event {
            2 => work.meta.generation += 1,
            3 => work.meta.pause = work.meta.pause.take().xor(Some(paused)),
            4 => work.status.pauses = Vec::from_iter(work.meta.pause.clone()),
            5 => work.meta.deleting = true,
            6 => work.removal_checked = Some(NOW),
            7 => work.finalizers.clear(),
            8 => work.finalizers = vec![pennant_api::names::FINALIZER.into()],
            9 => work.instance = "b".parse().unwrap(),
            10 => work.instance = Instance::default(),
            11 => drop(to.works.remove(name)),
            _ => {}
        }
    }

    proptest! {
        #[test]
        fn looking_at_the_changed_works_sends_what_looking_at_all_would(
            batches in prop::collection::vec(prop::collection::vec(("app|x|y", 0..12u8), 0..4), 0..60),
        ) {
            let (mut some, mut all, own) = (cluster(), cluster(), Instance::default());
            for batch in batches {
                for (name, event) in batch {
                    happen(&mut some, &name, event);
                    some.replan(Some(&name));
                    happen(&mut all, &name, event);
                }
                all.replan(None);
                prop_assert_eq!(plan(&mut some, &own, NOW).messages, plan(&mut all, &own, NOW).messages);
            }
        }
    }
}
