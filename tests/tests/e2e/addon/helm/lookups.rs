//! A password that a chart looks up is kept, and a render waits if it cannot do its lookups.

use pennant_lab::wait;
use serde_json::json;

use super::{Addon, CLUSTER, chart, comparison::run_helm, fleet, fleet_with, password, start};
use crate::{
    addon::map,
    replicas::{Replica, move_agent},
    support::{Work, assert_has, manifest, wait_metric},
};

fn revision(work: &Work) -> i64 {
    work.get()["spec"]["release"]["revision"].as_i64().unwrap()
}

/// Creates an Addon with a new name for the same Helm release as `old`.
fn rename(old: &Addon, name: &str, chart: &str, flag: &str) -> Addon<'static> {
    let new = Addon::on(fleet(), name);
    let args = [
        "--chart",
        chart,
        "--selector=pennant.dev/name=none",
        "-n",
        &old.name,
        flag,
    ];
    new.pennant("deploy", &args).unwrap();
    new.patch(json!({"source": {"helm": {"releaseName": old.name}}, "clusterSelector": {"matchLabels": null}}));
    new.wait_applied();
    new
}

#[test]
fn a_password_outlasts_an_adoption_and_a_rename() {
    let ((addon, work), chart) = (start(fleet(), "adopted"), chart("database"));
    for replicas in ["--set=replicas=1", "--set=replicas=2"] {
        run_helm(
            &work,
            &["upgrade", "--install", "adopted", &chart, replicas],
        )
        .unwrap();
    }
    let path = work.at("apps/v1/deployments", "db");
    let running = || {
        (
            password(&work, "kept"),
            work.uid(&path),
            work.live(&path)["spec"].take(),
        )
    };
    let before = running();
    addon.deploy_chart(&chart, &["--set=replicas=2", "--adopt=helm"]);
    addon.wait_applied();
    assert_eq!((running(), revision(&work)), (before.clone(), 3));

    let renamed = rename(&addon, "renamed", &chart, "--set=replicas=2");
    addon.delete();
    assert_eq!((running(), revision(&renamed.work(CLUSTER))), (before, 4));
}

#[test]
fn a_rename_is_no_uninstall_and_a_first_chart_is_no_upgrade() {
    let ((addon, work), chart) = (start(fleet(), "before"), chart("database"));
    addon.deliver(map("1"));
    addon.deploy_chart(&chart, &["--set=hooks=true"]);
    addon.wait_applied();
    let hooks =
        || ["pre-install", "pre-delete"].map(|name| work.exists(&work.at("v1/secrets", name)));
    assert_eq!((revision(&work), hooks()), (1, [true, false]));

    let renamed = rename(&addon, "after", &chart, "--set=hooks=true");
    addon.delete();
    assert_eq!((hooks(), work.creations("pre-delete")), ([true, false], 0));
    renamed.delete();
    assert_eq!(work.creations("pre-delete"), 1);
}

#[test]
fn a_generated_secret_stays_with_the_claims_and_only_with_them() {
    let ((addon, work), chart) = (start(fleet(), "claims"), chart("database"));
    addon.deploy_chart(&chart, &["--set=claims=true"]);
    addon.wait_applied();
    let first = password(&work, "kept");
    addon.delete();
    assert!(!work.exists(&work.at("apps/v1/statefulsets", "db")));

    addon.deploy_chart(&chart, &[]);
    addon.wait_applied();
    assert_eq!((password(&work, "kept"), revision(&work)), (first, 1));
    addon.delete();
    assert!(!work.exists(&work.at("v1/secrets", "kept")));
}

