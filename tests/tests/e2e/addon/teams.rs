//! Teams. `red` has the cluster `east` and the namespace `red`; `blue` has both clusters and `blue`.

use std::sync::LazyLock;

use pennant_lab::{Fleet, wait};
use serde_json::{Value, json};

use super::{Addon, HUB, fleet_with, map, named, store, template};
use crate::support::{
    PAUSED, Ran, SECRETS, Work, assert_has, items, make_namespace, manifest, run, with,
};

const RULES: &[u8] = include_bytes!("../../../../deploy/charts/pennant-hub/files/rules.yaml");
const PRIVATE: &str = "known-only-to-blue";

/// Binds a new ClusterRole with these rules to a user, and waits until it counts.
fn grant(fleet: &Fleet, user: &str, role: &str, rules: Value) {
    let (hub, rbac) = (&fleet.hub_api, "/apis/rbac.authorization.k8s.io/v1");
    let metadata = json!({"name": format!("{user}-{role}")});
    let role = json!({"metadata": metadata, "rules": rules});
    hub.create(&format!("{rbac}/clusterroles"), &role).unwrap();
    let role_ref = json!({"kind": "ClusterRole", "name": metadata["name"]});
    let binding = json!({"metadata": metadata, "roleRef": role_ref, "subjects": [{"kind": "User", "name": user}]});
    hub.create(&format!("{rbac}/clusterrolebindings"), &binding)
        .unwrap();
}

/// Applies an Addon with kubectl, as this user.
fn apply_as(fleet: &Fleet, user: &str, name: &str, spec: Value) -> anyhow::Result<String> {
    let addon = manifest("pennant.dev/v1", "Addon", name, json!({"spec": spec}));
    let args = [
        "apply",
        "--server-side",
        "--force-conflicts",
        "--as",
        user,
        "-f",
        "-",
    ];
    fleet.hub_api.kubectl_stdin(&args, &addon.to_string())
}

fn fleet() -> &'static Fleet {
    static FLEET: LazyLock<Fleet> = LazyLock::new(|| {
        let fleet = fleet_with(&["east", "west"], &[]);
        // A role from before Teams writes any Addon, until the first Team exists.
        let writes = json!([{"apiGroups": ["pennant.dev"], "resources": ["addons"], "verbs": ["create", "patch", "update"]}]);
        grant(&fleet, "deployer", "writes", writes.clone());
        let teamless = || {
            apply_as(
                &fleet,
                "deployer",
                "teamless",
                json!({"namespace": format!("n{}", rand::random::<u32>())}),
            )
        };
        wait::holds("a write with no Team", || Ok(teamless().is_ok())).unwrap();

        let rules = pennant_manifest::files::values("rules.yaml", RULES).unwrap();
        for (team, selector) in [("red", named("east")), ("blue", json!({}))] {
            for api in fleet.clusters.iter().map(|it| &it.api) {
                make_namespace(api, team);
                let create = |args: &[&str]| api.kubectl(&[&["-n", team, "create"], args].concat());
                create(&["role", "all", "--verb=*", "--resource=configmaps,secrets"]).unwrap();
                let account = format!("--serviceaccount={team}:deployer");
                create(&["rolebinding", "all", "--role=all", &account]).unwrap();
            }
            let spec = json!({"clusterSelector": selector, "executor": executor(team)});
            let object = manifest("pennant.dev/v1", "Team", team, json!({"spec": spec}));
            fleet
                .hub_api
                .create("/apis/pennant.dev/v1/teams", &object)
                .unwrap();
            grant(
                &fleet,
                team,
                "member",
                rules["people"]["pennant-team-member"].clone(),
            );
            let uses = json!([{"apiGroups": ["pennant.dev"], "resources": ["teams"], "resourceNames": [team], "verbs": ["use"]}]);
            grant(&fleet, team, "use", uses);
            // The policies have to hold even for a member who may patch every Addon.
            grant(&fleet, team, "writes", writes.clone());
        }
        wait::holds("the same write to be refused", || {
            Ok(teamless().is_err_and(|it| format!("{it:#}").contains("use on all Teams")))
        })
        .unwrap();
        let spec = with(own_map("private", PRIVATE), json!({"clusterSelector": {}}));
        of_team(&fleet, "blue", "blues", spec).wait("Ready", "Ready");
        fleet
    });
    &FLEET
}

