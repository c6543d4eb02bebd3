use pennant_manifest::files;
use pennant_render::pack::Manifest;
use serde_json::{Value, json};

use super::{catalog::KINDS, convert, report::Level};

/// `name` may start with `namespace/`, and `rest` is YAML for the other top-level fields.
fn ocm(kind: &str, name: &str, rest: &str) -> Value {
    let known = KINDS.iter().find(|known| known.name == kind).unwrap();
    let mut object = files::values("test", rest.as_bytes()).unwrap();
    object["apiVersion"] = format!("{}/{}", known.group(), known.versions[0]).into();
    object["kind"] = kind.into();
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    object["metadata"]["name"] = name.into();
    object["metadata"]["namespace"] = namespace.into();
    object
}

struct Outcome {
    objects: Vec<Value>,
    /// The remarks that are worse than a note.
    listed: Vec<String>,
    said: String,
}

impl Outcome {
    fn of(input: impl IntoIterator<Item = Value>) -> Self {
        let input = input.into_iter().map(|object| Manifest {
            place: String::new(),
            object,
        });
        let (objects, remarks) = convert::all(input.collect(), false).unwrap();
        let listed = remarks.iter().filter(|remark| remark.level > Level::Note);
        Self {
            objects,
            listed: listed.map(ToString::to_string).collect(),
            said: remarks.iter().map(|remark| format!("{remark}\n")).collect(),
        }
    }

    fn spec(&self) -> &Value {
        &self.objects.last().unwrap()["spec"]
    }

    #[track_caller]
    fn lists(&self, parts: &[&str]) {
        for part in parts {
            assert!(
                self.listed.iter().any(|line| line.contains(part)),
                "{part} is not in:\n{}",
                self.said
            );
        }
    }
}

const WORKLOAD: &str =
    "workload: {manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}]}";
const PROD: &str = "{requiredClusterSelector: {labelSelector: {matchLabels: {env: prod}}}}";

fn work(fields: &str) -> Outcome {
    Outcome::of([ocm(
        "ManifestWork",
        "edge/app",
        &format!("spec: {{{fields}}}"),
    )])
}

fn binding(set: &str) -> Value {
    ocm(
        "ManagedClusterSetBinding",
        &format!("team/{set}"),
        &format!("spec: {{clusterSet: {set}}}"),
    )
}

fn replica_set(placement: &str, strategy: &str, more: &[Value]) -> Outcome {
    let set = format!(
        "spec: {{placementRefs: [{{name: where, rolloutStrategy: {{{strategy}}}}}], manifestWorkTemplate: {{{WORKLOAD}}}}}"
    );
    let own = [
        ocm("ManifestWorkReplicaSet", "team/app", &set),
        ocm("Placement", "team/where", &format!("spec: {{{placement}}}")),
    ];
    Outcome::of([&own, more].concat())
}

fn template(manifests: &str) -> Value {
    let spec =
        format!("spec: {{addonName: app, agentSpec: {{workload: {{manifests: [{manifests}]}}}}}}");
    ocm("AddOnTemplate", "app-1", &spec)
}

fn reference(resource: &str, name: &str) -> String {
    format!(
        "{{group: addon.open-cluster-management.io, resource: {resource}, name: {name}, namespace: team}}"
    )
}

#[test]
fn a_work_keeps_its_options_and_sheds_what_servers_wrote() {
    let options = "deleteOption: {propagationPolicy: Orphan}, manifestConfigs: [{resourceIdentifier: \
        {resource: configmaps, name: a}, feedbackScrapeType: Poll, updateStrategy: {type: CreateOnly}}]";
    let rest = format!(
        "metadata: {{uid: u, labels: {{a: b}}, annotations: {{kubectl.kubernetes.io/last-applied-configuration: x}}}}\n\
         status: {{conditions: []}}\nspec: {{{WORKLOAD}, {options}}}"
    );
    let input = ocm("ManifestWork", "edge/app", &rest);
    let mut spec = input["spec"].clone();
    spec["adopt"] = "ocm".into();
    let outcome = Outcome::of([input]);
    assert_eq!((outcome.said.as_str(), outcome.spec()), ("", &spec));
    assert_eq!(
        outcome.objects[0]["metadata"],
        json!({"name": "app", "namespace": "edge", "labels": {"a": "b"}})
    );
}

