use anyhow::{Context, Result};
use pennant_lab::{ApiError, ControlPlane, Controllers, Lab, Tools, User, wait};
use serde_json::{Value, json};

use crate::failure;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const MAP: &str = "/api/v1/namespaces/default/configmaps/a";

fn managers(object: &Value) -> Vec<&str> {
    let entries = object["metadata"]["managedFields"].as_array();
    let mut names: Vec<_> = entries
        .into_iter()
        .flatten()
        .filter_map(|entry| entry["manager"].as_str())
        .collect();
    names.sort_unstable();
    names
}

fn kubectl_as(api: &ControlPlane, user: User, line: &str) -> Result<String> {
    let kubeconfig = format!("--kubeconfig={}", api.kubeconfig_of(user).display());
    let mut args: Vec<_> = line.split(' ').collect();
    args.push(&kubeconfig);
    api.kubectl(&args)
}

#[test]
fn requests_and_kubectl_reach_the_api_server() -> Result<()> {
    let api = ControlPlane::start("solo", Controllers::Off)?;
    assert!(!api.has_controllers());
    assert_eq!(api.get(MAP)?, None);

    let map = json!({"metadata": {"name": "a"}, "data": {"a": "1", "b": "1"}});
    api.create(MAPS, &map)?;
    let conflict = api.create(MAPS, &map).unwrap_err();
    assert_eq!(conflict.downcast::<ApiError>()?.code, 409);

    api.merge_patch(MAP, &json!({"data": {"c": "2"}}))?;
    api.json_patch(
        MAP,
        &json!([{"op": "add", "path": "/data/d", "value": "3"}]),
    )?;
    api.merge_patch_as("operator", MAP, &json!({"data": {"e": "4"}}))?;
    let applied = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"b": "5"}});
    api.apply_as("pennant/other", MAP, &applied)?;
    let live = api.require(MAP)?;
    let data = json!({"a": "1", "b": "5", "c": "2", "d": "3", "e": "4"});
    assert_eq!(live["data"], data);
    assert_eq!(
        managers(&live),
        [
            "kubectl-create",
            "kubectl-patch",
            "operator",
            "pennant/other"
        ]
    );

    api.delete(MAP)?;
    assert!(failure(api.kubectl(&["get", "configmap", "a"]))?.contains("NotFound"));
    let yaml = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
    api.kubectl_stdin(&["apply", "-f", "-"], &format!("---\n{yaml}"))?;
    let name = api.kubectl(&["get", "configmap", "a", "-o", "name"])?;
    assert_eq!(name, "configmap/a\n");
    Ok(())
}

#[test]
fn the_audit_log_has_each_request_once_and_outlives_a_restart() -> Result<()> {
    let api = ControlPlane::start("audited", Controllers::Off)?;
    let started = jiff::Timestamp::now();
    kubectl_as(&api, User::Agent, "create configmap a")?;
    kubectl_as(&api, User::Admin, "create configmap unaudited")?;
    api.restart_api_server()?;
    api.require(MAP)?;
    failure(kubectl_as(&api, User::Hub, "delete configmap a --as=guest"))?;

    let writes = wait::until("the writes to complete", || {
        let mut events = api.audit()?;
        events.retain(|event| event.is_write());
        let complete = events.iter().all(|event| event.completed.is_some());
        Ok(complete.then_some(events))
    })?;
    let summary: Vec<_> = writes
        .iter()
        .map(|e| (&*e.user, e.impersonated_user.as_deref(), &*e.verb, e.code))
        .collect();
    let expected = [
        ("pennant-agent", None, "create", Some(201)),
        ("pennant-hub", Some("guest"), "delete", Some(403)),
    ];
    assert_eq!(summary, expected);
    for e in &writes {
        let object = [&e.api_group, &e.resource, &e.namespace, &e.name];
        assert_eq!(object, ["", "configmaps", "default", "a"]);
        assert!(e.uri.starts_with(MAPS));
        assert!(started < e.received && Some(e.received) < e.completed);
    }
    Ok(())
}

#[test]
fn planes_share_no_objects_and_run_the_controllers_asked_for() -> Result<()> {
    let planes = [
        ("some", Controllers::Housekeeping),
        ("all", Controllers::All),
    ];
    let planes = ControlPlane::start_all(&Lab::new()?, &planes)?;
    let (some, all) = (&planes[0], &planes[1]);
    some.create(MAPS, &json!({"metadata": {"name": "a"}}))?;
    assert_eq!(all.get(MAP)?, None);

    let available = Tools::get()?.controller_manager.is_some();
    for api in &planes {
        assert_eq!(api.has_controllers(), available);
        api.kubectl(&["create", "deployment", "web", "--image=web"])?;
    }
    let replica_sets = |api: &ControlPlane| -> Result<usize> {
        let list = api.require("/apis/apps/v1/replicasets")?;
        Ok(list["items"].as_array().context("no items")?.len())
    };
    wait::holds("a ReplicaSet if there is a controller", || {
        Ok(replica_sets(all)? == usize::from(available))
    })?;

    some.kubectl(&["create", "namespace", "brief"])?;
    some.delete("/api/v1/namespaces/brief")?;
    wait::holds("the namespace to go if there is a controller", || {
        Ok(some.get("/api/v1/namespaces/brief")?.is_none() == available)
    })?;
    assert_eq!(replica_sets(some)?, 0);
    Ok(())
}
