//! Each scope and value of the pause.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp};
use pennant_lab::wait;
use serde_json::{Value, json};

use crate::support::{
    PAUSED, Work, annotate, assert_has, cluster_path, shared, wait_cluster, wait_condition,
};

const UNTIL: &str = "pennant.dev/paused-until";

/// Edits `a`, and shows that the edit stays.
fn edit_stays(work: &Work) {
    work.wait("Drifted", "False");
    work.edit("a", json!({"k": "edited", "added": "1"}));
    work.wait("Drifted", "True");
    assert_eq!(work.data("a"), json!({"k": "edited", "added": "1"}));
}

fn edit_is_undone(work: &Work) {
    work.edit("a", json!({"k": "edited"}));
    work.wait_data("a", json!({"k": "1"}));
}

fn kept_edits(work: &Work) -> Value {
    let path = format!(
        "/api/v1/namespaces/pennant-system/secrets/pennant-edits-{}",
        work.name
    );
    let decode = |secret: Value| {
        STANDARD
            .decode(secret["data"]["patches"].as_str().unwrap())
            .unwrap()
    };
    work.api.get(&path).unwrap().map_or(Value::Null, |secret| {
        serde_json::from_slice(&decode(secret)).unwrap()
    })
}

#[test]
fn on_a_work_changes_wait_and_the_discarded_edits_are_kept() {
    let work = Work::new("pause-work");
    work.deliver(&[work.map("a", "1"), work.map("b", "1")]);
    work.pennant("pause", &["--reason", "chasing a leak", "--for", "1h"])
        .unwrap();
    assert_eq!(work.status_of("Paused"), "True");
    assert_has(
        work.wait("Paused", "True"),
        &["ManifestWork", "by admin", "until 2", "chasing a leak"],
    );
    assert_has(
        work.fleet.pennant(&["status", "pause-work"]).unwrap(),
        &["Paused", "chasing a leak"],
    );
    let writes = work.writes("a").len();
    edit_stays(&work);
    assert_eq!(work.status_of("Applied"), "True");

    for waiting in [vec![], vec![work.map("a", "2"), work.map("c", "1")]] {
        work.apply(&waiting);
        work.wait_reason("Reconciling", "Paused");
        assert_eq!(
            (work.status_of("Applied"), work.status_of("Drifted")),
            (json!("False"), json!("True"))
        );
        assert_eq!(
            (work.writes("a").len(), work.data("b"), work.data("c")),
            (writes, json!({"k": "1"}), Value::Null)
        );
    }

    work.pennant("resume", &[]).unwrap();
    assert_eq!(
        [work.data("a"), work.data("b"), work.data("c")],
        [json!({"k": "2"}), Value::Null, json!({"k": "1"})]
    );
    assert_eq!(
        kept_edits(&work)[0]["patch"],
        json!({"data": {"k": "edited", "added": "1"}})
    );

    work.pennant("pause", &[]).unwrap();
    work.pennant("resume", &[]).unwrap();
    assert_eq!(kept_edits(&work), Value::Null);
}

#[test]
fn on_a_cluster_it_covers_every_work_and_leaves_other_scopes() {
    let fleet = shared();
    let work = Work::on(fleet, "edge-2", "pause-cluster");
    let (own, late) = (work.sibling("own"), work.sibling("late"));
    work.deliver(&[work.map("a", "1")]);
    own.deliver(&[own.map("own", "1")]);
    own.pause();

    fleet.pennant(&["pause", "--cluster", "edge-2"]).unwrap();
    assert_eq!(work.status_of("Paused"), "True");
    assert_has(
        wait_cluster(fleet, "edge-2", "Paused", "True"),
        &["ManagedCluster"],
    );
    edit_stays(&work);
    late.apply(&[late.map("late", "1")]);
    late.wait("Paused", "True");
    assert_eq!(late.data("late"), Value::Null);

    assert_has(
        fleet.pennant(&["resume", "--cluster", "edge-2"]).unwrap(),
        &["Still in force: pause-cluster-own"],
    );
    work.wait_data("a", json!({"k": "1"}));
    late.wait("Applied", "True");
    assert_eq!(own.status_of("Paused"), "True");

    annotate(
        &fleet.hub_api,
        &cluster_path("edge-2"),
        json!({PAUSED: "render"}),
    );
    work.wait_reason("Paused", "RenderOnly");
    edit_is_undone(&work);
    annotate(
        &fleet.hub_api,
        &cluster_path("edge-2"),
        json!({PAUSED: "true", UNTIL: "2001-01-01T00:00:00Z"}),
    );
    let cleared = || {
        Ok(
            fleet.hub_api.require(&cluster_path("edge-2"))?["metadata"]["annotations"][PAUSED]
                .is_null(),
        )
    };
    wait::holds("the expired pause to be cleared", cleared).unwrap();
}