#[test]
fn no_manifests_become_nil_and_never_an_empty_list() {
    for fields in [
        "",
        "workload: {manifests: []}",
        "workload: {manifests: [{kind: List, items: []}]}",
    ] {
        let outcome = work(fields);
        assert_eq!(outcome.spec(), &json!({"adopt": "ocm"}));
        outcome.lists(&["spec.workload.manifests: has no objects"]);
    }
}

#[test]
fn a_lost_guard_pauses_the_work_and_a_doubtful_deletion_leaves_it_out() {
    let jq = "manifestConfigs: [{resourceIdentifier: {resource: a, name: a}, updateStrategy: \
        {serverSideApply: {ignoreFields: [{jqPathExpressions: [.a]}]}}}]";
    let outcome = work(&format!("{WORKLOAD}, {jq}"));
    outcome.lists(&[
        "spec.manifestConfigs[0].updateStrategy.serverSideApply.ignoreFields[0].jqPathExpressions",
    ]);
    assert_eq!(
        outcome.objects[0]["metadata"]["annotations"]["pennant.dev/paused"],
        "true"
    );
    for option in ["propagationPolicy: orphan", "policy: Orphan"] {
        let outcome = work(&format!("{WORKLOAD}, deleteOption: {{{option}}}"));
        assert!(outcome.objects.is_empty(), "{option}");
    }
}

#[test]
fn no_remark_quotes_a_secret() {
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: [hunter2]}, stringData: {a: hunter2}}";
    let outcome = work(&format!(
        "workload: {{manifests: [{secret}], more: hunter2}}, executor: hunter2"
    ));
    outcome.lists(&[
        "manifests[0]: the object has an unusable",
        "workload.more",
        "executor: must be a map",
    ]);
    assert!(!outcome.said.contains("hunter2"));
}

#[test]
fn an_object_too_large_to_store_is_left_out_with_advice() {
    let map = format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{a: {}}}}}",
        "x".repeat(750_000)
    );
    let outcome = work(&format!("workload: {{manifests: [{map}, {map}]}}"));
    assert!(outcome.objects.is_empty());
    outcome.lists(&["`pennant deploy"]);
}

#[test]
fn sets_and_predicates_merge_where_that_is_exact() {
    let other = PROD.replace("prod", "test");
    let set = ocm("ManagedClusterSet", "blue", "spec: {}");
    let outcome = replica_set(
        &format!("predicates: [{PROD}, {other}]"),
        "",
        &[binding("blue"), set],
    );
    assert_eq!(outcome.listed, [""; 0]);
    let expected = json!({
        "matchLabels": {"cluster.open-cluster-management.io/clusterset": "blue"},
        "matchExpressions": [{"key": "env", "operator": "In", "values": ["prod", "test"]}],
    });
    assert_eq!(outcome.spec()["clusterSelector"], expected);
}

#[test]
fn an_inexpressible_placement_selects_no_cluster_or_only_those_decided() {
    let decision = ocm(
        "PlacementDecision",
        "team/where-1",
        "metadata: {labels: {cluster.open-cluster-management.io/placement: where}}\nstatus: {decisions: [{clusterName: one}]}",
    );
    let predicate =
        |selector: &str| format!("predicates: [{{requiredClusterSelector: {{{selector}}}}}]");
    for (placement, named) in [
        ("numberOfClusters: 0".to_owned(), "spec.numberOfClusters"),
        (
            "clusterSets: [blue]".to_owned(),
            "needs ManagedClusterSetBinding team/blue",
        ),
        ("newerField: 1".to_owned(), "spec.newerField"),
        (
            predicate("claimSelector: {matchExpressions: [{key: a, operator: Exists}]}"),
            "claimSelector",
        ),
        (
            predicate("celSelector: {celExpressions: ['false']}"),
            "celSelector",
        ),
        (
            predicate("labelSelector: {matchLabel: {a: b}}"),
            "labelSelector.matchLabel",
        ),
        (
            format!("predicates: [{PROD}, {}]", PROD.replace("env", "ring")),
            "cannot OR",
        ),
    ] {
        let outcome = replica_set(&placement, "", &[binding("global")]);
        outcome.lists(&[named, "has no clusterSelector"]);
        assert_eq!(outcome.spec().get("clusterSelector"), None, "{placement}");
        let outcome = replica_set(&placement, "", &[binding("global"), decision.clone()]);
        outcome.lists(&[named]);
        assert_eq!(
            outcome.spec()["clusterSelector"],
            json!({"matchLabels": {"pennant.dev/name": "one"}})
        );
    }
    let unbound = replica_set("", "", &[]);
    unbound.lists(&["needs a ManagedClusterSetBinding in team"]);
    assert_eq!(unbound.spec().get("clusterSelector"), None);
}

