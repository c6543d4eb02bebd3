//! A work's drain rules, and its manifests with their patches. Pure.

use std::time::Duration;

use pennant_api::{
    Problem, Reason,
    options::{DrainRule, Patch},
    text,
};
use pennant_manifest::{
    object_ref::ObjectRef,
    patch::{self, Patches},
};
use serde_json::Value;

use super::{Bundle, Item};
use crate::cel_expression::Expression;

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Debug)]
pub struct Drain {
    pub rule: DrainRule,
    pub timeout: Duration,
    until: Expression,
}

fn invalid(cause: impl std::fmt::Display) -> Problem {
    Problem::new(Reason::InvalidDrain, format!("spec.drain{cause}"))
}

impl Drain {
    pub fn read_all(rules: &[DrainRule]) -> Result<Vec<Self>, Problem> {
        let read = |(n, rule): (usize, &DrainRule)| {
            let timeout = (rule.timeout.as_deref().map(text::duration).transpose())
                .map_err(|cause| invalid(format!("[{n}].timeout: {cause}")))?;
            Ok(Self {
                rule: rule.clone(),
                timeout: timeout.map_or(DEFAULT_TIMEOUT, |time| time.unsigned_abs()),
                until: Expression::compile(&rule.until)
                    .map_err(|cause| invalid(format!("[{n}].until: {cause}")))?,
            })
        };
        rules.iter().enumerate().map(read).collect()
    }

    pub fn is_for(&self, item: &Item) -> bool {
        let ObjectRef {
            group,
            kind,
            namespace,
            name,
        } = item.key.clone();
        item.is_drainable() && patch::picks(&self.rule.target, &[group, kind, namespace, name])
    }

    /// Why a patched object does not count as drained yet.
    pub fn obstacle(&self, live: &Value) -> Option<String> {
        // A status from before the patch may pass the test by chance.
        let seen = &live["status"]["observedGeneration"];
        if seen.is_number() && *seen != live["metadata"]["generation"] {
            return Some("its controller has yet to see the patch".to_owned());
        }
        let until = text::clip(&self.rule.until, 200);
        match self.until.test(live) {
            Ok(true) => None,
            Ok(false) => Some(format!("`{until}` is false")),
            Err(cause) => Some(format!("`{until}` has no answer: {cause}")),
        }
    }
}

impl Item {
    /// Jobs with a TTL are exempt: a deleted one would run again when the patch is undone.
    fn is_drainable(&self) -> bool {
        self.hook.is_none() && !self.implied && !self.expires
    }
}

impl Bundle {
    /// Tries every rule, so that a faulty one is reported at once and not at the first drain.
    pub(super) fn check_drains(&self) -> Result<(), Problem> {
        let mut patches = Vec::new();
        let mut parsed = parse(&self.drains, &mut patches)?;
        for item in self.drainable() {
            (parsed.apply(&mut item.source()?, &item.key.namespace)).map_err(invalid)?;
        }
        parsed.check_all_matched().map_err(invalid)
    }

    /// Returns `live` with the patches of the drain rules that target it.
    pub fn with_drain_patches(&self, item: &Item, live: &Value) -> Result<Value, Problem> {
        let (mut patches, mut object) = (Vec::new(), live.clone());
        let mut parsed = parse(&self.drains, &mut patches)?;
        parsed
            .apply(&mut object, &item.key.namespace)
            .map_err(invalid)?;
        Ok(object)
    }

    fn drainable(&self) -> impl Iterator<Item = &Item> {
        (self.items.iter()).filter(|item| self.drains.iter().any(|drain| drain.is_for(item)))
    }

    /// Replaces the drain rules, and applies their patches to the manifests. The bundle's digest
    /// does not change, so that no hook runs.
    pub fn drained(mut self, rules: &[DrainRule], secret_key: &[u8]) -> Result<Self, Problem> {
        self.drains = Drain::read_all(rules)?;
        let mut patches = Vec::new();
        let mut parsed = parse(&self.drains, &mut patches)?;
        for item in &mut self.items {
            if !self.drains.iter().any(|drain| drain.is_for(item)) {
                continue;
            }
            let (mut object, default_namespace) = (item.source()?, &item.key.namespace);
            parsed
                .apply(&mut object, default_namespace)
                .map_err(invalid)?;
            let blob = super::pack(&item.key, &mut object)?;
            if let Some(patched) = super::item(object, blob, default_namespace, secret_key)? {
                item.digest = patched.digest;
                let plain = std::mem::replace(&mut item.blob, patched.blob);
                item.unpatched.get_or_insert(Box::new(plain));
            }
        }
        Ok(self)
    }

