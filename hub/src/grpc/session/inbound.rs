//! What a session does with the agent's messages.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use pennant_api::{digest::Digest, limits, status::WorkStatus, text::clip};
use pennant_proto::{
    blob::{self, Blob},
    v1::{self, agent_message, report::State},
};
use pennant_runtime::content::Content;
use prost::Message as _;
use tokio::time::Instant;

use super::Session;
use crate::{
    model::{AgentReport, ApiList, Cluster, SentOrder},
    rate_limit,
};

const APIS_RETRY: Duration = Duration::from_secs(60);
const REPORT_BYTES: usize = 512 << 10;

/// Returns a message's rate-limit units. An API list is charged its largest unpacked size.
pub(super) fn cost(message: &v1::AgentMessage) -> u32 {
    let is_packed = matches!(message.message, Some(agent_message::Message::Apis(_)));
    rate_limit::units(message.encoded_len() + usize::from(is_packed) * limits::APIS_BYTES)
}

impl Session {
    /// Returns whether the message can change what is to be sent.
    pub(super) fn receive(&mut self, message: v1::AgentMessage) -> bool {
        match message.message {
            Some(agent_message::Message::Want(want)) => self.on_want(want),
            Some(agent_message::Message::Report(report)) => return self.on_report(report),
            Some(agent_message::Message::Apis(apis)) => self.on_apis(apis),
            Some(agent_message::Message::Answer(answer)) => self.queries.answer(answer),
            Some(agent_message::Message::Hello(_)) | None => {}
        }
        false
    }

    pub(super) fn on_apis(&mut self, apis: v1::Apis) {
        self.deferred_apis = None;
        let Ok(list) = blob::decompress(&apis.versions, limits::APIS_BYTES) else {
            return tracing::warn!("dropped a list of APIs that is unreadable or too long");
        };
        let address = Content::plain(list).address;
        let kubernetes_version = clip(&apis.kubernetes_version, 64);
        self.deferred_apis = self.entry.update(|cluster| {
            let managed = cluster.managed.as_ref();
            let known = managed.is_some_and(|managed| managed.facts.apis == Some(address));
            let same = known
                && managed.is_some_and(|it| it.status.kubernetes_version == kubernetes_version);
            let (limiter, units) = (
                &self.ctx.limits.apis,
                rate_limit::units(apis.versions.len()),
            );
            if !same && !limiter.take(self.entry.name.clone(), units, Instant::now()) {
                self.ctx.counters.over_limit.inc();
                tracing::debug!("put off a list of APIs, since it changes too often");
                return Some((Instant::now() + APIS_RETRY, apis));
            }
            if let Some(connection) = self.connection(cluster) {
                let unstored = (!known).then_some(apis.versions);
                connection.apis = Some(ApiList {
                    kubernetes_version,
                    address,
                    unstored,
                });
            }
            None
        });
    }

    /// Queues requested blobs, but only from the bundle of this cluster's own order.
    fn on_want(&mut self, want: v1::Want) {
        let bundle = (self.latest_order(&mut self.entry.state.lock(), &want.work, want.serial))
            .and_then(|sent| sent.bundle.clone());
        let Some(bundle) = bundle else { return };
        let blobs: VecDeque<Blob> = (want.digests.iter().take(2 * limits::BUNDLE_OBJECTS))
            .filter_map(|digest| bundle.get(&Digest::from_slice(digest)?).cloned())
            .collect();
        if !blobs.is_empty() {
            self.requested_blobs.insert(want.work, (blobs, 0));
        }
    }

    fn on_report(&mut self, report: v1::Report) -> bool {
        let received = match report.state {
            Some(State::Forgotten(_)) => AgentReport::Forgotten,
            Some(State::Status(json)) => {
                let status = (json.len() <= REPORT_BYTES)
                    .then(|| serde_json::from_slice::<WorkStatus>(&json));
                let Some(Ok(status)) = status else {
                    tracing::warn!(
                        work = clip(&report.work, 64),
                        "dropped an unreadable report"
                    );
                    return false;
                };
                AgentReport::of(&WorkStatus {
                    instance: self.instance.clone(),
                    ..status
                })
            }
            Some(State::StatusDigest(digest)) => match self.stored_report(&report.work, &digest) {
                Some(received) => received,
                None => return false,
            },
            None => return false,
        };
        let forgotten = matches!(received, AgentReport::Forgotten);
        let kept_patches = Some(&report.kept_patches)
            .filter(|json| !forgotten && json.len() <= limits::KEPT_BYTES);
        let kept_patches = kept_patches.and_then(|json| serde_json::from_slice(json).ok());
        let mut cluster = self.entry.state.lock();
        // Ignore statuses of unknown works: nothing shows them, and an agent can name thousands.
        if (forgotten || cluster.works.contains_key(&report.work))
            && let Some(sent) = self.latest_order(&mut cluster, &report.work, report.serial)
        {
            sent.kept_patches = kept_patches.unwrap_or_default();
            sent.report = Some(received);
            if forgotten {
                cluster.replan(Some(&report.work));
            }
            cluster.dirty.insert(report.work);
            if let Some(connection) = self.connection(&mut cluster) {
                connection.last_report_at = Timestamp::now();
            }
            self.entry.wake_controller.notify_one();
        }
        forgotten
    }

    /// Returns the stored status if it has this digest, or else asks the agent for a full report.
    fn stored_report(&mut self, name: &str, digest: &[u8]) -> Option<AgentReport> {
        let cluster = self.entry.state.lock();
        let work = cluster.works.get(name)?;
        // The check costs far more than the message, so each work is checked once per stream.
        if self.digest_checked.insert(name.to_owned()) {
            let status = work.full_status();
            if status.instance == self.instance && status.digest().0 == digest {
                return Some(AgentReport::of(&status));
            }
        }
        self.reports_to_request.insert(name.to_owned());
        None
    }

    /// The latest order of this stream for a work, if `serial` is that order's.
    fn latest_order<'a>(
        &self,
        cluster: &'a mut Cluster,
        work: &str,
        serial: u64,
    ) -> Option<&'a mut SentOrder> {
        let connection = self.connection(cluster)?;
        connection
            .sent
            .get_mut(work)
            .filter(|sent| sent.serial == serial)
    }
}
