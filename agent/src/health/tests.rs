//! Tests of the health rules.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    Health::{self, Ready},
    UNOBSERVED, assess, has_status, waiting,
};

/// Judges an object whose controller has seen its generation, unless `status` says otherwise.
fn judge(group: &str, kind: &str, spec: &Value, mut status: Value) -> Health {
    if status.get("observedGeneration").is_none() {
        status["observedGeneration"] = json!(2);
    }
    let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
    assess(group, kind, &object)
}

fn failed(message: &str) -> Health {
    Health::Failed(message.to_owned())
}

fn condition(name: &str, status: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": name, "status": status, "reason": reason}]})
}

fn replicas(total: u64, updated: u64, available: u64) -> Value {
    json!({
        "replicas": total, "updatedReplicas": updated,
        "availableReplicas": available, "readyReplicas": available,
    })
}

fn both(mut status: Value, more: Value) -> Value {
    json_patch::merge(&mut status, &more);
    status
}

#[test]
fn metadata_alone_decides_for_kinds_without_status() {
    assert!(!has_status("", "Secret"));
    assert!(!has_status("rbac.authorization.k8s.io", "Role"));
    assert!(has_status("", "Service"));
    assert!(has_status("example.com", "Secret"));
    let live = json!({"metadata": {"generation": 4}});
    assert_eq!(assess("networking.k8s.io", "NetworkPolicy", &live), Ready);
    let going = json!({"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}});
    assert_eq!(assess("", "Secret", &going), waiting("being deleted"));
}

#[test]
fn an_unobserved_generation_is_not_ready() {
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        for observed in [json!(null), json!(1), json!("1")] {
            let status = json!({"observedGeneration": observed});
            let health = judge("apps", kind, &json!({"replicas": 0}), status);
            assert_eq!(health, waiting(UNOBSERVED), "{kind}");
        }
    }
}

#[test]
fn a_deployment_is_ready_once_rolled_out() {
    let check = |status| judge("apps", "Deployment", &json!({"replicas": 3}), status);
    let progress = |reason| condition("Progressing", "True", reason);
    for (status, message) in [
        (replicas(4, 1, 3), "1 of 3 replicas updated"),
        (replicas(3, 3, 1), "1 of 3 replicas available"),
        (replicas(4, 3, 3), "1 old replica remains"),
        (
            both(replicas(3, 3, 3), progress("ReplicaSetUpdated")),
            "rollout not finished",
        ),
        (
            condition("ReplicaFailure", "True", "FailedCreate"),
            "0 of 3 replicas updated: FailedCreate",
        ),
    ] {
        assert_eq!(check(status), waiting(message));
    }
    let done = both(replicas(3, 3, 3), progress("NewReplicaSetAvailable"));
    assert_eq!(check(done), Ready);
    assert_eq!(
        check(both(
            replicas(3, 3, 1),
            progress("ProgressDeadlineExceeded")
        )),
        failed("progress deadline exceeded: 1 of 3 replicas available")
    );
}

#[test]
fn zero_replicas_are_healthy_once_the_pods_are_gone() {
    for kind in ["Deployment", "StatefulSet", "ReplicaSet"] {
        let check = |status| judge("apps", kind, &json!({"replicas": 0}), status);
        assert_eq!(check(json!({})), Ready);
        assert_eq!(check(replicas(2, 2, 2)), waiting("2 old replicas remain"));
    }
}

#[test]
fn a_stateful_set_follows_its_update_strategy() {
    let check = |strategy: Value, status| {
        let spec = json!({"replicas": 3, "updateStrategy": strategy});
        let revisions = json!({"currentRevision": "a", "updateRevision": "b"});
        judge("apps", "StatefulSet", &spec, both(status, revisions))
    };
    let partition = |at: u64| json!({"rollingUpdate": {"partition": at}});
    let on_delete = || json!({"type": "OnDelete"});
    assert_eq!(check(partition(2), replicas(3, 1, 3)), Ready);
    assert_eq!(check(partition(9), replicas(3, 0, 3)), Ready);
    assert_eq!(check(on_delete(), replicas(3, 0, 3)), Ready);
    for (strategy, status, message) in [
        (partition(1), replicas(3, 1, 3), "1 of 2 replicas updated"),
        (partition(0), replicas(3, 3, 3), "rollout not finished"),
        (on_delete(), replicas(3, 0, 2), "2 of 3 replicas ready"),
    ] {
        assert_eq!(check(strategy, status), waiting(message));
    }
}

#[test]
fn a_daemon_set_needs_a_current_pod_on_each_node() {
    let check = |strategy: &str, updated: u64, available: u64| {
        let status = json!({
            "desiredNumberScheduled": 2, "currentNumberScheduled": 2,
            "updatedNumberScheduled": updated, "numberAvailable": available,
        });
        let spec = json!({"updateStrategy": {"type": strategy}});
        judge("apps", "DaemonSet", &spec, status)
    };
    assert_eq!(check("RollingUpdate", 2, 2), Ready);
    assert_eq!(check("RollingUpdate", 1, 2), waiting("1 of 2 pods updated"));
    assert_eq!(check("OnDelete", 0, 2), Ready);
    assert_eq!(check("OnDelete", 0, 1), waiting("1 of 2 pods available"));
    assert_eq!(judge("apps", "DaemonSet", &json!({}), json!({})), Ready);
}

#[test]
fn a_job_must_complete() {
    let check = |status| judge("batch", "Job", &json!({}), status);
    assert_eq!(
        check(json!({"active": 1, "failed": 2})),
        waiting("0 of 1 pods succeeded, 2 failed")
    );
    assert_eq!(check(condition("Complete", "True", "")), Ready);
    assert_eq!(
        check(condition("Failed", "True", "BackoffLimitExceeded")),
        failed("failed: BackoffLimitExceeded")
    );
}

#[test]
fn a_pod_says_what_holds_it_back() {
    let check =
        |phase: &str, status| judge("", "Pod", &json!({}), both(status, json!({"phase": phase})));
    let container = |state: &str, reason: &str| {
        let state = json!({state: {"reason": reason}});
        json!({"containerStatuses": [{"name": "app", "state": state}]})
    };
    assert_eq!(check("Succeeded", json!({})), Ready);
    assert_eq!(check("Running", condition("Ready", "True", "")), Ready);
    assert_eq!(
        check("Running", container("waiting", "CrashLoopBackOff")),
        waiting("container app waiting: CrashLoopBackOff")
    );
    assert_eq!(
        check(
            "Pending",
            condition("PodScheduled", "False", "Unschedulable")
        ),
        waiting("not scheduled: Unschedulable")
    );
    assert_eq!(
        check("Failed", container("terminated", "OOMKilled")),
        failed("container app terminated: OOMKilled")
    );
}

#[test]
fn core_kinds_without_pods() {
    let none = json!({});
    let phase = |kind, phase: &str| judge("", kind, &none, json!({"phase": phase}));
    assert_eq!(phase("PersistentVolumeClaim", "Bound"), Ready);
    assert_ne!(phase("PersistentVolumeClaim", "Pending"), Ready);
    assert_eq!(phase("Namespace", "Active"), Ready);
    assert_ne!(phase("Namespace", "Terminating"), Ready);
    let balancer = |ip: &str| {
        let spec = json!({"type": "LoadBalancer", "clusterIP": ip});
        judge("", "Service", &spec, json!({}))
    };
    assert_eq!(balancer("10.0.0.1"), Ready);
    assert_eq!(balancer(""), waiting("no cluster IP assigned"));
    let blocked = condition("DisruptionAllowed", "False", "InsufficientPods");
    assert_eq!(
        judge("policy", "PodDisruptionBudget", &none, blocked),
        Ready
    );
}

#[test]
fn api_extensions_must_be_served() {
    let none = json!({});
    let kind = "CustomResourceDefinition";
    let crd = |status| judge("apiextensions.k8s.io", kind, &none, status);
    assert_eq!(crd(json!({})), waiting("not established"));
    assert_eq!(crd(condition("Established", "True", "")), Ready);
    assert_eq!(
        crd(condition("NamesAccepted", "False", "KindConflict")),
        failed("names not accepted: KindConflict")
    );
    let down = condition("Available", "False", "MissingEndpoints");
    assert_eq!(
        judge("apiregistration.k8s.io", "APIService", &none, down),
        waiting("not available: MissingEndpoints")
    );
}

#[test]
fn standard_conditions_count_only_for_their_generation() {
    let check = |name: &str, status: &str, observed: u64| {
        let entry = json!({"type": name, "status": status, "observedGeneration": observed});
        let status = json!({"conditions": [entry]});
        judge("example.com", "Deployment", &json!({}), status)
    };
    assert_eq!(check("Ready", "True", 2), Ready);
    assert_eq!(check("Ready", "True", 1), waiting(UNOBSERVED));
    assert_eq!(check("Ready", "Unknown", 2), waiting("not ready"));
    assert_eq!(check("Reconciling", "True", 2), waiting("reconciling"));
    assert_eq!(check("Stalled", "True", 2), failed("stalled"));
    assert_eq!(check("Stalled", "True", 1), waiting(UNOBSERVED));
    assert_eq!(check("Stalled", "False", 1), Ready);
}

#[test]
fn quoted_messages_are_one_short_line_without_times() {
    let check = |message: &str| {
        let entry = json!({"type": "Ready", "status": "False", "message": message});
        let status = json!({"conditions": [entry]});
        judge("example.com", "Widget", &json!({}), status)
    };
    assert_eq!(
        check("retry at 2025-01-01T10:20:30Z\nfailed"),
        waiting("not ready: retry at ... failed")
    );
    let clipped = format!("not ready: {}...", "é".repeat(200));
    assert_eq!(check(&"é".repeat(5000)), waiting(&clipped));
}

proptest! {
    #[test]
    fn a_workload_is_ready_exactly_when_all_its_pods_are_new_and_up(
        kind in prop::sample::select(&["Deployment", "StatefulSet"]),
        (wanted, total, old, down) in (0..3u64, 0..4u64, 0..2u64, 0..2u64),
    ) {
        let (updated, available) = (total.saturating_sub(old), total.saturating_sub(down));
        let status = replicas(total, updated, available);
        let health = judge("apps", kind, &json!({"replicas": wanted}), status);
        prop_assert_eq!(health == Ready, [total, updated, available] == [wanted; 3]);
    }
}

#[test]
fn a_deployment_that_cannot_progress_is_not_ready_though_its_counts_are_full() {
    let status = both(
        replicas(1, 1, 1),
        condition("Progressing", "False", "ReplicaSetCreateError"),
    );
    assert_eq!(
        judge("apps", "Deployment", &json!({}), status),
        waiting("not progressing: ReplicaSetCreateError")
    );
}

#[test]
fn a_ready_column_says_how_much_an_operator_has_to_report() {
    use super::Reported;
    for (name, path, promised) in [
        (
            "Status",
            r#".status.conditions[?(@.type=="Ready")].reason"#,
            Reported::ReadyCondition,
        ),
        ("READY", ".status.readyReplicas", Reported::Status),
        ("Ready", ".spec.ready", Reported::Nothing),
        ("Age", ".status.since", Reported::Nothing),
    ] {
        let crd = json!({"spec": {"versions": [{"name": "v1", "additionalPrinterColumns": [{"name": name, "jsonPath": path}]}]}});
        assert_eq!(Reported::promised_by(&crd, "v1"), promised, "{path}");
        assert_eq!(Reported::promised_by(&crd, "v2"), Reported::Nothing);
    }
}