#[test]
fn on_an_applied_work_it_shows_on_both_sides() {
    let work = Work::new("pause-local");
    work.deliver(&[work.map("a", "1")]);
    // `render` is special only on hub objects, so here it pauses like any other value.
    work.api
        .kubectl(&[
            "annotate",
            "appliedwork",
            "pause-local",
            "pennant.dev/paused=render",
        ])
        .unwrap();
    work.api
        .kubectl(&[
            "wait",
            "--for=condition=Paused",
            "appliedwork/pause-local",
            "--timeout=90s",
        ])
        .unwrap();
    assert_has(work.wait("Paused", "True"), &["AppliedWork", "\"render\""]);
    edit_stays(&work);
    work.apply(&[work.map("a", "2")]);
    work.wait_reason("Reconciling", "Paused");

    work.pennant("pause", &[]).unwrap();
    assert_has(
        work.pennant("resume", &[]).unwrap(),
        &["Still in force: paused on the AppliedWork"],
    );
    assert_eq!(work.data("a")["k"], "edited");
    annotate(work.api, &work.applied_path(), json!({PAUSED: "false"}));
    work.wait_data("a", json!({"k": "2"}));
    work.wait("Paused", "False");
}

#[test]
fn on_an_object_it_pauses_only_that_object() {
    let work = Work::new("pause-object");
    work.deliver(&[work.map("a", "1"), work.map("b", "1"), work.map("c", "1")]);
    annotate(work.api, &work.map_path("a"), json!({PAUSED: "true"}));
    assert_has(
        work.wait_reason("Paused", "ObjectsPaused"),
        &["ConfigMap pause-object/a"],
    );
    edit_stays(&work);

    work.apply(&[work.map("a", "2"), work.map("b", "2")]);
    assert_has(
        work.wait_reason("Reconciling", "Paused"),
        &["pause-object/a"],
    );
    assert_eq!(
        [&work.data("a")["k"], &work.data("b")["k"], &work.data("c")],
        [&json!("edited"), &json!("2"), &Value::Null]
    );
    annotate(work.api, &work.map_path("a"), json!({PAUSED: null}));
    work.wait_data("a", json!({"k": "2"}));
    assert_eq!(kept_edits(&work)[0]["patch"]["data"]["added"], "1");

    annotate(work.api, &work.map_path("a"), json!({PAUSED: "true"}));
    work.apply(&[work.map("b", "2")]);
    assert_has(work.wait_reason("Reconciling", "Paused"), &["not pruned"]);
    assert_eq!(work.resource("a")["state"], "Paused");
    annotate(work.api, &work.map_path("a"), json!({PAUSED: null}));
    work.wait("Applied", "True");
    assert_eq!(work.data("a"), Value::Null);
}

#[test]
fn an_object_that_was_paused_before_pennant_came_is_not_taken() {
    let work = Work::new("pause-first");
    let paused = crate::support::annotated(work.map("a", "theirs"), json!({PAUSED: "true"}));
    work.api.create(&work.map_path(""), &paused).unwrap();
    work.apply(&[work.map("a", "1")]);
    work.wait_reason("Reconciling", "Paused");
    assert_eq!(work.data("a")["k"], "theirs");
    annotate(work.api, &work.map_path("a"), json!({PAUSED: null}));
    work.wait_data("a", json!({"k": "1"}));
}

#[test]
fn only_false_and_render_leave_the_agent_writing() {
    let work = Work::new("pause-values");
    work.deliver(&[work.map("a", "1")]);
    for (value, quoted) in [(" TRUE ", false), ("ture", true), ("", true)] {
        work.annotate(json!({PAUSED: value}));
        assert_eq!(
            work.wait("Paused", "True").contains(&format!("{value:?}")),
            quoted,
            "{value:?}"
        );
        edit_stays(&work);
        work.annotate(json!({PAUSED: " False"}));
        work.wait_reason("Paused", "NotPaused");
        assert_eq!(work.data("a"), json!({"k": "1"}));
    }
    work.annotate(json!({PAUSED: "Render"}));
    work.wait_reason("Paused", "RenderOnly");
    assert_eq!(work.status_of("Paused"), "False");
    edit_is_undone(&work);
    work.deliver(&[work.map("a", "2")]);
}