#[test]
fn a_cluster_with_a_taint_that_is_not_tolerated_stays_out() {
    let tainted = |name, key| {
        ocm(
            "ManagedCluster",
            name,
            &format!("spec: {{taints: [{{key: {key}, effect: NoSelect}}]}}"),
        )
    };
    let offline = tainted("c", "cluster.open-cluster-management.io/unreachable");
    let more = [
        binding("global"),
        tainted("a", "gpu"),
        tainted("b", "frozen"),
        offline,
    ];
    let outcome = replica_set("tolerations: [{key: gpu, operator: Exists}]", "", &more);
    let rule = json!({"key": "pennant.dev/name", "operator": "NotIn", "values": ["b"]});
    assert_eq!(
        outcome.spec()["clusterSelector"],
        json!({"matchExpressions": [rule]})
    );
}

#[test]
fn decision_groups_become_stages_with_the_mandatory_ones_first() {
    let group = |name| {
        format!(
            "{{groupName: {name}, groupClusterSelector: {{labelSelector: {{matchLabels: {{ring: {name}}}}}}}}}"
        )
    };
    let placement = format!(
        "decisionStrategy: {{groupStrategy: {{decisionGroups: [{}, {}]}}}}",
        group("rest"),
        group("canary")
    );
    let rollout = |strategy: &str| {
        let outcome = replica_set(&placement, strategy, &[binding("global")]);
        let overlaps = outcome
            .listed
            .iter()
            .map(|it| it.contains("earlier decision group"));
        assert_eq!(
            Vec::from_iter(overlaps),
            Vec::from_iter(strategy.contains("mandatory").then_some(true))
        );
        outcome.spec()["rollout"].clone()
    };
    let stage = |name, ring| json!({"name": name, "soak": "1h30m", "optional": true, "clusterSelector": {"matchLabels": {"ring": ring}}});
    assert_eq!(
        rollout(
            "type: ProgressivePerGroup, progressivePerGroup: {minSuccessTime: 90m0s, mandatoryDecisionGroups: [{groupName: canary}]}"
        ),
        json!({"progressDeadline": "365d", "stages": [stage("canary", "canary"), stage("group-0", "rest")]})
    );
    assert_eq!(
        rollout(
            "type: Progressive, progressive: {maxConcurrency: 25%, maxFailures: '2', progressDeadline: 300s, minSuccessTime: '0'}"
        ),
        json!({"progressDeadline": "5m", "maxConcurrency": "25%", "maxFailures": 2})
    );
    assert_eq!(
        rollout("type: All, all: {progressDeadline: None}"),
        Value::Null
    );
}

#[test]
fn generated_works_are_skipped_and_listed_if_their_generator_is_missing() {
    let made_by = |name, set| {
        let rest = format!(
            "metadata: {{labels: {{work.open-cluster-management.io/manifestworkreplicaset: {set}}}}}"
        );
        ocm("ManifestWork", name, &rest)
    };
    let outcome = replica_set(
        "",
        "",
        &[
            binding("global"),
            made_by("a/app", "team.app"),
            made_by("a/b", "team.b"),
        ],
    );
    assert_eq!((outcome.objects.len(), outcome.listed.len()), (1, 1));
    outcome.lists(&["ManifestWorkReplicaSet team/b, which is not in the input"]);
    assert!(
        outcome
            .said
            .contains("skipped, as generated by ManifestWorkReplicaSet team/app")
    );
}

