//! What a session sends: orders, and the blobs that the agent asks for.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use pennant_proto::v1::{self, hub_message::Message};
use pennant_runtime::backoff::Backoff;
use tracing::Instrument;

use super::Session;
use crate::{
    cache::ClusterEntry,
    content_cache,
    grpc::context::GrpcContext,
    model::StoredBundle,
    plan::delivery,
    work_spec::{Source, Spec},
};

impl Session {
    /// Queues the due orders. Returns false if the cache is unsynced or the stream is replaced.
    pub(super) fn plan(&mut self) -> bool {
        let mut cluster = self.entry.state.lock();
        if !self.ctx.cache.is_synced() || self.connection(&mut cluster).is_none() {
            return false;
        }
        // Otherwise the queue would keep the capacity of its longest plan.
        self.queue.shrink_to_fit();
        let plan = delivery::plan(&mut cluster, &self.instance, Timestamp::now());
        drop(cluster);
        self.entry.wake_controller.notify_one();
        for message in &plan.messages {
            if let Message::Order(order) = message {
                self.requested_blobs.remove(&order.work);
            }
        }
        self.queue.extend(plan.messages);
        for (name, spec) in plan.reads {
            tokio::spawn(
                read_content(self.ctx.clone(), self.entry.clone(), name, spec).in_current_span(),
            );
        }
        true
    }

    pub(super) fn next_message(&mut self) -> Option<Message> {
        if let Some(message) = self.queue.pop_front() {
            return Some(message);
        }
        if let Some(work) = self.reports_to_request.pop_first() {
            return Some(Message::Repeat(v1::Repeat { work }));
        }
        // The shortest queue goes first, so that a small change overtakes a large transfer.
        let (work, (blobs, offset)) = self
            .requested_blobs
            .iter_mut()
            .min_by_key(|(_, (blobs, _))| blobs.len())?;
        let mut chunks = Vec::new();
        let mut room = delivery::BLOBS_BYTES;
        while let Some(blob) = blobs.front().filter(|_| room > 0) {
            let end = blob.compressed.len().min(*offset + room);
            let last = end == blob.compressed.len();
            chunks.push(blob.chunk(*offset..end));
            room -= end - *offset;
            *offset = if last { 0 } else { end };
            if last {
                blobs.pop_front();
            }
        }
        let work = work.clone();
        self.requested_blobs
            .retain(|_, (blobs, _)| !blobs.is_empty());
        Some(Message::Chunks(v1::Chunks { work, chunks }))
    }
}

/// Reads a work's stored content, and keeps trying for as long as the work has this spec.
async fn read_content(
    ctx: Arc<GrpcContext>,
    entry: Arc<ClusterEntry>,
    name: String,
    spec: Arc<Spec>,
) {
    let Source::Stored { inline, refs } = &spec.source else {
        return;
    };
    let mut retry = Backoff::new(Duration::from_millis(500), Duration::from_secs(20));
    loop {
        let result = ctx
            .content_cache
            .bundle(&entry.name, spec.digest, inline, refs)
            .await;
        let finished = entry.update_for(Some(&name), |cluster| {
            let work = cluster.works.get_mut(&name);
            let Some(work) = work.filter(|work| Arc::ptr_eq(&work.spec, &spec)) else {
                return true;
            };
            match result {
                Ok((packed, contents)) => {
                    (work.stored, work.contents) = (StoredBundle::Read(packed), contents);
                    true
                }
                Err(content_cache::Error::Transient) => false,
                Err(content_cache::Error::Missing(address)) => {
                    let addon = work.provenance.as_ref().map(|_| name.as_str());
                    work.stored = StoredBundle::Failed(content_cache::missing(address, addon));
                    false
                }
                Err(content_cache::Error::Unavailable(problem)) => {
                    work.stored = StoredBundle::Failed(problem);
                    false
                }
                Err(content_cache::Error::Permanent(problem)) => {
                    work.stored = StoredBundle::Failed(problem);
                    true
                }
            }
        });
        if finished {
            return;
        }
        retry.sleep().await;
    }
}