    /// The rules for a drain before this bundle is applied: its own, and for the objects that it
    /// drops, those of the bundle `before` it.
    pub fn drain_rules(&self, before: Option<&Self>) -> Vec<DrainRule> {
        let mut rules: Vec<DrainRule> = self.drains.iter().map(|it| it.rule.clone()).collect();
        let Some(before) = before else { return rules };
        let is_left_out = |item: &&Item| {
            self.find(&item.key).is_none() && !self.drains.iter().any(|drain| drain.is_for(item))
        };
        for item in before.drainable().filter(is_left_out) {
            let own = before.drains.iter().filter(|drain| drain.is_for(item));
            rules.extend(own.map(|drain| DrainRule {
                target: item.key.target(),
                ..drain.rule.clone()
            }));
        }
        rules
    }
}

/// The longest timeout of these rules, in seconds. `None` if there is no rule.
pub fn longest<'a>(rules: impl IntoIterator<Item = &'a DrainRule>) -> Option<i64> {
    let seconds = |rule: &DrainRule| {
        let given = rule
            .timeout
            .as_deref()
            .and_then(|it| text::duration(it).ok());
        given.map_or(DEFAULT_TIMEOUT.as_secs() as i64, |time| time.as_secs())
    };
    rules.into_iter().map(seconds).max()
}

fn parse<'a>(drains: &[Drain], patches: &'a mut Vec<Patch>) -> Result<Patches<'a>, Problem> {
    patches.extend(drains.iter().map(|Drain { rule, .. }| Patch {
        target: rule.target.clone(),
        kind: rule.kind,
        patch: rule.patch.clone(),
        ..Patch::default()
    }));
    Patches::read(patches).map_err(invalid)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        desired::Intent,
        test_fixtures::{config_map, order},
    };

    fn rule(name: &str) -> Value {
        json!({"target": {"name": name}, "patch": {"data": {"stop": "yes"}}, "until": "object.status.idle"})
    }

    #[test]
    fn a_faulty_rule_stalls_the_work_and_is_named() {
        for (field, value, cause) in [
            ("target", json!({"name": "typo"}), "[0] matches no manifest"),
            ("until", json!("object.("), "[0].until: invalid"),
            ("timeout", json!("soon"), "[0].timeout: use a time"),
            ("patch", json!([]), "[0] is not an object"),
        ] {
            let mut rule = rule("a");
            rule[field] = value;
            let order = order("w", &[config_map("a")], json!({"drain": [rule]}));
            assert!(
                matches!(&order.intent, Intent::Stall(why) if why.message.contains(cause)),
                "{:?}",
                order.intent
            );
        }
    }

    #[test]
    fn a_drain_changes_its_targets_alone_and_reaches_an_object_that_is_dropped() {
        let old = order(
            "w",
            &["a", "b", "c"].map(config_map),
            json!({"drain": [rule("a"), rule("b")]}),
        );
        let new = order(
            "w",
            &["a", "c"].map(config_map),
            json!({"drain": [rule("a")]}),
        );
        let rules = new.bundle().unwrap().drain_rules(old.bundle());
        let drained = old.drained(rules.clone(), b"key");
        let (plain, patched) = (old.bundle().unwrap(), drained.bundle().unwrap());
        let changed = (plain.items.iter().zip(&patched.items)).map(|(a, b)| a.digest != b.digest);
        assert_eq!(changed.collect::<Vec<_>>(), [true, true, false]);
        assert_eq!(plain.digest, patched.digest);
        assert_eq!(new.bundle().unwrap().drain_rules(Some(patched)), rules);
    }

    #[test]
    fn a_status_from_before_the_patch_does_not_count() {
        let drain = Drain::read_all(&[serde_json::from_value(rule("a")).unwrap()])
            .unwrap()
            .remove(0);
        let is_drained = |status| {
            drain
                .obstacle(&json!({"metadata": {"generation": 2}, "status": status}))
                .is_none()
        };
        assert!(
            is_drained(json!({"idle": true}))
                && is_drained(json!({"idle": true, "observedGeneration": 2}))
        );
        assert!(!is_drained(json!({"idle": true, "observedGeneration": 1})));
        assert!(!is_drained(json!({"idle": false})) && !is_drained(json!({})));
    }
}
