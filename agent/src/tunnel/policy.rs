//! What each level of access allows: as a check of one call, and as RBAC rules. Pure.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use pennant_api::session::Access;

use super::{
    call::{ResourceCall, Verb},
    refusal::Refusal,
    scope::Scope,
};

/// An object of one of these resources is the work's if its owners lead to the work.
const DESCENDANTS: [(&str, &str); 11] = [
    ("", "pods"),
    ("", "events"),
    ("", "services"),
    ("apps", "controllerrevisions"),
    ("apps", "daemonsets"),
    ("apps", "deployments"),
    ("apps", "replicasets"),
    ("apps", "statefulsets"),
    ("batch", "jobs"),
    ("discovery.k8s.io", "endpointslices"),
    ("events.k8s.io", "events"),
];

pub const RBAC: &str = "rbac.authorization.k8s.io";

pub fn may_descend(call: &ResourceCall) -> bool {
    DESCENDANTS.contains(&(&call.group, &call.resource))
}

/// What a call does, which decides how it is checked and carried out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Get,
    /// A list or a watch.
    List,
    Logs,
    /// An exec, an attach or a port-forward.
    Connect,
    /// A deletion of a pod or a new debug container, which the agent would not undo.
    ChangePod,
    /// A change to one of the work's own objects. It needs a pause.
    Edit,
}

/// `is_own` says that the call names one of the work's own objects.
pub fn action(call: &ResourceCall, is_own: bool) -> Result<Action, Refusal> {
    use Verb::{Create, Delete, Get, List, Patch, Update, Watch};
    let is_pod = call.is("", "pods");
    // Either takes other addons' objects with it.
    let is_container =
        call.is("", "namespaces") || call.is("apiextensions.k8s.io", "customresourcedefinitions");
    match (call.verb, call.subresource.as_str()) {
        _ if call.is("", "secrets") => Err(Refusal::Secret),
        (List | Watch, _) => Ok(Action::List),
        (Get, "" | "status" | "scale") => Ok(Action::Get),
        (Get, "log") if is_pod => Ok(Action::Logs),
        (Get | Create, "exec" | "attach" | "portforward") if is_pod => Ok(Action::Connect),
        (Patch, "ephemeralcontainers") if is_pod => Ok(Action::ChangePod),
        (Delete, "") if is_pod && !is_own => Ok(Action::ChangePod),
        (Create | Update | Patch | Delete, _) if call.group == "pennant.dev" => Err(
            Refusal::Unsupported("change Pennant's own resources, which hold its pauses"),
        ),
        // The API server lets nobody write a role who does not hold all its rights.
        (Create | Update | Patch | Delete, _) if call.group == RBAC => Err(Refusal::Unsupported(
            "change a role or a binding; `pennant edit` can",
        )),
        (Delete, "") if is_container => Err(Refusal::Unsupported("delete a namespace or a CRD")),
        (Create | Update | Patch | Delete, "") | (Update | Patch, "scale") => Ok(Action::Edit),
        _ => Err(Refusal::Unsupported("use this subresource")),
    }
}

/// The lower of the two is in force.
#[derive(Clone, Copy)]
pub struct Levels {
    pub agent: Access,
    pub person: Access,
}

pub fn check_level(action: Action, Levels { agent, person }: Levels) -> Result<(), Refusal> {
    match action {
        Action::Get | Action::List | Action::Logs => Ok(()),
        _ if agent < Access::Debug => Err(Refusal::AgentOnlyReads),
        _ if person < Access::Debug => Err(Refusal::PersonOnlyReads),
        _ => Ok(()),
    }
}

/// Returns the namespaces that a list must read, where the empty name is the cluster itself.
pub fn list_namespaces(
    call: &ResourceCall,
    scope: &Scope,
    is_namespaced: bool,
) -> Result<Vec<String>, Refusal> {
    let mut found: BTreeSet<&str> = match may_descend(call) {
        true => scope.namespaces(),
        false => (scope.objects())
            .filter(|(key, resource)| call.is(&key.group, resource))
            .map(|(key, _)| key.namespace.as_str())
            .collect(),
    };
    let asked = call.namespace.as_str();
    let is_foreign = match is_namespaced {
        true => !asked.is_empty() && !scope.namespaces().contains(asked),
        false => found.is_empty(),
    };
    if is_foreign {
        return Err(Refusal::Foreign(call.describe()));
    }
    found.retain(|namespace| asked.is_empty() || *namespace == asked);
    Ok(found.into_iter().map(str::to_owned).collect())
}

/// RBAC rules by namespace, where the empty name is the cluster itself. Each set starts with a
/// rule that allows a list.
pub type Rules = BTreeMap<String, Vec<PolicyRule>>;

pub fn rule(group: &str, resources: &[&str], verbs: &[&str], names: &[&str]) -> PolicyRule {
    let owned = |all: &[&str]| all.iter().map(|it| (*it).to_owned()).collect::<Vec<_>>();
    PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(owned(resources)),
        resource_names: (!names.is_empty()).then(|| owned(names)),
        verbs: owned(verbs),
        ..PolicyRule::default()
    }
}

