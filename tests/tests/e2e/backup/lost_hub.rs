//! A hub is backed up, lost, and restored into a new API server while its agents run.

use std::{fs, os::unix::fs::PermissionsExt};

use pennant_lab::{Controllers, Fleet, GitServer, Options, helm, wait};
use serde_json::{Value, json};

use crate::{
    addon::repository::{Repository, archive},
    management::Management,
    support::{
        ADDONS, Ran, SECRETS, Work, cluster_path, make_namespace, manifest, wait_condition, with,
    },
};

const DATABASE: &str = "
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: {{ randAlphaNum 24 }}, licence: {{ .Values.licence | quote }}}
";

const WEB: &str = "
{% for name in values.maps %}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ name }}}, data: {k: '{{ cluster.kubernetesVersion }}'}}
{% endfor %}
";

#[track_caller]
fn pennant(fleet: &Fleet, line: &str, code: i32, parts: &[&str]) -> String {
    let mut command = fleet.pennant_command();
    command.current_dir(fleet.dir()).args(line.split(' '));
    Ran::of(&mut command).expect(code, parts).all
}

/// Returns a handle for a work whose objects are in the namespace `apps`.
fn work<'a>(fleet: &'a Fleet, cluster: &str, name: &str) -> Work<'a> {
    let member = fleet.cluster(cluster).unwrap();
    Work {
        fleet,
        member,
        api: &member.api,
        name: name.into(),
        namespace: "apps".into(),
    }
}

fn roll_out(fleet: &Fleet, name: &str, spec: Value) {
    apply_addon(fleet, name, spec);
    wait_ready(fleet, name);
}

fn apply_addon(fleet: &Fleet, name: &str, spec: Value) {
    let spec = with(json!({"clusterSelector": {}, "namespace": "apps"}), spec);
    let addon = manifest("pennant.dev/v1", "Addon", name, json!({"spec": spec}));
    fleet
        .hub_api
        .apply_as("git", &format!("{ADDONS}/{name}"), &addon)
        .unwrap();
}

fn wait_ready(fleet: &Fleet, name: &str) {
    let path = format!("{ADDONS}/{name}");
    wait_condition(&fleet.hub_api, &path, "Ready", &|found| {
        found["status"] == "True"
    })
    .unwrap_or_else(|error| {
        panic!(
            "{error:#}\n{:#}",
            fleet.hub_api.require(&path).unwrap()["status"]
        )
    });
}

/// Returns the spec of a staged Addon. `edge-2` goes last, and has these ConfigMaps.
fn web(maps: &[&str]) -> Value {
    let named = |name| json!({"matchLabels": {"pennant.dev/name": name}});
    json!({
        "source": {"template": WEB},
        "valuesFrom": [{"configMapRef": {"name": "pages", "shared": true}}],
        "overrides": [{"clusterSelector": named("edge-2"), "values": {"maps": maps}}],
        "rollout": {"stages": [{"name": "canary", "clusterSelector": named("edge-1")}], "maxConcurrency": 1},
    })
}

/// Returns the agents' writes to applied objects and to their identities.
fn writes(fleet: &Fleet) -> Vec<String> {
    let all = fleet
        .clusters
        .iter()
        .flat_map(|member| member.api.audit().unwrap());
    all.filter(|event| {
        event.is_write() && (event.namespace == "apps" || event.name == "pennant-agent-identity")
    })
    .map(|event| format!("{} {}/{}", event.verb, event.resource, event.name))
    .collect()
}