fn executor(team: &str) -> Value {
    json!({"subject": {"type": "ServiceAccount", "serviceAccount": {"namespace": team, "name": "deployer"}}})
}

fn own_map(name: &str, value: &str) -> Value {
    json!({"source": {"manifests": [manifest("v1", "ConfigMap", name, json!({"data": {"k": value}}))]}})
}

/// Applies an Addon that selects every cluster, as the team's member.
fn of_team<'a>(fleet: &'a Fleet, team: &str, name: &str, spec: Value) -> Addon<'a> {
    let base =
        json!({"team": team, "namespace": team, "clusterSelector": {}, "removalLimit": "100%"});
    apply_as(fleet, team, name, with(base, spec)).unwrap();
    Addon {
        fleet,
        name: name.into(),
    }
}

fn reds(name: &str, spec: Value) -> Addon<'static> {
    of_team(fleet(), "red", name, spec)
}

/// Returns the Addon's work on a cluster, for looking at the objects in a team's namespace.
fn within<'a>(addon: &Addon<'a>, cluster: &str, team: &str) -> Work<'a> {
    Work {
        namespace: team.into(),
        ..addon.work(cluster)
    }
}

fn give_to_red(path: &str) {
    let labels = json!({"metadata": {"labels": {"team.pennant.dev/red": "true"}}});
    fleet().hub_api.merge_patch(path, &labels).unwrap();
}

#[test]
fn a_member_writes_only_the_addons_of_their_team() {
    let refused = |name: &str, spec: Value, cause: &str| {
        assert_has(apply_as(fleet(), "red", name, spec).unwrap_err(), &[cause]);
    };
    refused("new", map("1"), "use on all Teams");
    refused("new", json!({"team": "blue"}), "use on the Team blue");
    refused("blues", json!({"team": "red"}), "belongs to a Team");
    refused("teamless", json!({"team": "red"}), "use on all Teams");
    let other = json!({"team": "red", "work": {"executor": executor("blue")}});
    refused("new", other, "leave work.executor out");

    reds("moving", json!({}));
    refused("moving", json!({"team": "blue"}), "use on the Team blue");
    refused("moving", json!({}), "use on all Teams");
    let delete = |name: &str| {
        let mut kubectl = fleet().hub_api.kubectl_command();
        Ran::of(kubectl.args(["delete", "addon", name, "--as=red", "--wait=false"]))
    };
    delete("teamless").expect(1, &["use on all Teams"]);
    delete("moving").expect(0, &[]);
}

#[test]
fn a_team_stays_on_its_clusters_and_in_its_namespace() {
    let west = json!({"clusterSelector": named("west"), "source": own_map("west", "1")["source"]});
    let addon = reds(
        "confined",
        with(own_map("confined", "1"), json!({"overrides": [west]})),
    );
    addon.wait_status(json!({"desired": 1, "ready": 1}));
    assert!(
        fleet()
            .hub_api
            .get(&addon.work("west").path())
            .unwrap()
            .is_none()
    );
    let status = run(fleet(), &["status", "confined"]).all;
    assert!(
        status.contains("east") && !status.contains("west"),
        "{status}"
    );
    let writes = within(&addon, "east", "red").writes("confined");
    let user = writes[0].impersonated_user.as_deref();
    assert_eq!(user, Some("system:serviceaccount:red:deployer"));

    let addon = reds(
        "strays",
        with(own_map("stray", "1"), json!({"namespace": "blue"})),
    );
    assert_has(
        addon.wait("Stalled", "Stalled"),
        &["red:deployer", "cannot"],
    );
    assert!(within(&addon, "east", "blue").data("stray").is_null());

    let addon = reds(
        "upgrades",
        json!({"source": {"agent": {"image": "pennant:2"}}}),
    );
    assert_has(
        addon.wait("Stalled", "OutsideTeam"),
        &["cannot upgrade agents"],
    );
}

