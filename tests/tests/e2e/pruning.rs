//! What is deleted, what is released, and what is never forgotten.

use pennant_lab::wait;
use serde_json::{Value, json};

use crate::support::{Work, annotated, assert_has, manifest};

#[track_caller]
fn assert_released(work: &Work, name: &str, why: &str) {
    let entry = work.resource(name);
    assert_eq!(entry["state"], "Released", "{entry}");
    assert_has(&entry["message"], &[why]);
}

#[test]
fn a_claim_is_released_unless_its_manifest_says_always() {
    let work = Work::new("claims");
    let spec = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let claim = |name| work.manifest("v1", "PersistentVolumeClaim", name, spec.clone());
    let prune = |manifest, value| annotated(manifest, json!({"pennant.dev/prune": value}));
    work.deliver(&[
        claim("kept"),
        prune(claim("scratch"), "always"),
        prune(work.map("never", "1"), "never"),
    ]);
    work.deliver(&[]);
    assert_released(&work, "kept", "may hold data");
    assert_released(&work, "never", "never");
    assert!(!work.exists(&work.at("v1/persistentvolumeclaims", "scratch")));

    let kept = work.live(&work.at("v1/persistentvolumeclaims", "kept"));
    assert_eq!(kept["spec"]["accessModes"], json!(["ReadWriteOnce"]));
    assert!(!kept["metadata"].to_string().contains("pennant"), "{kept}");
    assert_has(work.live(&work.at("v1/events", "")), &["Released"]);
}

#[test]
fn a_volume_is_released_with_its_claim_and_an_object_that_lingers_keeps_what_it_needs() {
    let work = Work::new("volumes");
    let size = json!({"storage": "1Gi"});
    let volume =
        json!({"accessModes": ["ReadWriteOnce"], "capacity": size, "hostPath": {"path": "/data"}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": "volumes-data"});
    let lingering = json!({"metadata": {"finalizers": ["example.com/slow"]}});
    work.deliver(&[
        manifest(
            "v1",
            "PersistentVolume",
            "volumes-data",
            json!({"spec": volume}),
        ),
        work.manifest(
            "v1",
            "PersistentVolumeClaim",
            "claim",
            json!({"spec": claim}),
        ),
        crate::support::with(work.deployment("app", 0, json!({})), lingering),
        work.map("settings", "1"),
    ]);
    work.apply(&[]);
    work.wait_message("Applied", "app: it is being deleted");
    assert!(work.exists(&work.map_path("settings")));
    let path = work.at("apps/v1/deployments", "app");
    work.api
        .merge_patch(&path, &json!({"metadata": {"finalizers": null}}))
        .unwrap();
    work.wait("Applied", "True");
    assert_released(&work, "volumes-data", "may hold data");
    assert_released(&work, "claim", "may hold data");
    assert!(
        work.exists("/api/v1/persistentvolumes/volumes-data")
            && !work.exists(&work.map_path("settings"))
    );
}

#[test]
fn a_volume_that_is_to_be_pruned_stays_with_a_claim_that_stays() {
    let work = Work::new("bound-volume");
    let (size, modes) = (json!({"storage": "1Gi"}), ["ReadWriteOnce"]);
    let volume = |claim: &str| {
        let spec = json!({"accessModes": modes, "capacity": size, "hostPath": {"path": "/data"}, "claimRef": {"namespace": work.namespace, "name": claim}});
        annotated(
            manifest(
                "v1",
                "PersistentVolume",
                &format!("volume-of-{claim}"),
                json!({"spec": spec}),
            ),
            json!({"pennant.dev/prune": "always"}),
        )
    };
    let claim = json!({"spec": {"accessModes": modes, "resources": {"requests": size}}});
    work.deliver(&[
        volume("data"),
        volume("nobody"),
        work.manifest("v1", "PersistentVolumeClaim", "data", claim),
    ]);
    work.apply(&[]);
    let gone = || Ok(!work.exists("/api/v1/persistentvolumes/volume-of-nobody"));
    wait::holds("the unused volume to be deleted", gone).unwrap();
    wait::holds("the other to be released", || {
        Ok(work.resource("volume-of-data")["state"] == "Released")
    })
    .unwrap();
    assert_released(&work, "volume-of-data", "bound-volume/data still uses it");
}

#[test]
fn a_namespace_goes_only_if_pennant_made_it_and_nothing_else_is_in_it() {
    let theirs = Work::new("namespaces");
    let [used, occupied, empty] =
        ["used", "occupied", "empty"].map(|suffix| theirs.elsewhere(suffix));
    let all = [&theirs, &used, &occupied, &empty];
    let mut bundle = all.map(Work::namespace_manifest).to_vec();
    bundle.extend([used.map("a", "1"), empty.map("a", "1")]);
    theirs.deliver(&bundle);
    occupied
        .api
        .create(&occupied.map_path(""), &occupied.map("notes", "1"))
        .unwrap();

    theirs.deliver(&[used.map("a", "1")]);
    assert_released(&theirs, "namespaces", "did not create it");
    assert_released(&theirs, "namespaces-used", "still uses it");
    assert_released(&theirs, "namespaces-occupied", "holds ConfigMap notes");
    assert_eq!(
        all.map(|work| work.exists(&work.namespace_path())),
        [true, true, true, false]
    );
    assert_eq!(used.data("a"), json!({"k": "1"}));
}

#[test]
fn a_crd_with_someone_elses_objects_is_released() {
    let work = Work::new("crd-in-use");
    let ((crd, crd_path), (ours, our_path), (theirs, their_path)) =
        (work.crd(), work.widget("ours"), work.widget("theirs"));
    work.deliver(&[crd, ours]);
    work.api.apply_as("someone", &their_path, &theirs).unwrap();
    work.deliver(&[]);
    assert_released(&work, "widgets.crd-in-use.example.com", "Widget theirs");
    assert_eq!(
        [&crd_path, &our_path, &their_path].map(|path| work.exists(path)),
        [true, false, true]
    );
}

#[test]
fn delete_option_leaves_all_or_some() {
    let work = Work::new("orphaning");
    let rule = json!({"resource": "configmaps", "namespace": "orphaning", "name": "keep-*"});
    let option = json!({"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": [rule]}});
    for names in [&["keep-1", "keep-2", "drop"][..], &["keep-2", "drop"]] {
        let maps: Vec<Value> = names.iter().map(|name| work.map(name, "1")).collect();
        work.apply_with(&maps, json!({"deleteOption": option}));
        work.wait("Applied", "True");
    }
    work.delete();
    assert_eq!(
        ["keep-1", "keep-2", "drop"].map(|name| work.data(name)),
        [json!({"k": "1"}), json!({"k": "1"}), Value::Null]
    );

    work.deliver(&[work.map("all", "1")]);
    work.pennant("remove", &["--keep"]).unwrap();
    assert_eq!(work.data("all"), json!({"k": "1"}));
    assert!(!work.exists(&work.applied_path()));
}

#[test]
fn a_refused_delete_is_reported_and_retried() {
    let work = Work::new("refused-delete");
    work.deliver(&["a", "b", "probe"].map(|name| work.map(name, "1")));
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["configmaps"], "resourceNames": ["a", "probe"]}]);
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": work.namespace}});
    let policy = json!({"matchConstraints": {"resourceRules": rules, "namespaceSelector": selector}, "validations": [{"expression": "false", "message": "protected by policy"}]});
    let create = |kind, resource: &str, spec| {
        let collection = format!("/apis/admissionregistration.k8s.io/v1/{resource}");
        work.api
            .create(
                &collection,
                &manifest(
                    "admissionregistration.k8s.io/v1",
                    kind,
                    &work.name,
                    json!({"spec": spec}),
                ),
            )
            .unwrap();
        format!("{collection}/{}", work.name)
    };
    create(
        "ValidatingAdmissionPolicy",
        "validatingadmissionpolicies",
        policy,
    );
    let binding = json!({"policyName": work.name, "validationActions": ["Deny"]});
    let binding = create(
        "ValidatingAdmissionPolicyBinding",
        "validatingadmissionpolicybindings",
        binding,
    );
    let in_force = || {
        Ok(work
            .api
            .delete(&format!("{}?dryRun=All", work.map_path("probe")))
            .is_err())
    };
    pennant_lab::wait::holds("the policy to be in force", in_force).unwrap();

    work.apply(&[work.map("probe", "1")]);
    assert_has(
        work.wait("Stalled", "True"),
        &["refused-delete/a", "protected by policy"],
    );
    assert_eq!(work.data("b"), Value::Null);
    assert_has(
        &work.live(&work.applied_path())["spec"]["inventory"],
        &["\"name\": \"a\""],
    );
    work.api.delete(&binding).unwrap();
    work.wait("Applied", "True");
    assert_eq!(work.data("a"), Value::Null);
}