#[test]
fn it_expires_in_every_scope_unless_its_time_is_unreadable() {
    let work = Work::new("pause-expiry");
    work.deliver(&[work.map("a", "1")]);
    let places = [
        (&work.fleet.hub_api, work.path()),
        (work.api, work.applied_path()),
        (work.api, work.map_path("a")),
    ];
    for (api, path) in places {
        annotate(
            api,
            &path,
            json!({PAUSED: "true", UNTIL: "2h", "pennant.dev/pause-reason": "x"}),
        );
        work.wait_message("Paused", "\"2h\" is not an RFC 3339 time");
        edit_stays(&work);
        annotate(
            api,
            &path,
            json!({UNTIL: Timestamp::now() + SignedDuration::from_secs(1)}),
        );
        work.wait_data("a", json!({"k": "1"}));
        let cleared = || {
            Ok(!api.require(&path)?["metadata"]["annotations"]
                .to_string()
                .contains("\"pennant.dev/pause"))
        };
        wait::holds("the annotations to be cleared", cleared).unwrap();
        work.wait_reason("Paused", "NotPaused");
    }
}

#[test]
fn deletion_beats_it_but_leaves_paused_objects() {
    let work = Work::new("pause-delete");
    work.deliver(&[work.map("a", "1"), work.map("b", "1")]);
    annotate(work.api, &work.map_path("a"), json!({PAUSED: "true"}));
    annotate(work.api, &work.applied_path(), json!({PAUSED: "true"}));
    work.pennant("pause", &[]).unwrap();
    work.delete();
    assert_eq!(
        (work.data("a"), work.data("b")),
        (json!({"k": "1"}), Value::Null)
    );
}

#[test]
fn each_pause_gets_its_own_acknowledgement() {
    let work = Work::new("pause-again");
    work.deliver(&[work.map("a", "0")]);
    let mut ids = Vec::new();
    for round in 1..=10 {
        // A change and a resume are both on their way when the next pause is set.
        work.apply(&[work.map("a", &round.to_string())]);
        work.resume();
        work.pennant("pause", &[]).unwrap();
        ids.push(work.get()["status"]["pauses"][0]["id"].to_string());
        let edit = format!("edit {round}");
        work.edit("a", json!({"k": edit}));
        wait_condition(work.api, &work.applied_path(), "Drifted", &|found| {
            found["status"] == "True"
        })
        .unwrap();
        assert_eq!(work.data("a")["k"], edit);
    }
    ids.dedup();
    assert_eq!(ids.len(), 10);
}

#[test]
fn the_end_of_a_pause_that_was_lifted_by_hand_does_not_cancel_the_next() {
    let work = Work::new("pause-leftover");
    work.deliver(&[work.map("a", "1")]);
    for (api, path) in [
        (&work.fleet.hub_api, work.path()),
        (work.api, work.applied_path()),
        (work.api, work.map_path("a")),
    ] {
        annotate(
            api,
            &path,
            json!({UNTIL: Timestamp::now() + SignedDuration::from_secs(1)}),
        );
        let cleared = || Ok(api.require(&path)?["metadata"]["annotations"][UNTIL].is_null());
        wait::holds("the old time to be cleared", cleared).unwrap();
        annotate(api, &path, json!({PAUSED: "true"}));
        let pauses = || {
            Ok(work.get()["status"]["pauses"]
                .as_array()
                .map_or(0, Vec::len))
        };
        wait::holds("the next pause", || pauses().map(|n| n == 1)).unwrap();
        annotate(api, &path, json!({PAUSED: null}));
        wait::holds("its end", || pauses().map(|n| n == 0)).unwrap();
    }
}

#[test]
fn a_resume_brings_back_a_crd_that_was_deleted_by_hand() {
    let work = Work::new("pause-crd");
    let ((crd, crd_path), (widget, path)) = (work.crd(), work.widget("w"));
    work.deliver(&[crd, widget]);
    work.pause();
    work.api.delete(&crd_path).unwrap();
    wait::holds("the CRD to go", || Ok(work.api.get(&crd_path)?.is_none())).unwrap();
    work.resume();
    work.wait_live(&path, "/spec/size", json!(1));
    work.wait("Ready", "True");
}

#[test]
fn another_programs_write_to_the_status_is_undone_and_lifts_no_pause() {
    let work = Work::new("pause-status");
    work.deliver(&[work.map("a", "1")]);
    work.pause();
    edit_stays(&work);
    let pauses = work.get()["status"]["pauses"].clone();
    assert_eq!(pauses.as_array().map(Vec::len), Some(1));

    let (hub, mut foreign) = (&work.fleet.hub_api, work.object(json!({})));
    foreign["status"] = json!({"healthy": "0/9"});
    let status = format!("{}/status", work.path());
    let refusal = hub.apply_unforced("other", &status, &foreign).unwrap_err();
    assert_has(format!("{refusal:#}"), &["conflict", ".status"]);

    let forced = hub.apply_as("other", &status, &foreign);
    assert_eq!(forced.unwrap()["status"]["pauses"], Value::Null);
    work.wait("Paused", "True");
    let status = &work.get()["status"];
    assert_eq!(status["pauses"], pauses);
    assert_eq!(status["healthy"], "1/1");
    assert_eq!(work.data("a"), json!({"k": "edited", "added": "1"}));
}