#[test]
fn a_lookup_runs_as_the_executor_and_after_the_dependencies() {
    let (addon, work) = start(fleet(), "waiting");
    let account = json!({"type": "ServiceAccount", "serviceAccount": {"namespace": "waiting", "name": "nobody"}});
    addon.apply(
        json!({"dependsOn": [{"name": "awaited"}], "work": {"executor": {"subject": account}}}),
    );
    addon.deploy_chart(&chart("database"), &[]);
    wait::holds("the Addon to say what it waits for", || {
        Ok(addon.get()["status"]["holdouts"]
            .to_string()
            .contains("waits for the work awaited"))
    })
    .unwrap();

    // The dependency makes the Secret that the chart looks for.
    let secret = work.manifest(
        "v1",
        "Secret",
        "kept",
        json!({"stringData": {"password": "from-before"}}),
    );
    Addon::on(fleet(), "awaited").deliver(json!({"source": {"manifests": [secret]}}));
    assert_has(
        addon.wait("Stalled", "LookupFailed"),
        &["Secret waiting/kept", "nobody", "forbidden"],
    );
    assert!(work.fleet.hub_api.get(&work.path()).unwrap().is_none());

    addon.patch(json!({"work": null}));
    addon.wait_applied();
    assert_eq!(password(&work, "kept"), "from-before");
}

#[test]
fn a_render_waits_for_the_agent_and_reaches_it_on_another_replica() {
    let fleet = fleet_with(&[CLUSTER], &[]);
    let ((addon, work), chart) = (start(&fleet, "far"), chart("database"));
    addon.deploy_chart(&chart, &[]);
    addon.wait_applied();
    let (first, generation) = (password(&work, "kept"), addon.generations());

    work.member.relay.cut().unwrap();
    addon.wait_status(json!({"offline": 1}));
    addon.deploy_chart(&chart, &["--set=replicas=2"]);
    let waiting = json!({"cluster": CLUSTER, "reason": "Offline", "message": "its agent is offline, and its render waits for it"});
    addon.wait_status(json!({"holdouts": [waiting]}));
    assert_eq!(addon.generations(), generation);
    // A chart with no lookups renders without the agent.
    let (plain, other) = start(&fleet, "near");
    let template = map("1")["source"]["manifests"][0].to_string();
    plain.deploy_chart(
        &super::save_chart(&other, "1.0.0", &[("templates/a.yaml", &template)]),
        &[],
    );
    plain.wait_status(json!({"updated": 1}));

    wait_metric(fleet.hub_admin, "pennant_hub_leader", |it| it == 1);
    let replica = Replica::start(&fleet);
    move_agent(&fleet, work.member, replica.addr);
    work.wait_live(
        &work.at("apps/v1/deployments", "db"),
        "/spec/replicas",
        json!(2),
    );
    assert_eq!(password(&work, "kept"), first);

    // Whoever may only ask for diffs cannot ask for a lookup.
    let lookup = json!({"apiVersion": "v1", "kind": "Secret", "namespace": "far", "name": "kept"});
    let question = json!({"topic": "Render", "instance": "default", "need": {"Objects": {"lookups": [lookup]}}});
    let key = pennant_runtime::request::seal::EphemeralKey::new()
        .unwrap()
        .public;
    let spec = json!({"spec": {"work": "far", "question": question.to_string(), "key": key}});
    let requests = "/apis/pennant.dev/v1/namespaces/edge-1/diffrequests";
    fleet
        .hub_api
        .create(
            requests,
            &manifest("pennant.dev/v1", "DiffRequest", "sly", spec),
        )
        .unwrap();
    let refusal = wait::until("the refusal", || {
        Ok(
            fleet.hub_api.require(&format!("{requests}/sly"))?["status"]["error"]
                .as_str()
                .map(str::to_owned),
        )
    });
    assert_has(refusal.unwrap(), &["as a DiffRequest"]);

    // If the cluster has nothing of the release, as after a rebuild, the render is an install.
    work.member.agent.kill().unwrap();
    let gone = [
        "delete",
        "appliedwork/far",
        "deployment/db",
        "secret/kept",
        "-n",
        "far",
    ];
    work.api.kubectl(&gone).unwrap();
    work.member.agent.start().unwrap();
    wait::holds("an install", || Ok(revision(&work) == 1)).unwrap();
    work.wait("Applied", "True");
    assert_eq!(password(&work, "kept"), first);
}