#[test]
fn a_team_neither_reads_nor_holds_up_the_objects_of_another() {
    let target =
        json!({"group": "", "resource": "configmaps", "namespace": "blue", "name": "private"});
    let feedback = json!([{"type": "JSONPaths", "jsonPaths": [{"name": "k", "path": ".data.k"}]}]);
    for strategy in ["ReadOnly", "CreateOnly", "ServerSideApply"] {
        let config = json!({"resourceIdentifier": target, "updateStrategy": {"type": strategy}, "feedbackRules": feedback});
        let spec = json!({"namespace": "blue", "work": {"manifestConfigs": [config]}});
        let addon = reds(
            &strategy.to_lowercase(),
            with(own_map("private", "red"), spec),
        );
        addon.wait("Stalled", "Stalled");
        let work = addon.work("east");
        let seen = format!("{}{}", addon.get(), work.get());
        assert!(!seen.contains(PRIVATE), "{seen}");
        addon.annotate(json!({PAUSED: "true"}));
        work.wait("Paused", "True");
        assert!(!work.get().to_string().contains(PRIVATE));
    }
    let blues = Addon {
        fleet: fleet(),
        name: "blues".into(),
    };
    let work = within(&blues, "east", "blue");
    work.edit("private", json!({"k": "by hand"}));
    work.wait_data("private", json!({"k": PRIVATE}));
}

#[test]
fn a_team_uses_only_the_values_and_addons_that_it_was_given() {
    let from = |reference: Value| {
        with(
            template("{{ values.k }}"),
            json!({"valuesFrom": [reference]}),
        )
    };
    let values = json!({"values.yaml": "k: given"});
    store(fleet(), "Secret", HUB, "licence", values.clone());
    let addon = reds(
        "shared",
        from(json!({"secretRef": {"name": "licence", "shared": true}})),
    );
    assert_has(
        addon.wait("Stalled", "OutsideTeam"),
        &["team.pennant.dev/red=true"],
    );
    assert_has(run(fleet(), &["doctor"]).all, &["FAULT  teams"]);
    give_to_red(&format!("{SECRETS}/licence"));
    addon.wait("Ready", "Ready");
    assert_eq!(
        within(&addon, "east", "red").data("a"),
        json!({"k": "given"})
    );
    addon.delete();

    store(fleet(), "ConfigMap", "east", "own", values);
    let addon = reds("own", from(json!({"configMapRef": {"name": "own"}})));
    assert_has(
        addon.wait("Stalled", "ValuesUnavailable"),
        &["team.pennant.dev/red=true"],
    );
    give_to_red("/api/v1/namespaces/east/configmaps/own");
    addon.wait("Ready", "Ready");

    let addon = reds(
        "dependent",
        with(
            own_map("dependent", "1"),
            json!({"dependsOn": [{"name": "blues"}]}),
        ),
    );
    assert_has(addon.wait("Stalled", "OutsideTeam"), &["no Addon blues"]);
    give_to_red("/apis/pennant.dev/v1/addons/blues");
    addon.wait("Ready", "Ready");

    store(
        fleet(),
        "Secret",
        HUB,
        "login",
        json!({"username": "blue", "password": PRIVATE}),
    );
    let git = json!({"url": "https://127.0.0.1:1/repo", "secretRef": {"name": "login"}});
    let addon = reds("fetches", json!({"source": {"git": git}}));
    assert_has(
        addon.wait("Stalled", "OutsideTeam"),
        &["no Secret pennant-system/login"],
    );
}