/// Creates the state to back up. The Addon `db` has an earlier revision that names other Secrets.
fn populate(fleet: &Fleet, repository: &Repository, git: &GitServer) {
    for member in &fleet.clusters {
        make_namespace(&member.api, "apps");
        for name in ["trial", "licence", "unrelated"] {
            let values = json!({"metadata": {"name": name}, "stringData": {"values.yaml": format!("licence: {name}")}});
            fleet
                .hub_api
                .create(
                    &format!("/api/v1/namespaces/{}/secrets", member.name),
                    &values,
                )
                .unwrap();
        }
    }
    let app = work(fleet, "edge-1", "app");
    let secret = app.manifest(
        "v1",
        "Secret",
        "key",
        json!({"stringData": {"k": "hunter2"}}),
    );
    app.deploy(
        &[
            secret,
            app.map("large", &"x".repeat(40_000)),
            app.map("small", "1"),
        ],
        &["--wait"],
    )
    .unwrap();
    let patch = json!({"target": {"kind": "ConfigMap", "name": "small"}, "patch": {"data": {"k": "patched"}}});
    fleet
        .hub_api
        .merge_patch(&app.path(), &json!({"spec": {"patches": [patch]}}))
        .unwrap();
    app.wait_data("small", json!({"k": "patched"}));

    repository.publish(
        "db",
        "1.0.0",
        archive("db", "1.0.0", &[("templates/db.yaml", DATABASE)]),
    );
    let db = |name| {
        with(
            repository.source("db", "1.0.0"),
            json!({"valuesFrom": [{"secretRef": {"name": name}}]}),
        )
    };
    roll_out(fleet, "db", db("trial"));
    let about = "{apiVersion: v2, name: db, version: 1.0.0}";
    git.commit(
        "main",
        &[("Chart.yaml", about), ("templates/db.yaml", DATABASE)],
    )
    .unwrap();
    let ca = json!({"metadata": {"name": "git-ca"}, "stringData": {"ca.crt": git.ca()}});
    fleet.hub_api.create(SECRETS, &ca).unwrap();
    let source =
        json!({"helm": null, "git": {"url": git.url(), "caSecretRef": {"name": "git-ca"}}});
    apply_addon(fleet, "db", with(db("licence"), json!({"source": source})));
    let pages = json!({"metadata": {"name": "pages"}, "data": {"values.yaml": "maps: [page]"}});
    fleet
        .hub_api
        .create("/api/v1/namespaces/pennant-system/configmaps", &pages)
        .unwrap();
    roll_out(fleet, "web", web(&["page"]));
    wait_ready(fleet, "db");
}

