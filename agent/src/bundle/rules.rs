//! `feedbackRules` and `conditionRules`: what to read from a live object.

use std::collections::BTreeMap;

use pennant_api::{
    condition::{APPLIED, ConditionStatus, DRIFTED, PAUSED, RECONCILING, STALLED},
    options::{ConditionKind, ConditionRule, FeedbackKind, FeedbackRule},
    text::clip,
};
use pennant_manifest::object_ref::ObjectRef;
use serde_json::Value;

use crate::{cel_expression::Expression, jsonpath::JsonPath};

/// The largest size of one feedback value, as JSON.
const VALUE_BYTES: usize = 1_024;
const COMPLETE: &str = "Complete";

/// The results of the rules for one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleResults {
    pub feedback: BTreeMap<String, Value>,
    pub conditions: BTreeMap<String, (ConditionStatus, String)>,
}

#[derive(Debug)]
pub struct Feedback {
    well_known: bool,
    /// Each path's name, the path, and the API version that it is limited to, if any.
    paths: Vec<(String, JsonPath, Option<String>)>,
}

impl Feedback {
    pub fn read(rules: &[FeedbackRule]) -> Result<Option<Self>, String> {
        let listed = rules
            .iter()
            .filter(|rule| rule.kind == FeedbackKind::JsonPaths);
        let paths = listed.flat_map(|rule| &rule.json_paths).map(|named| {
            let path = JsonPath::parse(&named.path)
                .map_err(|error| format!("feedback {:?}: {error}", named.name))?;
            Ok((
                named.name.clone(),
                path,
                named.version.clone().filter(|v| !v.is_empty()),
            ))
        });
        let feedback = Self {
            well_known: rules
                .iter()
                .any(|rule| rule.kind == FeedbackKind::WellKnownStatus),
            paths: paths.collect::<Result<_, String>>()?,
        };
        Ok((!rules.is_empty()).then_some(feedback))
    }

    pub fn values(
        &self,
        key: &ObjectRef,
        version: &str,
        object: &Value,
    ) -> BTreeMap<String, Value> {
        let mut values: BTreeMap<String, Value> = (well_known(key, object).into_iter())
            .filter(|(_, value)| self.well_known && !value.is_null())
            .map(|(name, value)| (name.to_owned(), value.clone()))
            .collect();
        for (name, path, only) in &self.paths {
            let value = match path.select(object)[..] {
                _ if only.as_ref().is_some_and(|only| only != version) => continue,
                [] | [Value::Null] => continue,
                [one] => one.clone(),
                ref many => many.iter().take(VALUE_BYTES).copied().cloned().collect(),
            };
            let fits = value.to_string().len() <= VALUE_BYTES;
            let value = if fits {
                value
            } else {
                format!("(more than {VALUE_BYTES} bytes)").into()
            };
            values.insert(name.clone(), value);
        }
        values
    }
}

/// Returns a kind's well-known status fields, named as in Open Cluster Management.
fn well_known<'a>(key: &ObjectRef, object: &'a Value) -> Vec<(&'static str, &'a Value)> {
    let status = &object["status"];
    match (key.group.as_str(), key.kind.as_str()) {
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") => vec![
            ("Replicas", &status["replicas"]),
            ("ReadyReplicas", &status["readyReplicas"]),
            ("AvailableReplicas", &status["availableReplicas"]),
        ],
        ("apps", "DaemonSet") => vec![
            ("NumberReady", &status["numberReady"]),
            ("DesiredNumberScheduled", &status["desiredNumberScheduled"]),
            ("NumberAvailable", &status["numberAvailable"]),
        ],
        ("batch", "Job") => vec![
            ("JobComplete", condition(object, COMPLETE)),
            ("JobSucceeded", &status["succeeded"]),
        ],
        ("", "Pod") => vec![
            ("PodReady", condition(object, "Ready")),
            ("PodPhase", &status["phase"]),
        ],
        _ => Vec::new(),
    }
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = object["status"]["conditions"].as_array();
    let mut all = conditions.into_iter().flatten();
    all.find(|condition| condition["type"] == kind)
        .map_or(&Value::Null, |found| &found["status"])
}

