//! Writes Events beside the controllers, and limits their number. `docs/status.md` has the limits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use pennant_api::{names, text};
use pennant_runtime::{client::Client, log_once::LogOnce};
use tokio::{sync::mpsc, time::Instant};

use super::{Event, Subject, SubjectKind};
use crate::rate_limit::{KeyedLimiter, Rate};

const PER_OBJECT: Rate = Rate::new(50, Duration::from_secs(30));
/// Clusters and works share this, since an outage changes all of them at once.
const FLEET_WIDE: Rate = Rate::new(200, Duration::from_secs(2));
const QUEUED: usize = 1_000;
const DROP_REPORT_INTERVAL: Duration = Duration::from_secs(30);

type Queued = (Subject, Event, Timestamp);

pub struct EventRecorder {
    queue: mpsc::Sender<Queued>,
    per_object: KeyedLimiter<Subject>,
    fleet_wide: KeyedLimiter<()>,
    dropped: Arc<AtomicUsize>,
}

impl EventRecorder {
    fn new() -> (Self, mpsc::Receiver<Queued>) {
        let (queue, receiver) = mpsc::channel(QUEUED);
        let recorder = Self {
            queue,
            per_object: KeyedLimiter::new(PER_OBJECT),
            fleet_wide: KeyedLimiter::new(FLEET_WIDE),
            dropped: Arc::default(),
        };
        (recorder, receiver)
    }

    /// `namespace` is the hub's.
    pub fn start(client: Client, namespace: &str) -> Self {
        let (recorder, queue) = Self::new();
        let hub = Subject {
            kind: SubjectKind::Lease {
                namespace: namespace.to_owned(),
            },
            name: names::HUB_LEASE.to_owned(),
            uid: String::new(),
        };
        tokio::spawn(write_all(client, hub, queue, recorder.dropped.clone()));
        recorder
    }

    /// Never waits. An Event that is over a limit is only counted.
    pub fn record(&self, subject: &Subject, events: impl IntoIterator<Item = Event>) {
        for event in events {
            let now = Instant::now();
            let is_queued = self.per_object.take(subject.clone(), 1, now)
                && (subject.kind == SubjectKind::Addon || self.fleet_wide.take((), 1, now))
                && (self
                    .queue
                    .try_send((subject.clone(), event, Timestamp::now())))
                .is_ok();
            (self.dropped).fetch_add(usize::from(!is_queued), Ordering::Relaxed);
        }
    }
}

/// Writes one at a time, so that resourceVersions order the Events of one second.
async fn write_all(
    client: Client,
    hub: Subject,
    mut queue: mpsc::Receiver<Queued>,
    dropped: Arc<AtomicUsize>,
) {
    let mut reports = tokio::time::interval(DROP_REPORT_INTERVAL);
    let mut log_once = LogOnce::default();
    loop {
        let (subject, event, at) = tokio::select! {
            Some(queued) = queue.recv() => queued,
            _ = reports.tick() => match dropped.swap(0, Ordering::Relaxed) {
                0 => continue,
                count => {
                    let count = text::count(count, "Event");
                    let message = format!("the hub has left out {count}, since too many came at once");
                    (hub.clone(), Event::warning("EventsDropped", message), Timestamp::now())
                }
            },
        };
        let id = format!("{:x}", Timestamp::now().as_nanosecond());
        if let Err(error) = client.run(event.create(&subject, &id, at)).await
            // A namespace that is being deleted takes no Events.
            && !error.is_not_found()
            && log_once.should_log(&format!("{:?}", error.code()))
        {
            tracing::warn!(%error, "cannot write an Event");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleet_that_goes_offline_leaves_room_for_an_addon_and_the_rest_is_counted() {
        let (recorder, queue) = EventRecorder::new();
        let record = |kind, name: String| {
            let uid = String::new();
            recorder.record(&Subject { kind, name, uid }, [Event::normal("A", "")]);
        };
        (0..1_000).for_each(|n| record(SubjectKind::Cluster, format!("edge-{n}")));
        assert_eq!(queue.len(), 200);
        (0..60).for_each(|_| record(SubjectKind::Addon, "dns".into()));
        assert_eq!(queue.len(), 250);
        assert_eq!(recorder.dropped.load(Ordering::Relaxed), 810);
    }
}
