//! When the hub, the agent, the link or an API is down.

use jiff::{SignedDuration, Timestamp};
use pennant_lab::{AuditEvent, ControlPlane, SilentWebhook, wait};
use serde_json::{Value, json};

use crate::{
    install::kubeconfig_of_account,
    support::{
        PAUSED, Work, annotate, annotated, assert_has, fleet_with_no_agent, manifest, own_fleet,
        wait_cluster, wait_condition, wait_metric, with,
    },
};

fn wait_local(work: &Work, kind: &str, status: &str) {
    wait_condition(work.api, &work.applied_path(), kind, &|found| {
        found["status"] == status
    })
    .unwrap();
}

fn requests_since(api: &ControlPlane, since: Timestamp) -> Vec<AuditEvent> {
    let mut all = api.audit().unwrap();
    all.retain(|event| {
        event.received > since && event.verb != "watch" && event.resource != "leases"
    });
    all
}

#[test]
fn what_happened_while_the_agent_was_down_is_honoured() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "down");
    let (reborn, deleted) = (work.sibling("reborn"), work.sibling("deleted"));
    work.deliver(&[work.map("a", "1")]);
    reborn.deliver(&[work.map("old", "1"), work.map("both", "1")]);
    deleted.deliver(&[work.map("gone", "1")]);
    let uid = work.uid(&work.map_path("both"));
    work.member.agent.kill().unwrap();
    assert_has(
        wait_cluster(&fleet, "edge-1", "Ready", "False"),
        &["offline"],
    );

    assert_has(
        work.pennant("pause", &[]).unwrap_err(),
        &["the pause is set", "offline"],
    );
    work.wait("Paused", "Unknown");
    work.edit("a", json!({"k": "edited"}));
    deleted.start_delete();
    assert_has(deleted.wait("Reconciling", "True"), &["offline"]);
    reborn.start_delete();
    reborn.wait("Reconciling", "True");
    fleet
        .hub_api
        .merge_patch(&reborn.path(), &json!({"metadata": {"finalizers": null}}))
        .unwrap();
    reborn.apply(&[work.map("new", "1"), work.map("both", "1")]);

    work.member.agent.start().unwrap();
    work.wait("Paused", "True");
    assert_eq!(
        (work.data("a"), work.status_of("Drifted")),
        (json!({"k": "edited"}), json!("True"))
    );
    deleted.wait_gone();
    reborn.wait("Applied", "True");
    assert_eq!(
        ["old", "gone", "new"].map(|name| work.exists(&work.map_path(name))),
        [false, false, true]
    );
    assert_eq!(work.uid(&work.map_path("both")), uid);
}

#[test]
fn with_the_hub_down_a_restarted_agent_repairs_and_honours_pauses() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "alone");
    let [paused, local, timed] = ["paused", "local", "timed"].map(|suffix| work.sibling(suffix));
    for (work, name) in [
        (&work, "a"),
        (&paused, "paused"),
        (&local, "local"),
        (&timed, "timed"),
    ] {
        work.deliver(&[work.map(name, "1")]);
    }
    paused.pause();
    timed.pennant("pause", &["--for", "20s"]).unwrap();
    fleet.hub.kill().unwrap();
    work.member.agent.kill().unwrap();
    annotate(work.api, &local.applied_path(), json!({PAUSED: "true"}));
    for name in ["a", "paused", "local", "timed"] {
        work.edit(name, json!({"k": "edited", "added": "1"}));
    }

    work.member.agent.start().unwrap();
    work.wait_data("a", json!({"k": "1"}));
    for (work, name) in [(&paused, "paused"), (&local, "local")] {
        wait_local(work, "Drifted", "True");
        assert_eq!(work.data(name)["k"], "edited");
    }
    annotate(work.api, &local.applied_path(), json!({PAUSED: null}));
    work.wait_data("local", json!({"k": "1"}));
    work.wait_data("timed", json!({"k": "1"}));
    assert!(
        (1..=3).contains(
            &work
                .member
                .agent
                .log()
                .matches("cannot reach the hub")
                .count()
        )
    );

    fleet.hub.start().unwrap();
    paused.wait("Drifted", "True");
    assert_eq!(
        (paused.status_of("Paused"), work.data("paused")["k"].clone()),
        (json!("True"), json!("edited"))
    );
}

