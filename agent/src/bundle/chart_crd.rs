//! The rules for a CRD from a chart's `crds/`, which other releases may rely on. Pure.

use pennant_api::{addon::CrdPolicy, names};
use semver::Version;
use serde::Deserialize;
use serde_json::Value;

use crate::{labels, live_object::LiveObject};

/// How many earlier digests a CRD records. An Addon keeps the same number of revisions.
const SUPERSEDED_KEPT: usize = 10;

#[derive(Debug)]
pub struct ChartCrd {
    takes_over: bool,
    /// The chart's name and version.
    chart: String,
}

/// Why a live CRD is not written.
#[derive(Debug, PartialEq)]
pub enum SkipReason {
    Foreign,
    Newer,
}

impl SkipReason {
    /// The status message for a live CRD that differs from the chart's copy.
    pub fn difference(&self) -> &'static str {
        match self {
            Self::Foreign => {
                "it differs from the chart's copy, and is left alone since it was here before; `helm.crds: Upgrade` takes it over"
            }
            Self::Newer => "it is newer than the chart's copy, and a CRD is never taken back",
        }
    }
}

impl ChartCrd {
    pub fn read(annotations: &Value) -> Option<Self> {
        let policy = CrdPolicy::deserialize(&annotations[names::CRDS]).ok()?;
        Some(Self {
            takes_over: policy == CrdPolicy::Upgrade,
            chart: annotations[names::CHART]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
        })
    }

    /// Returns `None` if `work` may write the manifest with this digest over `live`.
    pub fn skip_reason(&self, work: &str, digest: &str, live: &LiveObject) -> Option<SkipReason> {
        let is_own =
            live.works().any(|it| it == work) && live.annotation(labels::ADOPTED).is_none();
        if !is_own && !self.takes_over {
            return Some(SkipReason::Foreign);
        }
        let versions = live
            .annotation(names::CHART)
            .and_then(parse)
            .zip(parse(&self.chart));
        let is_older = versions.is_some_and(|((its_chart, its), (chart, version))| {
            its_chart == chart && version.cmp_precedence(&its).is_lt()
        });
        // Digests count too, since a chart from a folder often changes but keeps its version.
        (is_older || superseded(live).any(|it| it == digest)).then_some(SkipReason::Newer)
    }
}

fn parse(chart: &str) -> Option<(&str, Version)> {
    let (name, version) = chart.rsplit_once(' ')?;
    Some((name, version.trim_start_matches('v').parse().ok()?))
}

fn superseded(live: &LiveObject) -> impl Iterator<Item = &str> {
    live.annotation(labels::SUPERSEDED)
        .unwrap_or_default()
        .split_whitespace()
}

/// Returns the new value of [`labels::SUPERSEDED`], if writing `digest` changes it.
pub fn superseded_after(work: &str, digest: &str, live: &LiveObject) -> Option<String> {
    let last = live
        .annotation(&labels::applied(work))
        .filter(|last| *last != digest)?;
    let all = [last]
        .into_iter()
        .chain(superseded(live))
        .take(SUPERSEDED_KEPT);
    Some(all.collect::<Vec<_>>().join(" "))
}

/// Whether two CRDs differ in their versions or schemas.
pub fn differ(a: &Value, b: &Value) -> bool {
    significant(&a["spec"]["versions"]) != significant(&b["spec"]["versions"])
}

/// Leaves out what the API server drops as empty.
fn significant(value: &Value) -> Value {
    match value {
        Value::Object(map) => {
            let fields = map.iter().map(|(name, it)| (name.clone(), significant(it)));
            let fields: serde_json::Map<_, _> = fields.filter(|(_, it)| !it.is_null()).collect();
            (!fields.is_empty()).then_some(fields).into()
        }
        Value::Array(items) if !items.is_empty() => items.iter().map(significant).collect(),
        _ if value.is_array() || *value == false || *value == "" || *value == 0 => Value::Null,
        scalar => scalar.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn skip_reason(policy: &str, chart: &str, annotations: Value) -> Option<SkipReason> {
        let manager = annotations
            .get("applied.pennant.dev/w")
            .map(|_| json!([{"manager": "pennant/w"}]));
        let metadata = json!({"annotations": annotations, "managedFields": manager});
        let live = LiveObject::try_from(json!({"apiVersion": "v1", "metadata": metadata})).unwrap();
        let crd = ChartCrd::read(&json!({names::CRDS: policy, names::CHART: chart})).unwrap();
        crd.skip_reason("w", "new", &live)
    }

    #[test]
    fn a_crd_is_written_only_by_its_maker_and_only_forwards() {
        let own = |chart: &str| json!({"applied.pennant.dev/w": "old", names::CHART: chart});
        assert_eq!(
            skip_reason("Create", "c 1.0.0", json!({})),
            Some(SkipReason::Foreign)
        );
        assert_eq!(skip_reason("Upgrade", "c 1.0.0", json!({})), None);
        let adopted = json!({"applied.pennant.dev/w": "old", labels::ADOPTED: "*"});
        assert_eq!(
            skip_reason("Create", "c 1.0.0", adopted),
            Some(SkipReason::Foreign)
        );
        for policy in ["Create", "Upgrade"] {
            assert_eq!(skip_reason(policy, "c 1.10.0", own("c 1.9.0")), None);
            assert_eq!(skip_reason(policy, "c 1.0.0", own("c 1.0.0")), None);
            assert_eq!(skip_reason(policy, "c 1.0.0", own("other 2.0.0")), None);
            assert_eq!(
                skip_reason(policy, "c v1.9.0", own("c 1.10.0")),
                Some(SkipReason::Newer)
            );
            let mut seen = own("c 1.0.0");
            seen[labels::SUPERSEDED] = "a new b".into();
            assert_eq!(
                skip_reason(policy, "c 1.0.0", seen),
                Some(SkipReason::Newer)
            );
        }
    }

    #[test]
    fn a_field_that_only_the_live_crd_has_is_a_difference_and_an_empty_one_is_not() {
        let crd = |more: Value| json!({"spec": {"versions": [{"name": "v1", "schema": {"a": {"type": "string"}, "b": more}}]}});
        assert!(differ(&crd(json!({"type": "string"})), &crd(Value::Null)));
        assert!(!differ(
            &crd(json!({"nullable": false, "required": []})),
            &crd(Value::Null)
        ));
    }
}
