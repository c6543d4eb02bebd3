//! Defines which version of an Addon a cluster has applied.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::clip;

const FIELD_BYTES: usize = 100;

/// A chart's name and versions, as in its Chart.yaml.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChartVersion {
    /// The name of the chart.
    pub name: String,
    /// The version of the chart.
    pub version: String,
    /// The version of the application that the chart installs, if the chart names one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub app_version: String,
}

impl ChartVersion {
    pub fn new(name: &str, version: &str, app_version: &str) -> Self {
        Self {
            name: clip(name, FIELD_BYTES),
            version: clip(version, FIELD_BYTES),
            app_version: clip(app_version, FIELD_BYTES),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppliedVersion {
    /// The number of the Addon's revision. It follows the revision if that gets a new number.
    pub revision: i64,
    /// The digest of that revision.
    pub revision_digest: String,
    /// The chart that this cluster got, which an override may have chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartVersion>,
    /// The Git commit, or the digest of the OCI artifact, that the objects came from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub commit: String,
    /// The chart and the commit in a few words. It is absent if the source has neither.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The time when the cluster got this version.
    #[schemars(extend("format" = "date-time"))]
    pub since: String,
}

/// Words a version, as in `podinfo 6.1.0 (app 6.1.2) at 1f3870be274f`.
pub fn describe(chart: Option<&ChartVersion>, commit: &str) -> String {
    let chart = chart.map(|it| match it.app_version.as_str() {
        app if app.is_empty() || app == it.version => format!("{} {}", it.name, it.version),
        app => format!("{} {} (app {app})", it.name, it.version),
    });
    match (chart, short(commit)) {
        (Some(chart), "") => chart,
        (Some(chart), commit) => format!("{chart} at {commit}"),
        (None, commit) => commit.to_owned(),
    }
}

/// Shortens a commit's hash or a digest to twelve digits.
pub fn short(id: &str) -> &str {
    let hex = id.trim_start_matches("sha256:");
    hex.get(..12).unwrap_or(hex)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_names_what_is_known_and_repeats_nothing() {
        let chart = |app| Some(ChartVersion::new("dns", "1.0.0", app));
        for (chart, commit, wanted) in [
            (None, "", ""),
            (None, "sha256:0123456789abcdef", "0123456789ab"),
            (chart(""), "", "dns 1.0.0"),
            (chart("1.0.0"), "", "dns 1.0.0"),
            (chart("9"), "abc", "dns 1.0.0 (app 9) at abc"),
        ] {
            assert_eq!(describe(chart.as_ref(), commit), wanted);
        }
    }
}