/// Returns one object of each kind that goes into an Addon.
fn whole_addon() -> Vec<Value> {
    let config = |name| reference("addondeploymentconfigs", name);
    let addon = format!(
        "spec: {{defaultConfigs: [{}, {}], installStrategy: {{type: Placements, placements: \
         [{{name: prod, namespace: team, configs: [{}], rolloutStrategy: {{type: Progressive, progressive: {{}}}}}}, {{name: all, namespace: team}}]}}}}",
        reference("addontemplates", "app-1"),
        config("usual"),
        config("special"),
    );
    let settings = "spec: {agentInstallNamespace: '', customizedVariables: [{name: A, value: 'a\\\"'}], \
        nodePlacement: {}, proxyConfig: {}, registries: [{mirror: m}]}";
    vec![
        ocm("ClusterManagementAddOn", "app", &addon),
        template("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: '{{A}}'}}"),
        ocm("AddOnDeploymentConfig", "team/usual", settings),
        ocm("AddOnDeploymentConfig", "team/special", settings),
        ocm(
            "ManagedClusterAddOn",
            "edge/app",
            &format!("spec: {{configs: [{}]}}", config("special")),
        ),
        ocm(
            "Placement",
            "team/prod",
            &format!("spec: {{predicates: [{PROD}]}}"),
        ),
        ocm("Placement", "team/all", "spec: {}"),
        binding("global"),
    ]
}

#[test]
fn the_last_placement_wins_whole_and_a_clusters_own_config_wins_over_it() {
    let outcome = Outcome::of(whole_addon());
    let change = |selector, name| json!({"clusterSelector": selector, "values": {"config": name}});
    let expected = json!([
        change(json!({"matchLabels": {"env": "prod"}}), "team/special"),
        change(json!({}), "team/usual"),
        change(
            json!({"matchLabels": {"pennant.dev/name": "edge"}}),
            "team/special"
        ),
    ]);
    assert_eq!(outcome.spec()["overrides"], expected);
    assert_eq!(
        outcome.spec()["values"]["configs"]["team/usual"]["variables"],
        json!({"A": "a\""})
    );
    outcome.lists(&["placements[1].rolloutStrategy: an Addon has one rollout"]);
}

#[test]
fn an_addon_with_a_missing_template_or_config_is_left_out() {
    for (n, name) in [
        (1, "needs AddOnTemplate app-1"),
        (3, "needs AddOnDeploymentConfig team/special"),
    ] {
        let mut input = whole_addon();
        input.remove(n);
        let outcome = Outcome::of(input);
        outcome.lists(&[name]);
        assert!(outcome.objects.is_empty());
    }
}

#[test]
fn an_unknown_field_is_listed_wherever_it_is_and_no_type_panics() {
    fn pointers(value: &Value, at: String, out: &mut Vec<String>) {
        for (key, child) in value.as_object().into_iter().flatten() {
            pointers(child, format!("{at}/{key}"), out);
        }
        for (n, child) in value.as_array().into_iter().flatten().enumerate() {
            pointers(child, format!("{at}/{n}"), out);
        }
        out.push(at);
    }
    for (n, object) in whole_addon().iter().enumerate() {
        let mut all = Vec::new();
        pointers(&object["spec"], "/spec".to_owned(), &mut all);
        for pointer in all {
            let changed = |change: &dyn Fn(&mut Value)| {
                let mut input = whole_addon();
                change(input[n].pointer_mut(&pointer).unwrap());
                Outcome::of(input)
            };
            if object.pointer(&pointer).unwrap().is_object() {
                let outcome = changed(&|map| map["novel"] = "x".into());
                let carried = json!(outcome.objects).to_string().contains("novel");
                assert!(
                    carried || outcome.listed.concat().contains("novel"),
                    "{n} {pointer}"
                );
            }
            changed(&|value| *value = json!([1]));
        }
    }
}

#[test]
fn only_variables_become_tags_and_ocm_annotations_are_translated() {
    let outcome = Outcome::of([template(
        "{apiVersion: batch/v1, kind: Job, metadata: {name: a, annotations: \
         {addon.open-cluster-management.io/addon-pre-delete: '', addon.open-cluster-management.io/deletion-orphan: ''}}, \
         spec: {a: '{{{A}}}', b: '{{ A }} {% b %} {# c', 'on': '010'}}",
    )]);
    let text = outcome.spec()["source"]["template"].as_str().unwrap();
    for line in [
        r#"a: {{ ("{" ~ config.variables.A ~ "}") | tojson }}"#,
        r#"b: "\u007b{ A }} \u007b% b %} \u007b# c""#,
        r#""on": "010""#,
        "helm.sh/hook: pre-delete",
        "pennant.dev/prune: never",
    ] {
        assert!(text.contains(line), "{line} is not in:\n{text}");
    }
    outcome.lists(&["needs ClusterManagementAddOn app", "{{A}} has no value"]);
    assert_eq!(outcome.spec().get("clusterSelector"), None);
}