#[test]
fn a_team_gets_no_stored_content_by_its_digest_and_looks_up_as_its_executor() {
    let admins = Addon {
        fleet: fleet(),
        name: "admins".into(),
    };
    let work = admins.work("east");
    let secret = manifest(
        "v1",
        "Secret",
        "kept",
        json!({"stringData": {"k": PRIVATE}}),
    );
    let flags = [
        "-f",
        &work.save_bundle(&[secret]),
        "--all-clusters",
        "-n=blue",
        "--wait",
    ];
    admins.pennant("deploy", &flags).unwrap();
    let addon = reds("copies", json!({"source": admins.get()["spec"]["source"]}));
    assert_has(addon.wait("Stalled", "OutsideTeam"), &["pennant-content-"]);

    let looks = r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: found}, data: {{ (lookup "v1" "ConfigMap" "blue" "private").data | toJson }} }"#;
    work.save("chart/templates/found.yaml", looks);
    let about = work.save(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: own, version: 1.0.0}",
    );
    let flags = [
        "--chart",
        about.trim_end_matches("/Chart.yaml"),
        "--all-clusters",
        "-n=red",
    ];
    let addon = reds("looks", json!({}));
    addon.pennant("deploy", &flags).unwrap();
    assert_has(
        addon.wait("Stalled", "LookupFailed"),
        &["red:deployer", "forbidden"],
    );
    assert!(within(&addon, "east", "red").data("found").is_null());
}

#[test]
fn a_plan_shows_a_change_of_team_and_a_backup_has_the_teams() {
    let addon = reds("planned", own_map("planned", "1"));
    addon.wait("Ready", "Ready");
    let wider = json!({"spec": {"clusterSelector": {}, "executor": executor("red")}});
    let file = addon
        .work("east")
        .save_bundle(&[manifest("pennant.dev/v1", "Team", "red", wider)]);
    assert_has(
        run(fleet(), &["plan", "-f", &file]).all,
        &["planned", "west", "+ ConfigMap planned"],
    );

    let new = crate::management::Management::start(fleet().lab());
    let backup = format!("{}/teams.backup", fleet().dir().display());
    run(fleet(), &["backup", &backup, "--plaintext"]).expect(0, &[]);
    make_namespace(&new.api, HUB);
    new.expect(0, &["restore", &backup], &[]);
    let specs = |api| {
        Vec::from_iter(
            items(api, "/apis/pennant.dev/v1/teams")
                .iter()
                .map(|it| it["spec"].clone()),
        )
    };
    assert_eq!(
        (specs(&new.api).len(), specs(&new.api)),
        (2, specs(&fleet().hub_api))
    );
}

#[test]
fn a_team_gets_no_works_that_another_addon_has_left() {
    let left = Addon {
        fleet: fleet(),
        name: "left".into(),
    };
    let work = left.work("west");
    let labels = json!({"metadata": {"labels": {"pennant.dev/addon": "left"}, "annotations": {"pennant.dev/revision": "earlier"}}});
    let object = with(
        work.object(
            json!({"workload": {"manifests": [within(&left, "west", "blue").map("left", "1")]}}),
        ),
        labels,
    );
    fleet()
        .hub_api
        .apply_as("test", &work.path(), &object)
        .unwrap();
    work.wait("Applied", "True");

    let addon = reds("left", own_map("left", "2"));
    addon.annotate(json!({PAUSED: "true"}));
    assert_has(addon.wait("Stalled", "OutsideTeam"), &["have this name"]);
    let live = within(&left, "west", "blue");
    live.edit("left", json!({"k": "by hand"}));
    live.wait_data("left", json!({"k": "1"}));
    addon.delete();
    assert_eq!(work.get()["spec"], object["spec"]);
}

#[test]
fn a_revision_that_stays_in_force_gets_the_teams_executor() {
    let addon = Addon::on(fleet(), "handed");
    let spec = |value| with(own_map("handed", value), json!({"namespace": "blue"}));
    addon.deliver(spec("1"));
    let held = json!({"stages": [{"name": "all", "clusterSelector": {}, "approval": true}]});
    addon.apply(with(spec("2"), json!({"team": "blue", "rollout": held})));
    addon.wait("Ready", "AwaitingApproval");
    let work = within(&addon, "east", "blue");
    wait::holds("the executor", || {
        Ok(work.get()["spec"]["executor"] == executor("blue"))
    })
    .unwrap();
    work.wait("Applied", "True");
    assert_eq!(work.data("handed"), json!({"k": "1"}));
}
