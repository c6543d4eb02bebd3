//! Helm's hook annotations.

use pennant_lab::wait;
use serde_json::{Value, json};

use crate::support::{Work, annotated, assert_has};

fn hook(manifest: Value, events: &str, weight: i32, policy: &str) -> Value {
    annotated(
        manifest,
        json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight.to_string(), "helm.sh/hook-delete-policy": policy}),
    )
}

fn wait_running(work: &Work, event: &str, name: &str) {
    work.wait_message(
        "Reconciling",
        &format!("{event} hook Job {}/{name}: running", work.namespace),
    );
}

#[test]
fn hooks_run_once_each_in_order_through_install_upgrade_and_delete() {
    let work = Work::new("hooks");
    let job = |name, events, weight, policy| hook(work.job(name, "v1"), events, weight, policy);
    let bundle = |value| {
        [
            work.map("a", value),
            job("second", "pre-install,pre-upgrade", 5, ""),
            job("first", "pre-install", -1, "hook-succeeded"),
            hook(
                work.map("hook-config", "1"),
                "pre-install",
                -2,
                "hook-succeeded",
            ),
            job("after", "post-install", 0, ""),
            job("farewell", "pre-delete", 0, ""),
            job("sweep", "post-delete", 0, ""),
            job("test", "test", 0, ""),
        ]
    };
    let exists = |name| work.exists(&work.at("batch/v1/jobs", name));
    work.apply(&bundle("1"));
    wait_running(&work, "pre-install", "first");
    assert!(!exists("second"));
    work.finish_job("first", true);
    wait_running(&work, "pre-install", "second");
    // A hook's objects stay until the event's last hook has finished, since it may use them.
    assert_eq!(
        (work.data("a"), work.data("hook-config")),
        (Value::Null, json!({"k": "1"}))
    );
    work.finish_job("second", true);
    wait_running(&work, "post-install", "after");
    assert_eq!(
        (work.data("a"), work.status_of("Applied")),
        (json!({"k": "1"}), json!("False"))
    );
    assert!(!exists("first") && work.data("hook-config").is_null());
    work.finish_job("after", true);
    work.wait("Ready", "True");

    work.apply(&bundle("2"));
    wait_running(&work, "pre-upgrade", "second");
    assert_eq!(work.data("a")["k"], "1");
    work.finish_job("second", true);
    work.wait("Ready", "True");
    assert_eq!(work.data("a")["k"], "2");

    work.start_delete();
    wait_running(&work, "pre-delete", "farewell");
    assert_eq!(work.data("a")["k"], "2");
    work.finish_job("farewell", true);
    wait_running(&work, "post-delete", "sweep");
    assert_eq!(work.data("a"), Value::Null);
    work.finish_job("sweep", true);
    work.wait_gone();
    let names = ["first", "second", "after", "farewell", "sweep", "test"];
    assert_eq!(names.map(|name| work.creations(name)), [1, 2, 1, 1, 1, 0]);
    assert!(!names.into_iter().any(exists));
}

#[test]
fn a_hook_that_is_evicted_fails_or_times_out_is_reported_and_run_again() {
    let work = Work::new("hook-faults");
    let spec = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "hook", "image": "v1"}]}});
    let pod = hook(work.manifest("v1", "Pod", "p", spec), "pre-install", 0, "");
    let path = work.at("v1/pods", "p");
    let wait_run = |runs| {
        wait::holds("the next run", || Ok(work.creations("p") == runs)).unwrap();
        work.wait_message("Reconciling", "Pod hook-faults/p: running");
    };
    wait::holds("the service account", || {
        Ok(work.exists(&work.at("v1/serviceaccounts", "default")))
    })
    .unwrap();
    work.apply(&[work.map("a", "1"), pod]);
    wait_run(1);
    work.api.delete(&path).unwrap();
    assert_has(
        work.wait_reason("Stalled", "HookFailed"),
        &["pre-install hook Pod hook-faults/p", "evicted"],
    );
    wait_run(2);
    work.set_status(
        &path,
        json!({"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory"}),
    );
    assert_has(
        work.wait_reason("Stalled", "HookFailed"),
        &["low on memory"],
    );
    wait_run(3);
    assert_eq!(work.data("a"), Value::Null);
    work.set_status(&path, json!({"phase": "Succeeded"}));
    work.wait("Ready", "True");

    let slow = annotated(
        hook(work.job("slow", "v1"), "pre-upgrade", 0, "hook-failed"),
        json!({"pennant.dev/hook-timeout": "1s"}),
    );
    work.apply(&[work.map("a", "2"), slow]);
    assert_has(
        work.wait_reason("Stalled", "HookFailed"),
        &["did not finish within 1s"],
    );
    assert_eq!(work.data("a")["k"], "1");
}

#[test]
fn a_crd_can_be_a_hook_and_a_hook_takes_no_name_that_it_may_not() {
    let work = Work::new("hook-crd");
    work.api
        .create(&work.map_path(""), &work.map("taken", "theirs"))
        .unwrap();
    let bundle = |policy| {
        [
            work.widget("w").0,
            hook(work.crd().0, "pre-install", 0, ""),
            hook(work.map("taken", "1"), "pre-install", 1, policy),
        ]
    };
    work.apply(&bundle("hook-failed"));
    assert_has(work.wait("Stalled", "True"), &["before-hook-creation"]);
    assert_eq!(work.data("taken")["k"], "theirs");
    work.deliver(&bundle("before-hook-creation"));
    assert!(work.exists(&work.widget("w").1));
}

#[test]
fn a_hook_that_succeeds_and_expires_under_a_pause_is_not_run_again() {
    let work = Work::new("hook-paused");
    let hook = json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install"}}, "spec": {"ttlSecondsAfterFinished": 0}});
    work.apply(&[
        crate::support::with(work.job("j", "v1"), hook),
        work.map("a", "1"),
    ]);
    work.wait_reason("Applied", "RunningHook");
    work.pause();
    work.finish_job("j", true);
    work.wait_live(
        &work.at("batch/v1/jobs", "j"),
        "/kind",
        serde_json::Value::Null,
    );
    work.resume();
    work.wait("Applied", "True");
    assert_eq!(work.creations("j"), 1);
}