#[test]
fn a_lost_hub_comes_back_with_no_new_token_and_no_object_rewritten() {
    let options = Options {
        hub_args: vec![format!("--helm={}", helm().unwrap().display())],
        cluster_controllers: Controllers::Off,
        ..Options::default()
    };
    let mut fleet = Fleet::start_with(&["edge-1", "edge-2"], options).unwrap();
    let repository = Repository::start(&fleet);
    let git = GitServer::start(fleet.lab()).unwrap();
    let new = std::thread::scope(|scope| {
        let new = scope.spawn(|| Management::start(fleet.lab()));
        populate(&fleet, &repository, &git);
        new.join().unwrap()
    });

    // At the time of the backup, one work is half deleted and another has live edits.
    let [doomed, notes] = ["doomed", "notes"].map(|name| work(&fleet, "edge-2", name));
    let held = with(
        doomed.map("held", "1"),
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    );
    doomed.deliver(&[held]);
    doomed.start_delete();
    doomed.wait_reason("Ready", "Pruning");
    notes.deliver(&[notes.map("old", "1")]);
    notes.pause();
    notes.edit("old", json!({"k": "edited"}));
    notes.wait("Drifted", "True");
    let expired = pennant(&fleet, "token create edge-1 --ttl 1s", 0, &[]);
    let expired = format!(
        "{SECRETS}/pennant-token-{}",
        expired.split('.').nth(1).unwrap()
    );
    let past = json!({"stringData": {"expires": "2001-01-01T00:00:00Z"}});
    fleet.hub_api.merge_patch(&expired, &past).unwrap();

    let file = fleet.dir().join("hub.backup");
    pennant(
        &fleet,
        "backup hub.backup --allow-paused",
        1,
        &["--recipient", "--plaintext"],
    );
    for (name, passphrase) in [
        ("secret", "correct horse\n"),
        ("retyped", "correct horse\r\n"),
        ("wrong", "horse"),
    ] {
        fs::write(fleet.dir().join(name), passphrase).unwrap();
    }
    pennant(
        &fleet,
        "backup hub.backup --passphrase-file secret",
        1,
        &["notes on edge-2: ConfigMap apps/old", "--allow-paused"],
    );
    assert!(!file.exists());
    let saved = [
        "notes on edge-2",
        "left out",
        "ManifestWork edge-2/doomed",
        "2 clusters, 2 Addons, 6 works",
    ];
    pennant(
        &fleet,
        "backup hub.backup --allow-paused --passphrase-file secret",
        0,
        &saved,
    );
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    pennant(
        &fleet,
        "restore hub.backup",
        1,
        &["encrypted with a passphrase", "--passphrase-file"],
    );
    pennant(
        &fleet,
        "restore hub.backup --passphrase-file wrong",
        1,
        &["the passphrase is wrong"],
    );
    pennant(
        &fleet,
        "restore hub.backup --passphrase-file retyped",
        1,
        &["nothing was written", "enrolled clusters: edge-1"],
    );

    // After the backup, edge-2 gains an object in a work, and another in an Addon.
    notes.resume();
    notes.deliver(&[notes.map("old", "1"), notes.map("new", "1")]);
    let history = pennant(&fleet, "rollout history db", 0, &[]);
    roll_out(&fleet, "web", web(&["page", "extra"]));

    // The new hub has a CA and a digest key of its own.
    make_namespace(&new.api, "pennant-system");
    let (hub, address) = new.start_hub();
    let key = json!({"metadata": {"name": "pennant-digest-key"}, "immutable": true, "stringData": {"key": "another"}});
    new.api.create(SECRETS, &key).unwrap();
    new.expect(
        1,
        &["backup", "--plaintext", file.to_str().unwrap()],
        &["another CA"],
    );

    let before = writes(&fleet);
    for member in &fleet.clusters {
        fs::remove_file(&member.token_file).unwrap();
        member.relay.retarget(address);
    }
    fleet.hub.kill().unwrap();
    (fleet.hub, fleet.hub_api) = (hub, new.api);
    let steps = [
        "2 clusters, 2 Addons, 6 works",
        "pennant restore --resume-unchanged",
    ];
    pennant(
        &fleet,
        "restore hub.backup --passphrase-file retyped",
        0,
        &steps,
    );

    let differences = [
        "Resumed 1 cluster",
        "`pennant diff notes --cluster edge-2`",
        "`pennant diff web --cluster edge-2`",
    ];
    pennant(&fleet, "restore --resume-unchanged", 1, &differences);
    pennant(
        &fleet,
        "diff notes --cluster edge-2",
        1,
        &["- ConfigMap apps/new"],
    );
    pennant(
        &fleet,
        "diff web --cluster edge-2",
        1,
        &["- ConfigMap apps/extra"],
    );
    pennant(
        &fleet,
        "pauses --cluster edge-2",
        0,
        &["pennant restore", "never", "restored from the backup of"],
    );
    let orphans =
        &fleet.hub_api.require(&cluster_path("edge-2")).unwrap()["status"]["orphanedWorks"];
    assert_eq!(*orphans, json!(["doomed"]));
    let has = |path: &str| fleet.hub_api.get(path).unwrap().is_some();
    assert!(
        has("/api/v1/namespaces/edge-1/secrets/trial") && has(&format!("{SECRETS}/repository"))
    );
    assert!(!has("/api/v1/namespaces/edge-1/secrets/unrelated") && !has(&expired));

    // The Addon is deployed again, and its work catches up under the pause.
    apply_addon(&fleet, "web", web(&["page", "extra"]));
    apply_addon(
        &fleet,
        "broken",
        json!({"source": {"template": "{{ missing }}"}}),
    );
    wait::holds("the work to catch up", || {
        Ok(fleet
            .pennant(&["diff", "web", "--cluster", "edge-2"])
            .is_ok())
    })
    .unwrap();
    let left = [
        "Resumed 0 clusters",
        "notes differs",
        "edge-2: would get the Addon broken",
    ];
    assert!(!pennant(&fleet, "restore --resume-unchanged", 1, &left).contains("web"));
    assert_eq!(writes(&fleet), before);

    // The user accepts the work's diff. The restore has also brought back the work's own pause.
    pennant(
        &fleet,
        "resume --cluster edge-2",
        0,
        &["Still in force: notes"],
    );
    pennant(&fleet, "resume notes --cluster edge-2", 0, &["Resumed"]);
    pennant(
        &fleet,
        "restore --resume-unchanged",
        0,
        &["No cluster is paused"],
    );
    for name in ["db", "web"] {
        wait_ready(&fleet, name);
    }
    let revisions = |table: &str| table.lines().count();
    assert_eq!(
        revisions(&pennant(&fleet, "rollout history db", 0, &[])),
        revisions(&history)
    );

    // A work that is generated again has the same password.
    let generated = work(&fleet, "edge-1", "db");
    let spec = generated.get()["spec"].clone();
    let blank = json!({"spec": {"workload": {"manifests": null, "contentRefs": null}}});
    fleet
        .hub_api
        .merge_patch(&generated.path(), &blank)
        .unwrap();
    wait::holds("the work to be generated", || {
        Ok(generated.get()["spec"] == spec)
    })
    .unwrap();
    for (cluster, name) in [
        ("edge-1", "app"),
        ("edge-1", "db"),
        ("edge-1", "web"),
        ("edge-2", "db"),
        ("edge-2", "web"),
        ("edge-2", "notes"),
    ] {
        work(&fleet, cluster, name).wait_reason("Paused", "NotPaused");
        work(&fleet, cluster, name).wait("Ready", "True");
    }
    let pruned = "delete configmaps/new".to_owned();
    assert_eq!(writes(&fleet), [before, vec![pruned]].concat());

    // An apply still removes the fields that its manager set before the backup.
    roll_out(
        &fleet,
        "web",
        json!({"source": {"template": WEB}, "values": {"maps": ["last"]}}),
    );
    let page = work(&fleet, "edge-2", "web");
    assert!(page.data("extra").is_null() && page.data("last").is_object());
}
