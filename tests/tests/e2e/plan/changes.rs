//! What a plan says is what applying then does.

use std::collections::BTreeMap;

use pennant_lab::wait;
use serde_json::{Value, json};

use super::{CLUSTERS, Files, fleet};
use crate::{
    addon::repository::{Repository, archive},
    support::{ADDONS, Work, assert_has, manifest, wait_condition, with},
};

/// The data of each ConfigMap, by cluster and name.
type State = BTreeMap<(String, String), Value>;

fn live(files: &Files) -> State {
    let maps = |cluster: &'static str| {
        let api = &fleet().cluster(cluster).unwrap().api;
        let all = api
            .items(&format!("/api/v1/namespaces/{}/configmaps", files.0))
            .unwrap();
        let entry = move |it: Value| {
            (
                (
                    cluster.to_owned(),
                    it["metadata"]["name"].as_str().unwrap().to_owned(),
                ),
                it["data"].clone(),
            )
        };
        all.into_iter()
            .map(entry)
            .filter(|it| it.0.1 != "kube-root-ca.crt")
    };
    CLUSTERS.into_iter().flat_map(maps).collect()
}

/// Returns the state that the plan leads to. The data of a new object is null.
fn predicted(mut state: State, plan: &Value) -> State {
    let list = |it: &Value| it.as_array().cloned().unwrap_or_default();
    let groups = list(&plan["addons"])
        .into_iter()
        .flat_map(|it| list(&it["groups"]));
    for group in groups.filter(|it| it["held"].is_null()) {
        for (cluster, object) in list(&group["clusters"]).iter().flat_map(|it| {
            list(&group["objects"])
                .into_iter()
                .map(move |object| (it, object))
        }) {
            let key = [cluster, &object["name"]]
                .map(|it| it.as_str().unwrap().to_owned())
                .into();
            match object["change"].as_str().unwrap() {
                "Added" => assert!(state.insert(key, Value::Null).is_none()),
                "Removed" => assert!(state.remove(&key).is_some()),
                _ => {
                    for field in list(&object["fields"]) {
                        let name = field["path"].as_str().unwrap().rsplit('.').next().unwrap();
                        let value = &mut state.get_mut(&key).unwrap()[name];
                        assert_eq!(*value, field["before"]);
                        *value = field["after"].clone();
                    }
                }
            }
        }
    }
    state
}

/// Plans, sees that nothing was written, applies, and waits for exactly what the plan said.
#[track_caller]
fn plan_and(files: &Files, objects: &[Value], apply: impl FnOnce()) -> Value {
    let specs = || CLUSTERS.map(|it| files.work(it).map(|work| work["spec"].clone()));
    let before = (live(files), specs());
    let mut plan = files
        .plan(objects, &["--prune", "-o", "json"])
        .expect(1, &[])
        .json();
    // A change to a cluster is planned for the other tests' Addons too.
    let addons = plan["addons"].as_array_mut().unwrap();
    addons.retain(|it| it["name"] == files.0);
    assert_eq!((live(files), specs()), before);
    let expected = predicted(before.0, &plan);
    apply();
    let is_reached = |now: State| {
        now.keys().eq(expected.keys())
            && now
                .values()
                .zip(expected.values())
                .all(|(is, said)| said.is_null() || is == said)
    };
    wait::holds("what the plan said", || Ok(is_reached(live(files))))
        .unwrap_or_else(|_| panic!("{plan:#}\n{:?}", live(files)));
    plan
}

fn outline(plan: &Value) -> Value {
    let groups = plan["addons"][0]["groups"].as_array().unwrap().iter();
    groups
        .map(|it| json!([it["action"], it["stage"], it["clusters"]]))
        .collect()
}

fn cluster(name: &str, labels: Value) -> Value {
    with(
        manifest("pennant.dev/v1", "ManagedCluster", name, json!({})),
        json!({"metadata": {"labels": labels}}),
    )
}

