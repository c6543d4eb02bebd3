//! Objects that belong to more than one work.

use serde_json::{Value, json};

use crate::support::{Work, assert_has, with};

#[test]
fn a_shared_namespace_goes_with_its_last_work() {
    let base = Work::new("shared-ns");
    for (suffix, listed) in [("listed", true), ("implied", false)] {
        let first = base.elsewhere(suffix).sibling(suffix);
        let second = first.sibling("2");
        for (work, name) in [(&first, "first"), (&second, "second")] {
            match listed {
                true => work.apply(&[work.namespace_manifest(), work.map(name, "1")]),
                false => {
                    work.apply_with(&[work.map(name, "1")], json!({"namespace": work.namespace}))
                }
            }
            work.wait("Applied", "True");
        }
        first.delete();
        assert_eq!(
            (first.data("first"), second.data("second")),
            (Value::Null, json!({"k": "1"}))
        );
        assert!(second.exists(&second.namespace_path()));
        second.delete();
        assert!(!second.exists(&second.namespace_path()), "{suffix}");
    }
}

#[test]
fn an_object_that_moves_between_works_is_never_deleted() {
    let left = Work::new("moving");
    let (right, blocker) = (left.sibling("right"), left.sibling("blocker"));
    left.deliver(&[left.map("x", "1")]);
    let uid = left.uid(&left.map_path("x"));
    let (mut from, mut to) = (&left, &right);
    for _ in 0..5 {
        to.apply(&[to.map("x", "1")]);
        from.apply(&[]);
        to.wait("Applied", "True");
        from.wait("Applied", "True");
        (from, to) = (to, from);
    }

    // The object also stays if its new work cannot apply it yet. Its old fields go later.
    from.deliver(&[with(from.map("x", "1"), json!({"data": {"old": "1"}}))]);
    to.apply_with(
        &[to.map("x", "2")],
        json!({"dependsOn": [{"name": blocker.name}]}),
    );
    from.delete();
    assert_eq!(left.data("x"), json!({"k": "1", "old": "1"}));
    blocker.deliver(&[]);
    to.wait("Applied", "True");
    assert_eq!(
        (left.data("x"), left.uid(&left.map_path("x"))),
        (json!({"k": "2"}), uid)
    );
    to.delete();
    assert_eq!(left.data("x"), Value::Null);
}

#[test]
fn works_that_disagree_do_not_fight() {
    let first = Work::new("disagree");
    let second = first.sibling("2");
    let own_key = |manifest| with(manifest, json!({"data": {"second": "1"}}));
    first.deliver(&[first.map("x", "1")]);
    second.apply(&[own_key(second.map("x", "2"))]);
    assert_has(
        second.wait_reason("Stalled", "Conflict"),
        &["the work disagree wants another value"],
    );
    assert_eq!(
        (first.data("x"), first.status_of("Ready")),
        (json!({"k": "1"}), json!("True"))
    );

    first.deliver(&[first.map("x", "2")]);
    second.wait("Applied", "True");
    // Both works now own the field, so neither can change its value without the other.
    first.apply(&[first.map("x", "3")]);
    first.wait_reason("Stalled", "Conflict");
    second.deliver(&[own_key(second.map("x", "3"))]);
    first.wait("Applied", "True");
    assert_eq!(first.data("x"), json!({"k": "3", "second": "1"}));

    second.delete();
    assert_eq!(first.data("x"), json!({"k": "3"}));
}

#[test]
fn a_pause_shields_an_object_from_the_works_that_share_it() {
    let paused = Work::new("shield");
    let other = paused.sibling("other");
    paused.deliver(&[paused.map("x", "1")]);
    other.deliver(&[other.map("x", "1")]);
    paused.pause();
    paused.edit("x", json!({"k": "edited"}));
    assert_has(
        other.wait_reason("Reconciling", "Paused"),
        &["shared with the paused work shield"],
    );
    assert_eq!(paused.data("x")["k"], "edited");

    let writes = paused.writes("x").len();
    other.delete();
    assert_eq!(paused.writes("x").len(), writes);
    paused.resume();
    paused.wait_data("x", json!({"k": "1"}));
    paused.deliver(&[paused.map("x", "2")]);
    paused.delete();
    assert_eq!(paused.data("x"), Value::Null);
}

#[test]
fn a_pause_also_shields_what_its_work_had_yet_to_write() {
    let owner = Work::new("shield-unwritten");
    let paused = owner.sibling("paused");
    owner.deliver(&[owner.map("x", "1")]);
    paused.apply_with(
        &[owner.map("x", "1"), owner.map("absent", "1")],
        json!({"dependsOn": [{"name": "never"}]}),
    );
    paused.wait_reason("Reconciling", "DependencyNotReady");
    paused.pause();
    owner.edit("x", json!({"k": "edited"}));
    assert_has(
        owner.wait_reason("Reconciling", "Paused"),
        &["shared with the paused work", &paused.name],
    );

    // A missing object has no edits to protect, so another work may still create it.
    owner.apply(&[owner.map("x", "1"), owner.map("absent", "1")]);
    owner.wait_data("absent", json!({"k": "1"}));
    assert_eq!(owner.data("x")["k"], "edited");
    paused.resume();
    owner.wait_data("x", json!({"k": "1"}));
}

#[test]
fn what_one_work_orphans_is_not_deleted_by_one_that_never_wrote_it() {
    let owner = Work::new("orphan-shared");
    let waiting = owner.sibling("waiting");
    owner.deliver(&[owner.map("x", "1")]);
    waiting.apply_with(
        &[owner.map("x", "1")],
        json!({"dependsOn": [{"name": "never"}]}),
    );
    waiting.wait_reason("Reconciling", "DependencyNotReady");
    owner.pennant("remove", &["--keep"]).unwrap();
    waiting.delete();
    assert_eq!(owner.data("x"), json!({"k": "1"}));
}