#[derive(Debug)]
enum Test {
    /// A Job or a Pod has ended, whether it succeeded or failed.
    Complete,
    All(Vec<Expression>),
}

#[derive(Debug)]
struct Rule {
    name: String,
    test: Test,
    message: Option<String>,
    message_expression: Option<Expression>,
}

#[derive(Debug)]
pub struct Conditions(Vec<Rule>);

impl Conditions {
    pub fn read(rules: &[ConditionRule]) -> Result<Option<Self>, String> {
        let read = |rule: &ConditionRule| {
            let name = rule.condition.as_str();
            let compile = |text: &String| {
                Expression::compile(text).map_err(|e| format!("condition {name:?}: {e}"))
            };
            let (name, test) = match rule.kind {
                ConditionKind::WellKnownConditions if matches!(name, "" | COMPLETE) => {
                    (COMPLETE, Test::Complete)
                }
                ConditionKind::WellKnownConditions => {
                    return Err(format!(
                        "the only well-known condition is Complete, not {name:?}"
                    ));
                }
                ConditionKind::Cel
                    if [APPLIED, RECONCILING, STALLED, PAUSED, DRIFTED].contains(&name) =>
                {
                    return Err(format!("the condition {name} is Pennant's own"));
                }
                ConditionKind::Cel if name.is_empty() || rule.cel_expressions.is_empty() => {
                    return Err("a CEL rule needs a condition and celExpressions".to_owned());
                }
                ConditionKind::Cel => (
                    name,
                    Test::All(
                        rule.cel_expressions
                            .iter()
                            .map(compile)
                            .collect::<Result<_, _>>()?,
                    ),
                ),
            };
            let message_expression = rule.message_expression.as_ref().filter(|it| !it.is_empty());
            Ok(Rule {
                name: name.to_owned(),
                test,
                message: rule.message.clone().filter(|text| !text.is_empty()),
                message_expression: message_expression.map(compile).transpose()?,
            })
        };
        let all = rules.iter().map(read).collect::<Result<Vec<_>, String>>()?;
        Ok((!all.is_empty()).then_some(Self(all)))
    }

    pub fn results(
        &self,
        key: &ObjectRef,
        object: &Value,
    ) -> BTreeMap<String, (ConditionStatus, String)> {
        let result = |rule: &Rule| {
            let outcome = match &rule.test {
                Test::Complete if key.is_job() => Ok([COMPLETE, "Failed"]
                    .iter()
                    .any(|end| condition(object, end) == "True")),
                Test::Complete if key.is("", "Pod") => Ok(matches!(
                    object["status"]["phase"].as_str(),
                    Some("Succeeded" | "Failed")
                )),
                Test::Complete => return None,
                Test::All(tests) => (tests.iter().map(|test| test.test(object)))
                    .find(|outcome| !matches!(outcome, Ok(true)))
                    .unwrap_or(Ok(true)),
            };
            let (status, message) = match outcome {
                Ok(holds) => (holds.into(), rule.describe(object, holds)),
                Err(error) => (
                    ConditionStatus::Unknown,
                    format!("the rule for {} fails: {error}", rule.name),
                ),
            };
            Some((rule.name.clone(), (status, clip(&message, 300))))
        };
        self.0.iter().filter_map(result).collect()
    }
}

impl Rule {
    fn describe(&self, object: &Value, holds: bool) -> String {
        let computed =
            (self.message_expression.as_ref()).and_then(|text| text.message(object, holds).ok());
        let plain = || format!("{}{}", if holds { "" } else { "not " }, self.name);
        computed
            .or_else(|| self.message.clone())
            .unwrap_or_else(plain)
    }
}