#[test]
fn objects_that_come_and_go_at_once_do_not_leak() {
    let work = Work::new("flicker");
    work.deliver(&[work.map("stays", "1")]);
    for n in 0..40 {
        work.apply(&[work.map("stays", "1"), work.map(&format!("brief-{n}"), "1")]);
        // The growing delay makes the second change arrive at each point of the agent's reconcile.
        std::thread::sleep(std::time::Duration::from_millis(2 * n));
        work.apply(&[work.map("stays", "1")]);
    }
    work.wait("Applied", "True");
    let maps = work.live(&work.map_path("")).to_string();
    assert!(maps.contains("stays") && !maps.contains("brief-"), "{maps}");
    assert!((0..40).any(|n| work.creations(&format!("brief-{n}")) > 0));
}

#[test]
fn an_object_that_someone_else_has_replaced_is_not_deleted() {
    let work = Work::new("replaced");
    work.deliver(&[work.map("a", "1")]);
    work.pause();
    work.api.delete(&work.map_path("a")).unwrap();
    work.api
        .create(&work.map_path(""), &work.map("a", "theirs"))
        .unwrap();
    work.delete();
    assert_eq!(work.data("a"), json!({"k": "theirs"}));
}

#[test]
fn a_pod_keeps_its_settings_while_it_stops_but_not_for_ever() {
    let work = Work::new("stopping");
    let grace = json!({"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 0}}}});
    work.deliver(&[
        crate::support::with(work.deployment("app", 0, json!({})), grace),
        work.map("settings", "1"),
    ]);
    let app = work.live(&work.at("apps/v1/deployments", "app"));
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "app", "uid": app["metadata"]["uid"], "blockOwnerDeletion": true});
    // The finalizer stands for a node that never answers.
    let pod = json!({"metadata": {"name": "p", "ownerReferences": [owner], "finalizers": ["example.com/node"]}, "spec": app["spec"]["template"]["spec"]});
    wait::holds("the pod", || {
        Ok(work.api.create(&work.at("v1/pods", ""), &pod).is_ok())
    })
    .unwrap();
    work.apply(&[]);
    wait::holds("the pod to be stopped", || {
        Ok(!work.exists(&work.at("v1/pods", "p")))
    })
    .unwrap();
    work.wait_message("Applied", "its pods are stopping");
    assert!(work.exists(&work.map_path("settings")));
    work.wait("Applied", "True");
    assert!(!work.exists(&work.map_path("settings")));
}