/// Returns the narrowest rules that RBAC can state. It cannot limit a list or a create by name.
pub fn rules(scope: &Scope, access: Access) -> Rules {
    let (mut rules, debugs) = (Rules::new(), access == Access::Debug);
    for namespace in scope.namespaces() {
        let all = rules.entry(namespace.to_owned()).or_default();
        let read = |(group, resource)| rule(group, &[resource], &["get", "list", "watch"], &[]);
        all.extend(DESCENDANTS.map(read));
        all.push(rule("", &["pods/log", "pods/status"], &["get"], &[]));
        if debugs {
            let streams = ["pods/exec", "pods/attach", "pods/portforward"];
            all.push(rule("", &streams, &["get", "create"], &[]));
            all.push(rule("", &["pods/ephemeralcontainers"], &["patch"], &[]));
            all.push(rule("", &["pods"], &["delete"], &[]));
        }
    }
    let objects: Vec<_> = scope
        .objects()
        .filter(|(key, _)| !key.is_secret())
        .collect();
    let mut names: BTreeMap<(&str, &str, &str), Vec<&str>> = BTreeMap::new();
    for (key, resource) in objects {
        let place = (key.namespace.as_str(), key.group.as_str(), resource);
        names.entry(place).or_default().push(&key.name);
    }
    for ((namespace, group, resource), names) in names {
        let all = rules.entry(namespace.to_owned()).or_default();
        let (status, scale) = (format!("{resource}/status"), format!("{resource}/scale"));
        all.push(rule(group, &[resource], &["list", "watch"], &[]));
        all.push(rule(group, &[resource, &status, &scale], &["get"], &names));
        if debugs && !["pennant.dev", RBAC].contains(&group) {
            all.push(rule(
                group,
                &[resource, &scale],
                &["update", "patch"],
                &names,
            ));
            all.push(rule(group, &[resource], &["delete"], &names));
            all.push(rule(group, &[resource], &["create"], &[]));
        }
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        test_fixtures::key,
        tunnel::{call::resource_call, scope::scope_of},
    };

    fn scope() -> Scope {
        scope_of(&[
            (key("", "ConfigMap", "a", "settings"), "configmaps"),
            (key("", "Secret", "a", "password"), "secrets"),
            (key("apps", "Deployment", "b", "app"), "deployments"),
            (key("g.io", "Class", "", "fast"), "classes"),
            (key("", "ConfigMap", "c", "read-only"), "configmaps"),
        ])
    }

    #[test]
    fn each_call_has_one_action_or_is_refused() {
        for (line, is_own, wanted) in [
            ("GET /api/v1/namespaces/a/secrets/s", true, "Secret"),
            ("GET /api/v1/secrets?watch=1", false, "Secret"),
            ("POST /api/v1/namespaces/a/secrets", false, "Secret"),
            ("GET /api/v1/namespaces/a/pods/p/log", false, "Logs"),
            ("GET /api/v1/namespaces/a/pods/p/exec", false, "Connect"),
            (
                "POST /api/v1/namespaces/a/pods/p/portforward",
                false,
                "Connect",
            ),
            ("DELETE /api/v1/namespaces/a/pods/p", false, "ChangePod"),
            ("DELETE /api/v1/namespaces/a/pods/p", true, "Edit"),
            (
                "PATCH /apis/apps/v1/namespaces/a/deployments/d/scale",
                true,
                "Edit",
            ),
            (
                "PATCH /apis/apps/v1/namespaces/a/deployments/d/status",
                true,
                "Unsupported",
            ),
            (
                "GET /api/v1/namespaces/a/pods/p/proxy",
                false,
                "Unsupported",
            ),
            ("GET /api/v1/nodes/n/proxy", true, "Unsupported"),
            (
                "POST /api/v1/namespaces/a/serviceaccounts/s/token",
                true,
                "Unsupported",
            ),
            ("DELETE /api/v1/namespaces/a", true, "Unsupported"),
            (
                "PATCH /apis/pennant.dev/v1/appliedworks/w",
                true,
                "Unsupported",
            ),
        ] {
            let found = match action(&resource_call(line).unwrap(), is_own) {
                Ok(action) => format!("{action:?}"),
                Err(refusal) => format!("{refusal:?}"),
            };
            assert_eq!(found.split('(').next().unwrap(), wanted, "{line}");
        }
    }

    #[test]
    fn a_list_reads_only_where_the_work_has_such_objects() {
        for (path, is_namespaced, wanted) in [
            ("/api/v1/pods", true, Some("a,b")),
            ("/api/v1/namespaces/b/pods", true, Some("b")),
            ("/api/v1/configmaps", true, Some("a")),
            ("/api/v1/namespaces/b/configmaps", true, Some("none")),
            ("/apis/g.io/v1/classes", false, Some("")),
            ("/api/v1/namespaces/c/configmaps", true, None),
            ("/api/v1/nodes", false, None),
        ] {
            let call = resource_call(&format!("GET {path}")).unwrap();
            let found = list_namespaces(&call, &scope(), is_namespaced).ok();
            let found = found.map(|all| {
                if all.is_empty() {
                    "none".into()
                } else {
                    all.join(",")
                }
            });
            assert_eq!(found.as_deref(), wanted, "{path}");
        }
    }

    #[test]
    fn no_rule_reaches_a_secret_and_none_for_reading_writes() {
        for access in [Access::Read, Access::Debug] {
            let rules = rules(&scope(), access);
            assert_eq!(Vec::from_iter(rules.keys()), ["", "a", "b"]);
            assert!(
                rules
                    .values()
                    .all(|all| all[0].verbs.contains(&"list".into()))
            );
            let text = serde_json::json!(rules).to_string();
            assert!(!text.contains("secrets") && !text.contains('*'));
            for word in ["create", "update", "patch", "delete", "exec"] {
                assert_eq!(text.contains(word), access == Access::Debug, "{word}");
            }
        }
    }
}