#[test]
fn idling_asks_nothing_and_a_restart_rewrites_nothing() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "idle");
    let secret = work.manifest("v1", "Secret", "s", json!({"stringData": {"k": "1"}}));
    let job = with(
        work.job("j", "v1"),
        json!({"spec": {"ttlSecondsAfterFinished": 0}}),
    );
    let bundle = [
        work.map("a", &"x".repeat(50_000)),
        secret,
        job,
        work.deployment("app", 1, json!({})),
        work.crd().0,
        work.widget("w").0,
    ];
    work.deploy(&bundle, &["--namespace", "idle"]).unwrap();
    work.finish_job("j", true);
    // The agent polls the pods of a workload that is not ready.
    let ready = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    work.set_status(&work.at("apps/v1/deployments", "app"), ready);
    wait::holds("the Job to expire", || {
        Ok(work.api.get(&work.at("batch/v1/jobs", "j"))?.is_none())
    })
    .unwrap();
    // Acknowledging a pause and a resume takes whole reconciles, so the agent has then caught up.
    let catch_up =
        |work: &Work| ["pause", "resume"].map(|command| work.pennant(command, &[]).unwrap());
    catch_up(&work);

    let asked_in_a_while = || {
        let since = Timestamp::now();
        let renewed = || {
            Ok(work.api.audit()?.iter().any(|event| {
                event.resource == "leases" && event.received > since + SignedDuration::from_secs(4)
            }))
        };
        wait::holds("some renewals of the Lease", renewed).unwrap();
        [work.api, &fleet.hub_api]
            .map(|api| requests_since(api, since))
            .concat()
    };
    // The agent may first have to read discovery again, for the new CRD.
    let asked = Some(asked_in_a_while())
        .filter(Vec::is_empty)
        .unwrap_or_else(asked_in_a_while);
    assert!(asked.is_empty(), "{asked:#?}");

    let (since, sent) = (Timestamp::now(), work.member.relay.bytes_to_agent());
    assert!(fleet.hub.stop().unwrap().success() && work.member.agent.stop().unwrap().success());
    fleet.hub.start().unwrap();
    fleet.wait_hub_ready().unwrap();
    work.member.agent.start().unwrap();
    work.member.agent.wait_log("status changed").unwrap();
    let probe = work.sibling("probe");
    probe.deliver(&[]);
    let mut writes = [
        requests_since(work.api, since),
        requests_since(&fleet.hub_api, since),
    ]
    .concat();
    writes.retain(|event| {
        // The hub records the new stream in the ManagedCluster's status, which is expected.
        let claim = event.resource == "managedclusters" && event.subresource == "status";
        event.is_write() && !claim && !event.name.contains("probe") && event.name != "pennant-ca"
    });
    assert!(writes.is_empty(), "{writes:#?}");
    assert!(work.member.relay.bytes_to_agent() - sent < 5_000);
}

#[test]
fn while_an_api_is_down_others_go_on_and_nothing_is_pruned_on_a_guess() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "partial");
    let other = work.sibling("other").elsewhere("made");
    let ((crd, crd_path), (widget, widget_path)) = (work.crd(), work.widget("w"));
    work.api.apply_as("installer", &crd_path, &crd).unwrap();
    work.deliver(&[widget.clone(), work.map("a", "1"), work.map("b", "1")]);

    // The widgets' group now points at a Service that does not exist.
    let service_path = "/apis/apiregistration.k8s.io/v1/apiservices/v1.partial.example.com";
    let service = json!({"metadata": {"labels": null}, "spec": {"service": {"namespace": "partial", "name": "none"}, "insecureSkipTLSVerify": true}});
    work.api.merge_patch(service_path, &service).unwrap();
    wait::holds("the API to be down", || {
        Ok(work.api.get(&widget_path).is_err())
    })
    .unwrap();
    work.member.agent.stop().unwrap();
    work.member.agent.start().unwrap();

    work.apply(&[widget, work.map("a", "2")]);
    work.wait_message("Reconciling", "Widget partial/w");
    assert_eq!(
        (work.data("a"), work.data("b")),
        (json!({"k": "2"}), json!({"k": "1"}))
    );
    work.apply(&[work.map("a", "2")]);
    work.wait_message("Reconciling", "Widget partial/w");
    assert_has(
        &work.live(&work.applied_path())["spec"]["inventory"],
        &["Widget"],
    );

    other.deliver(&[other.namespace_manifest(), other.map("c", "1")]);
    other.deliver(&[manifest("v1", "ConfigMap", "elsewhere", json!({}))]);
    assert_has(
        other.resource("partial-made"),
        &["Released", "cannot be checked"],
    );
    assert_eq!(other.data("c"), Value::Null);

    work.api.delete(service_path).unwrap();
    work.wait("Applied", "True");
    assert!(!work.exists(&widget_path) && work.data("b").is_null());
}

#[test]
fn a_busy_agent_remembers_its_reported_status_and_stores_it_before_it_stops() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "busy");
    let kept = annotated(work.map("kept", "1"), json!({"pennant.dev/prune": "never"}));
    work.deliver(&[work.map("a", "1"), kept]);

    // A webhook blocks the write of another work's Secret, so the agent is never idle.
    let stuck = json!({"pennant.dev/work": "busy-stuck"});
    let webhook = SilentWebhook::on(work.api, "secrets", "objectSelector", stuck).unwrap();
    let _held = wait::until("a call to the webhook", || {
        let now = Timestamp::now().to_string();
        work.sibling("stuck").apply(&[work.map("stuck", &now)]);
        Ok(webhook.call())
    })
    .unwrap();

    work.deliver(&[work.map("a", "1")]);
    work.edit("a", json!({"k": "edited"}));
    work.wait_data("a", json!({"k": "1"}));
    assert_eq!(work.resource("kept")["state"], "Released");

    work.deliver(&[work.map("a", "2")]);
    work.pennant("diff", &[]).expect("nothing differs");
    work.member.agent.stop().unwrap();
    assert_eq!(work.live(&work.applied_path())["spec"]["workGeneration"], 3);
}

