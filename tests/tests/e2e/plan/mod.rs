//! `pennant plan`, run with only the chart's role `pennant-planner`. The tests share one fleet, and
//! each has its own Addon, labels and field manager.

mod changes;
mod failures;
mod secrecy;
mod sources;

use std::{fs, sync::LazyLock};

use pennant_lab::{Fleet, Options, helm, wait};
use serde_json::{Value, json};

use crate::support::{Ran, manifest, run, with};

const RULES: &[u8] = include_bytes!("../../../../deploy/charts/pennant-hub/files/rules.yaml");
const CLUSTERS: [&str; 2] = ["east", "west"];

fn fleet() -> &'static Fleet {
    static FLEET: LazyLock<Fleet> = LazyLock::new(|| {
        let options = Options {
            hub_args: vec![format!("--helm={}", helm().unwrap().display())],
            ..Options::default()
        };
        let fleet = Fleet::start_with(&CLUSTERS, options).unwrap();
        let (hub, rbac) = (&fleet.hub_api, "/apis/rbac.authorization.k8s.io/v1");
        let rules = pennant_manifest::files::values("rules.yaml", RULES).unwrap();
        let role = json!({"metadata": {"name": "pennant-planner"}, "rules": rules["people"]["pennant-planner"]});
        hub.create(&format!("{rbac}/clusterroles"), &role).unwrap();
        let binding = json!({"metadata": {"name": "ci"}, "roleRef": {"kind": "ClusterRole", "name": "pennant-planner"}, "subjects": [{"kind": "User", "name": "ci"}]});
        hub.create(&format!("{rbac}/clusterrolebindings"), &binding)
            .unwrap();
        let check = ["auth", "can-i", "create", "planrequests", "--as", "ci"];
        wait::holds("the role to count", || Ok(hub.kubectl(&check).is_ok())).unwrap();
        let mut config: Value =
            serde_json::from_slice(&fs::read(hub.kubeconfig()).unwrap()).unwrap();
        config["users"][0]["user"]["as"] = json!("ci");
        fs::write(fleet.dir().join("planner"), config.to_string()).unwrap();
        fleet
    });
    &FLEET
}

/// The files of one test. Its name is also that of its Addon, namespace and field manager.
struct Files(&'static str);

impl Files {
    fn save(&self, objects: &[Value]) -> String {
        let file = fleet().dir().join(format!("{}.json", self.0));
        fs::write(
            &file,
            String::from_iter(objects.iter().map(|it| format!("{it}\n"))),
        )
        .unwrap();
        file.display().to_string()
    }

    fn addon(&self, spec: Value) -> Value {
        let selector = json!({"matchExpressions": [{"key": "pennant.dev/name", "operator": "In", "values": CLUSTERS}]});
        let spec = with(
            json!({"clusterSelector": selector, "namespace": self.0}),
            spec,
        );
        manifest("pennant.dev/v1", "Addon", self.0, json!({"spec": spec}))
    }

    fn plan(&self, objects: &[Value], args: &[&str]) -> Ran {
        let mut command = fleet().pennant_command();
        command.env("KUBECONFIG", fleet().dir().join("planner"));
        command.args(["plan", "--field-manager", self.0, "-f", &self.save(objects)]);
        Ran::of(command.args(args))
    }

    fn apply(&self, objects: &[Value]) {
        let args = [
            "apply",
            "--server-side",
            "--field-manager",
            self.0,
            "-f",
            &self.save(objects),
        ];
        fleet().hub_api.kubectl(&args).unwrap();
    }

    fn deliver(&self, objects: &[Value]) {
        self.apply(objects);
        run(fleet(), &["rollout", "status", "-f", &self.save(objects)]).expect(0, &["rolled out"]);
    }

    fn work(&self, cluster: &str) -> Option<Value> {
        let path = format!(
            "/apis/pennant.dev/v1/namespaces/{cluster}/manifestworks/{}",
            self.0
        );
        fleet().hub_api.get(&path).unwrap()
    }
}
