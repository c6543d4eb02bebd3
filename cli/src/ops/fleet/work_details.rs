//! One work in full.

use pennant_api::{condition::Condition, status::ResourceStatus};
use serde::Serialize;

use super::assessment::Assessment;
use crate::client::Work;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkDetails {
    #[serde(flatten)]
    pub assessment: Assessment,
    pub conditions: Vec<Condition>,
    pub resources: Vec<ResourceStatus>,
    pub omitted_resources: i64,
}

impl WorkDetails {
    pub fn of(work: Work, assessment: Assessment) -> Self {
        Self {
            assessment,
            conditions: work.status.conditions,
            resources: work.status.resources,
            omitted_resources: work.status.omitted_resources,
        }
    }
}
