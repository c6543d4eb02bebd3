//! Polls the pods of a workload that is not ready. Watching all pods would cost far more memory.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodStatus;
use kube::api::ObjectMeta;
use pennant_api::Reason;
use pennant_runtime::{client::Request, paths::escape};
use serde::Deserialize;
use tokio::time::Instant;

use super::ObjectReconciler;
use crate::{
    cluster::ApiResult,
    health::failing_pods::{self, Causes, PodQuery},
    live_object::Summary,
    reconcile::{cache::PodCheck, status::ObjectState},
};

/// The interval grows from the first to the second, as the workload stays unready.
const INTERVALS: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(30));
const PAGE: usize = 100;
const MAX_PODS: usize = 1_000;
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Pod {
    metadata: ObjectMeta,
    #[serde(default)]
    status: PodStatus,
}

impl ObjectReconciler<'_, '_> {
    /// Adds to an unhealthy workload's state why its pods cannot run, if they cannot.
    pub async fn with_pod_failure(&mut self, summary: &Summary, state: ObjectState) -> ObjectState {
        match (self.pod_failure(summary).await, state) {
            (Some(cause), ObjectState::Progressing(_)) => {
                ObjectState::waiting(Reason::PodsFailing, cause)
            }
            (Some(cause), ObjectState::Unhealthy(message)) => {
                ObjectState::Unhealthy(format!("{message}; {cause}"))
            }
            (_, state) => state,
        }
    }

    pub async fn pod_failure(&mut self, summary: &Summary) -> Option<String> {
        let (now, last) = (Instant::now(), self.cache.pods.take());
        let query = summary.pods.as_deref()?;
        let last = last.filter(|it| it.generation == query.generation);
        let mut check = last.unwrap_or_else(|| {
            Box::new(PodCheck {
                generation: query.generation,
                since: now,
                due: now + INTERVALS.0,
                cause: None,
            })
        });
        if check.due <= now {
            // If the pods cannot be listed, what was last known of them stays.
            check.cause = self.find_cause(query).await.unwrap_or(check.cause);
            check.due = now + ((now - check.since) / 4).clamp(INTERVALS.0, INTERVALS.1);
        }
        self.run.wake_at(check.due);
        self.cache.pods.insert(check).cause.clone()
    }

    async fn find_cause(&self, query: &PodQuery) -> ApiResult<Option<String>> {
        let (name, namespace) = (&self.key.name, escape(&self.key.namespace).to_string());
        let list = Request::get(format!("/api/v1/namespaces/{namespace}/pods")).within(DEADLINE);
        let list = match &query.selector {
            Some(selector) => list.query("labelSelector", selector),
            None => list.named(name),
        };
        let names_image = !self.is_secret() && self.secret_fields().is_empty();
        let (mut seen, mut causes) = (0, Causes::default());
        let visit = |pod: Pod| {
            if failing_pods::belongs_to(&pod.metadata, name) {
                let cause = failing_pods::cause(&pod.status, names_image, Timestamp::now());
                causes.add(&pod.metadata, cause);
            }
            seen += 1;
            (seen == MAX_PODS).then_some(())
        };
        self.run.ctx.client.scan(list, PAGE, visit).await?;
        Ok(causes.finish())
    }
}