#[test]
fn applying_does_what_the_plan_said() {
    let (files, repository) = (Files("exact"), Repository::start(fleet()));
    let map = |name| {
        format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{text: '{{{{ .Values.text }}}}', chart: '{{{{ .Chart.Version }}}}', release: 'r{{{{ .Release.Revision }}}}'}}\n"
        )
    };
    for (version, other) in [("1.0.0", "old"), ("2.0.0", "new")] {
        let chart = [
            ("templates/a.yaml", &*map("a")),
            ("templates/b.yaml", &*map(other)),
        ];
        repository.publish("app", version, archive("app", version, &chart));
    }
    let addon = |version: &str, text: &str, label: &str| {
        files.addon(json!({
            "clusterSelector": {"matchExpressions": null, "matchLabels": {"exact": label}},
            "source": {"helm": {"repo": format!("http://{}", repository.addr), "chart": "app", "version": version, "secretRef": {"name": "repository"}}},
            "values": {"text": text},
            "rollout": {"stages": [{"name": "canary", "clusterSelector": {"matchLabels": {"pennant.dev/name": "west"}}}]},
        }))
    };
    let [east, west] = CLUSTERS.map(|it| cluster(it, json!({"exact": "yes"})));
    let with_clusters = |addon| vec![east.clone(), west.clone(), addon];
    let step = |objects: &[Value]| plan_and(&files, objects, || files.deliver(objects));

    // No Addon uses the credential yet, so the plan does not either.
    let objects = with_clusters(addon("1.0.0", "one", "yes"));
    files
        .plan(&objects, &[])
        .expect(1, &["would gain it", "it is not rendered"]);
    files.deliver(&objects);
    files
        .plan(&objects, &["--prune"])
        .expect(0, &["No changes."]);

    let staged = json!([["Change", "canary", ["west"]], ["Change", "rest", ["east"]]]);
    assert_eq!(
        outline(&step(&with_clusters(addon("1.0.0", "two", "yes")))),
        staged
    );
    let plan = step(&with_clusters(addon("2.0.0", "two", "yes")));
    assert_eq!(
        (
            outline(&plan),
            &plan["addons"][0]["groups"][0]["deleted"][0]["name"]
        ),
        (staged, &json!("old"))
    );
    files
        .plan(&with_clusters(addon("3.0.0", "two", "yes")), &[])
        .expect(2, &["cannot fetch the chart"]);

    let (typo, path) = (
        with_clusters(addon("2.0.0", "two", "yse")),
        format!("{ADDONS}/exact"),
    );
    let plan = plan_and(&files, &typo, || {
        files.apply(&typo);
        wait_condition(&fleet().hub_api, &path, "Stalled", &|it| {
            it["reason"] == "RemovalHeld"
        })
        .unwrap();
    });
    assert_eq!(outline(&plan), json!([["Lose", null, CLUSTERS]]));
    assert_has(
        &plan,
        &["rollout approve", "clusterSelector matches no cluster"],
    );
    let addon = addon("2.0.0", "two", "yes");
    files.deliver(&with_clusters(addon.clone()));

    // A deleted file is refused while the Addon passes its removalLimit.
    files
        .plan(&[east.clone(), west.clone()], &["--prune"])
        .expect(2, &["deleting it would be refused"]);

    let mut objects = vec![cluster("east", json!({"exact": "no"})), west, addon];
    assert_eq!(outline(&step(&objects)), json!([["Lose", null, ["east"]]]));
    wait::holds("the work to go", || Ok(files.work("east").is_none())).unwrap();

    objects.insert(0, cluster("north", json!({"exact": "yes"})));
    let plan = plan_and(&files, &objects, || files.apply(&objects));
    assert_eq!(outline(&plan), json!([["Gain", "rest", ["north"]]]));
    assert_has(&plan, &["its agent is not connected", "\"new\""]);
    wait_condition(&fleet().hub_api, &path, "Ready", &|it| {
        it["message"].as_str().unwrap().contains("offline")
    })
    .unwrap();

    objects.pop();
    let plan = plan_and(&files, &objects, || fleet().hub_api.delete(&path).unwrap());
    assert_eq!(outline(&plan), json!([["Lose", null, ["west"]]]));
}

#[test]
fn a_plan_names_restarts_masking_patches_and_what_matches_nothing() {
    let files = Files("named");
    let work = Work::on(fleet(), "west", "named");
    let only = |name| json!({"matchLabels": {"pennant.dev/name": name}});
    let addon = |text| {
        let patch =
            json!({"target": {"kind": "ConfigMap", "name": "a"}, "patch": {"data": {"k": "mine"}}});
        files.addon(json!({
            "source": {"manifests": [manifest("v1", "ConfigMap", "a", json!({"data": {"k": text}}))]},
            "overrides": [{"clusterSelector": only("west"), "patches": [patch]}, {"clusterSelector": only("wset")}],
        }))
    };
    files.deliver(&[addon("one")]);
    let staged = with(
        addon("two"),
        json!({"spec": {"rollout": {"stages": [{"name": "canary", "clusterSelector": only("west")}]}}}),
    );
    let said = [
        "overrides[0].patches[0]",
        "Held: patches hide the change",
        "spec.overrides[1] matches none",
        "```diff",
    ];
    files.plan(&[staged], &["-o", "markdown"]).expect(1, &said);

    let work = work.sibling("by-hand");
    let app = |image| {
        work.object(json!({"workload": {"manifests": [work.deployment("app", 0, json!({"image": image}))]}}))
    };
    files.apply(&[app("one")]);
    files
        .plan(&[app("two")], &[])
        .expect(1, &["Restarts: Deployment named/app", "+ two"]);
    files
        .plan(&[addon("one")], &["--prune"])
        .expect(1, &["Deletes: Deployment named/app"]);
}
