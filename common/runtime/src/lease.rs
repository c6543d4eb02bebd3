//! Holds a Lease, so that only one process acts at a time.
//!
//! Another process waits out the Lease's duration on its own clock, from when it last saw the Lease
//! change. The holder stops acting after two thirds of that, counted from before its last renewal
//! was sent. So neither trusts the other's clock.

use std::{sync::LazyLock, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease as LeaseObject, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::api::ObjectMeta;
use pennant_api::names;
use tokio::{sync::watch, time::Instant};

use crate::{
    client::{self, Client, Request},
    log_once::LogOnce,
    paths::escape,
};

const POLL: Duration = Duration::from_millis(500);

/// This names the process by its pod and a random part that is new at each start. It is an RFC 1123
/// label.
pub static PROCESS: LazyLock<String> = LazyLock::new(|| {
    let host = std::env::var("HOSTNAME").unwrap_or_default().to_lowercase();
    let host: String = host.chars().take_while(|c| *c != '.').take(54).collect();
    let name = format!("{host}-{:08x}", rand::random::<u32>());
    match names::is_label(&name) {
        true => name,
        false => format!("{:08x}", rand::random::<u32>()),
    }
});

/// Returns when the Lease was last written. The time is the API server's, from `managedFields`, so
/// a wrong clock on the holder does not matter.
pub fn written_at(lease: &LeaseObject) -> Option<Timestamp> {
    let writes = lease.metadata.managed_fields.iter().flatten();
    let latest = writes.filter_map(|it| Some(it.time.as_ref()?.0)).max();
    latest.or_else(|| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0))
}

pub fn collection(namespace: &str) -> String {
    format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
        escape(namespace)
    )
}

/// A guard tells whether the Lease is held at this moment.
#[derive(Clone)]
pub struct LeaseGuard(watch::Receiver<Option<Instant>>);

impl LeaseGuard {
    pub fn is_held(&self) -> bool {
        self.0.borrow().is_some_and(|end| Instant::now() < end)
    }

    /// Waits until the Lease has gone unheld for `grace`.
    pub async fn lapsed(&self, grace: Duration) {
        loop {
            let end = *self.0.borrow();
            match end.map(|end| end + grace) {
                Some(end) if Instant::now() < end => tokio::time::sleep_until(end).await,
                _ => return,
            }
        }
    }

    pub async fn held(&self) {
        let mut valid_until = self.0.clone();
        while !self.is_held() {
            if valid_until.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}

pub struct Lease {
    client: Client,
    collection: String,
    name: String,
    holder: String,
    duration: Duration,
    /// This is the Lease as this process last wrote it.
    ours: Option<LeaseObject>,
    valid_until: watch::Sender<Option<Instant>>,
    log_once: LogOnce,
}

impl Lease {
    pub fn new(client: Client, namespace: &str, name: &str, duration: Duration) -> Self {
        Self {
            client,
            collection: collection(namespace),
            name: name.to_owned(),
            holder: PROCESS.clone(),
            duration,
            ours: None,
            valid_until: watch::Sender::new(None),
            log_once: LogOnce::default(),
        }
    }

    pub fn guard(&self) -> LeaseGuard {
        LeaseGuard(self.valid_until.subscribe())
    }

    /// Waits until this process holds the Lease. Meanwhile it calls `on_other_holder` with the name
    /// of the process that does.
    pub async fn acquire(&mut self, mut on_other_holder: impl FnMut(&str)) {
        let mut seen: Option<(Option<String>, Instant)> = None;
        loop {
            let outcome = match self.read().await {
                Ok(record) => match self.other_holder(&record) {
                    Some((holder, lasts)) => {
                        let version = &record.metadata.resource_version;
                        let since = match &seen {
                            Some((last, since)) if last == version => *since,
                            _ => Instant::now(),
                        };
                        seen = Some((version.clone(), since));
                        on_other_holder(&holder);
                        match since.elapsed() >= lasts {
                            true => self.write(record).await,
                            false => Ok(()),
                        }
                    }
                    None => self.write(record).await,
                },
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) if self.ours.is_some() => return,
                Err(error) if !error.is_conflict() => self.log_failure(&error),
                _ => {}
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Renews the Lease through any outage. Returns once another process has had it.
    pub async fn keep(&mut self) {
        let mut pause = self.duration / 4;
        loop {
            tokio::time::sleep(pause).await;
            pause = match self.renew().await {
                Ok(true) => self.duration / 4,
                Ok(false) => {
                    self.valid_until.send_replace(None);
                    self.ours = None;
                    return;
                }
                Err(error) => {
                    self.log_failure(&error);
                    POLL
                }
            };
        }
    }

    /// Lets the next process start at once. Call it only when no write is in flight.
    /// With a `successor`, only that process can take the Lease before it runs out.
    pub async fn release(&mut self, successor: Option<String>) {
        self.valid_until.send_replace(None);
        let Ok(mut record) = self.read().await else {
            return;
        };
        if self.is_ours(&record) {
            record.spec.get_or_insert_default().holder_identity = successor;
            let request = Request::replace(self.path(), &record).within(self.duration / 3);
            if let Err(error) = self.client.run(request).await {
                self.log_failure(&error);
            }
        }
    }

    async fn renew(&mut self) -> Result<bool, client::Error> {
        // After a failure the last write may have landed unseen, so read before trying again.
        let record = match self.ours.take() {
            Some(record) => record,
            None => self.read().await?,
        };
        if record.metadata.resource_version.is_some() && !self.is_ours(&record) {
            return Ok(false);
        }
        self.write(record).await.map(|()| true)
    }

    async fn read(&self) -> Result<LeaseObject, client::Error> {
        let request = Request::get(self.path()).within(self.duration / 2);
        Ok(self
            .client
            .find(request)
            .await?
            .unwrap_or_else(|| LeaseObject {
                metadata: ObjectMeta {
                    name: Some(self.name.clone()),
                    ..ObjectMeta::default()
                },
                spec: None,
            }))
    }

    async fn write(&mut self, mut record: LeaseObject) -> Result<(), client::Error> {
        let started = Instant::now();
        record.spec = Some(LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: i32::try_from(self.duration.as_millis().div_ceil(1000)).ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let request = match record.metadata.resource_version {
            Some(_) => Request::replace(self.path(), &record),
            None => Request::create(&self.collection, &record),
        };
        self.ours = Some(self.client.send(request.within(self.duration / 2)).await?);
        self.valid_until
            .send_replace(Some(started + self.duration * 2 / 3));
        self.log_once.reset();
        Ok(())
    }

    /// Returns the holder and the duration of the Lease, if another process holds it.
    fn other_holder(&self, record: &LeaseObject) -> Option<(String, Duration)> {
        let spec = record.spec.as_ref()?;
        let holder = spec.holder_identity.clone()?;
        let seconds = spec
            .lease_duration_seconds
            .and_then(|s| u64::try_from(s).ok());
        (!holder.is_empty() && holder != self.holder)
            .then(|| (holder, seconds.map_or(self.duration, Duration::from_secs)))
    }

    fn is_ours(&self, record: &LeaseObject) -> bool {
        (record.spec.as_ref())
            .is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.holder))
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.name)
    }

    fn log_failure(&mut self, error: &client::Error) {
        if self.log_once.should_log(&error.to_string()) {
            tracing::warn!(lease = self.name, %error, "cannot take or renew the Lease; retrying");
        }
    }
}
