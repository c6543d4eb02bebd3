//! A session writes only under a pause, in the person's name, and never lifts that pause.

use serde_json::json;

use super::{Person, shared};
use crate::support::{Ran, Work, annotate};

#[test]
fn a_write_needs_a_pause_and_the_role_and_is_made_in_the_persons_name() {
    let work = Work::on(shared(), "edge-1", "writes");
    work.deliver(&[work.version(1), work.map("a", "1")]);
    let [debugger, reader, viewer] =
        ["debugger", "reader", "viewer"].map(|role| Person::new(&work, role));
    let set_image = ["set", "image", "deploy/app", "app=app:fix"];
    debugger
        .kubectl(&set_image)
        .expect(1, &["the addon is not paused"]);
    viewer
        .kubectl(&["get", "pods"])
        .expect(1, &["no access to edge-1", "pennant-reader"]);
    work.pause();
    reader.kubectl(&["get", "deploy"]).expect(0, &["app"]);
    reader
        .kubectl(&set_image)
        .expect(1, &["you have read access"]);
    assert_eq!(work.app()["image"], "app:1");

    debugger.kubectl(&set_image).expect(0, &["image updated"]);
    let mut edit = debugger.command("kubectl", &["--", "edit", "configmap/a"]);
    Ran::of(edit.env("KUBE_EDITOR", "sed -i 's/^  k: .*/  k: edited/'")).expect(0, &["edited"]);
    let name = format!("pennant:{}", debugger.name);
    work.run("diff", &[])
        .expect(1, &["app:fix", "edited", &name]);
    let audit = work.api.audit().unwrap().into_iter();
    let writes: Vec<_> = audit
        .filter(|it| {
            it.is_write() && it.impersonated_user.as_ref() == Some(&name) && it.verb == "patch"
        })
        .collect();
    assert_eq!(
        Vec::from_iter(writes.iter().map(|it| &it.name)),
        ["app", "a"]
    );
    assert!(writes.iter().all(|it| {
        it.user
            .starts_with("system:serviceaccount:pennant-system:pennant-session-")
    }));

    let file = work.save("a.json", work.map("a", "again").to_string());
    debugger
        .kubectl(&["delete", "configmap/a"])
        .expect(0, &["deleted"]);
    debugger
        .kubectl(&["apply", "-f", &file])
        .expect(0, &["created"]);
    debugger
        .kubectl(&["rollout", "restart", "deploy/app"])
        .expect(0, &["restarted"]);
    debugger
        .kubectl(&["set", "env", "deploy/app", "ADDED=1"])
        .expect(0, &[]);
    work.run("resume", &[])
        .expect(0, &["app:fix", "again", "ADDED"]);
    work.wait_data("a", json!({"k": "1"}));
    work.wait_live(
        &work.app_path(),
        "/spec/template/spec/containers/0/env",
        json!(null),
    );
    work.wait_event(
        "SessionStarted",
        &format!("{} has debug access", debugger.name),
    );
    work.wait_event(
        "SessionStarted",
        &format!("{} has read access", reader.name),
    );
    work.wait_event("SessionEnded", &debugger.name);
}

#[test]
fn a_session_cannot_lift_a_pause() {
    let work = Work::on(shared(), "edge-1", "lifting");
    work.deliver(&[work.map("a", "1"), work.map("b", "1")]);
    annotate(
        work.api,
        &work.map_path("a"),
        json!({"pennant.dev/paused": "true"}),
    );
    work.run_locally("pause", &[]).expect(0, &[]);
    let session = Person::new(&work, "debugger").open(&[]);
    let bare = work.save("a.json", work.map("a", "2").to_string());
    for line in [
        "annotate configmap/a pennant.dev/paused-",
        "annotate configmap/a pennant.dev/paused-until=2000-01-01T00:00:00Z",
        r#"patch configmap/a --type=merge -p {"metadata":{"annotations":null}}"#,
        "delete configmap/a",
        &format!("replace -f {bare}"),
    ] {
        session
            .kubectl(line)
            .expect(1, &["would lift the object's own pause"]);
    }
    session
        .kubectl("delete appliedwork lifting")
        .expect(1, &["hold its pauses"]);
    session
        .kubectl("annotate appliedwork lifting pennant.dev/paused-")
        .expect(1, &["Forbidden"]);
    session
        .kubectl(r#"patch configmap/a -p {"data":{"k":"2"}}"#)
        .expect(0, &["patched"]);

    // The work's own pause is not on its objects, so replacing one leaves that pause in force.
    let replacement = work.save("b.json", work.map("b", "2").to_string());
    session
        .kubectl(&format!("replace -f {replacement}"))
        .expect(0, &["replaced"]);
    work.wait("Drifted", "True");
    assert_eq!(
        (work.status_of("Paused"), work.data("b")),
        (json!("True"), json!({"k": "2"}))
    );

    work.run("resume", &["--also-local"]).expect(0, &[]);
    session
        .kubectl(r#"patch configmap/b -p {"data":{"k":"3"}}"#)
        .expect(1, &["not paused"]);
}