#[test]
fn works_that_hang_do_not_block_another_work_for_ever() {
    let fleet = own_fleet();
    let (work, hung) = (
        Work::on(&fleet, "edge-1", "free"),
        Work::on(&fleet, "edge-1", "hung"),
    );
    let labels = json!({"kubernetes.io/metadata.name": "hung"});
    let webhook = SilentWebhook::on(work.api, "configmaps", "namespaceSelector", labels).unwrap();
    let _held = wait::until("a call to the webhook", || {
        hung.apply(&[hung.map("probe", &Timestamp::now().to_string())]);
        Ok(webhook.call())
    })
    .unwrap();

    // The API server gives a webhook's handshake ten seconds, so at eight at a time these works
    // would outlast the deadline. They all reach the agent at once, and before the work `free`.
    let all = Vec::from_iter((0..96).map(|n| hung.sibling(&n.to_string())));
    work.member.agent.stop().unwrap();
    for it in &all {
        it.apply(&[it.map(&it.name, "1")]);
    }
    work.member.agent.start().unwrap();
    let known = r#"pennant_agent_works{state="all"}"#;
    wait_metric(work.member.admin, known, |n| n > 96);
    work.deliver(&[work.map("a", "1")]);
    assert!(all.iter().all(|it| it.data(&it.name).is_null()));

    webhook.remove().unwrap();
    for it in &all {
        it.wait("Applied", "True");
    }
}

#[test]
fn an_agent_that_cannot_watch_still_repairs_and_one_that_was_away_guesses_no_outcome() {
    let fleet = fleet_with_no_agent();
    let work = Work::on(&fleet, "edge-1", "unwatched");
    let verbs = ["get", "list", "create", "update", "patch", "delete"];
    let watched = [
        "pennant.dev",
        "apiextensions.k8s.io",
        "apiregistration.k8s.io",
        "batch",
    ];
    let rules = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": verbs},
        {"apiGroups": watched, "resources": ["*"], "verbs": ["watch"]},
    ]);
    let role = json!({"metadata": {"name": "lister"}, "rules": rules});
    work.api
        .create("/apis/rbac.authorization.k8s.io/v1/clusterroles", &role)
        .unwrap();
    for line in [
        "create serviceaccount lister -n pennant-system",
        "create clusterrolebinding lister --clusterrole=lister --serviceaccount=pennant-system:lister",
    ] {
        work.api.kubectl(&Vec::from_iter(line.split(' '))).unwrap();
    }
    let args = [
        format!(
            "--kubeconfig={}",
            kubeconfig_of_account(work.api, "lister").unwrap().display()
        ),
        format!("--hub=https://{}", fleet.hub_addr),
        format!("--token-file={}", work.member.token_file.display()),
    ];
    let args = [&args[0], &args[1], &args[2], "--admin-listen=127.0.0.1:0"];
    let agent = fleet.spawn("lister", "pennant-agent", &args).unwrap();

    let job = with(
        work.job("j", "v1"),
        json!({"spec": {"ttlSecondsAfterFinished": 0}}),
    );
    let (hooked, job_path) = (work.sibling("hooked"), |name| {
        work.at("batch/v1/jobs", name)
    });
    let hook = with(
        job.clone(),
        json!({"metadata": {"name": "hook", "annotations": {"helm.sh/hook": "pre-install"}}}),
    );
    work.deliver(&[work.map("a", "1"), job]);
    hooked.apply(&[hook, work.map("after-hook", "1")]);
    hooked.wait_reason("Applied", "RunningHook");
    agent.wait_log("cannot watch").unwrap();
    work.api.delete(&work.map_path("a")).unwrap();
    work.wait_data("a", json!({"k": "1"}));

    agent.stop().unwrap();
    for name in ["j", "hook"] {
        work.finish_job(name, false);
        wait::holds("the Job to expire", || {
            Ok(work.api.get(&job_path(name))?.is_none())
        })
        .unwrap();
    }
    agent.start().unwrap();
    assert_has(
        work.wait("Stalled", "True"),
        &["Job unwatched/j", "outcome is not known"],
    );
    wait::holds("the hook to run again", || {
        Ok(work.exists(&job_path("hook")))
    })
    .unwrap();
    assert!(!work.exists(&job_path("j")) && !work.exists(&work.map_path("after-hook")));
}
