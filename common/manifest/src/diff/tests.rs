use pennant_api::options::PatchKind;
use proptest::prelude::*;

use super::*;
use crate::patch::Patches;

fn pod(containers: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": containers}})
}

fn edit(before: &Value, after: &Value) -> ObjectDiff {
    lists(
        std::slice::from_ref(before),
        std::slice::from_ref(after),
        Some(Growth::Append),
    )
    .remove(0)
}

fn patched(object: &Value, patches: &[Patch]) -> Result<Value, String> {
    let mut object = object.clone();
    let outcome = Patches::read(patches)
        .unwrap()
        .apply(&mut object, "default");
    outcome.map(|_| object).map_err(|error| error.to_string())
}

fn paths(diff: &ObjectDiff) -> Vec<(&str, Change)> {
    diff.fields
        .iter()
        .map(|field| (&*field.path, field.change))
        .collect()
}

#[test]
fn items_are_matched_by_name_and_a_move_shows_as_one_change() {
    let before = pod(json!([{"name": "a", "image": "1", "tty": true}, {"name": "b"}]));
    let after =
        pod(json!([{"name": "b", "stdin": null}, {"name": "a", "image": "2"}, {"name": "c"}]));
    let diff = edit(&before, &after);
    assert_eq!(
        paths(&diff),
        [
            ("spec.containers", Change::Changed),
            ("spec.containers[a].image", Change::Changed),
            ("spec.containers[a].tty", Change::Removed),
            ("spec.containers[c]", Change::Added),
        ]
    );
    assert_eq!(diff.fields[0].after, Some(json!(["b", "a"])));
}

#[test]
fn an_added_flag_joins_the_flags_of_an_upgrade_and_never_goes_to_another_container() {
    let with = |args: Value| pod(json!([{"name": "a", "args": args}]));
    let patches = edit(&with(json!(["--old"])), &with(json!(["--old", "-v"]))).patches;
    assert_eq!(
        patched(&with(json!(["--new"])), &patches),
        Ok(with(json!(["--new", "-v"])))
    );
    let moved = pod(json!([{"name": "sidecar", "args": ["x"]}, {"name": "a", "args": ["--old"]}]));
    assert!(
        patched(&moved, &patches)
            .unwrap_err()
            .contains("operation 0")
    );
}

#[test]
fn a_patch_leaves_what_an_upgrade_changes_beside_it() {
    let with = |image: &str, env: Value| pod(json!([{"name": "a", "image": image, "env": env}]));
    let [x, y, z] = ["X", "Y", "Z"].map(|name| json!({"name": name}));
    let patches = edit(&with("1", json!([x])), &with("1", json!([x, y]))).patches;
    assert_eq!(patches[0].kind, PatchKind::StrategicMerge);
    let result = patched(&with("2", json!([z, x])), &patches);
    assert_eq!(result, Ok(with("2", json!([z, x, y]))));
}

#[test]
fn an_edit_joins_a_patch_that_waits_and_is_not_made_twice() {
    let with = |args: &[&str], env: &[&str]| {
        let env: Vec<Value> = env.iter().map(|name| json!({"name": name})).collect();
        pod(json!([{"name": "a", "args": args, "env": env}]))
    };
    let (before, after) = (
        with(&["-a"], &["A"]),
        with(&["-a", "-a", "-live"], &["A", "LIVE"]),
    );
    let onto = |base: &Value| {
        rebase(
            &ObjectRef::of(&before).unwrap().target(),
            &before,
            &after,
            base,
        )
        .unwrap()
    };
    let once = onto(&with(&["-a", "-waits"], &["WAITS", "A"]));
    assert_eq!(
        once,
        with(&["-a", "-waits", "-a", "-live"], &["WAITS", "A", "LIVE"])
    );
    assert_eq!(onto(&once), once);
}

#[test]
fn a_secret_shows_its_keys_and_labels_and_gives_no_patch_with_a_value() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}});
    let mut marked = pod(json!([]));
    marked["metadata"]["annotations"] = json!({pennant_api::names::SECRET: "true"});
    for before in [secret, marked] {
        let mut after = before.clone();
        after["metadata"]["labels"] = json!({"team": "a"});
        assert_eq!(edit(&before, &after).obstacle(), None);

        after["data"] = json!({"password": "hunter2"});
        after["metadata"]["annotations"] = json!({"copy": "hunter2"});
        let diff = edit(&before, &after);
        assert!(paths(&diff).contains(&("data.password", Change::Added)));
        assert!(!json!(diff).to_string().contains("hunter2"));
        assert!(diff.obstacle().unwrap().contains("secret"));
    }
}

#[test]
fn only_a_masked_field_is_hidden_and_the_rest_can_be_kept() {
    let with = |image: &str, name: &str, value: &str| {
        let mut object =
            pod(json!([{"name": "a", "image": image, "env": [{"name": name, "value": value}]}]));
        let mask =
            json!({"spec": {"containers": {"name=a": {"env": {"name=PW": {"value": true}}}}}});
        object["metadata"]["annotations"] = json!({pennant_api::names::SECRET: mask.to_string()});
        object
    };
    let before = with("1", "PW", "hunter2-old");
    let open = edit(&before, &with("2", "PW", "hunter2-old"));
    assert_eq!(
        (open.obstacle(), &open.fields[0].after),
        (None, &Some(json!("2")))
    );
    assert!(!json!(open).to_string().contains("hunter2"));

    for after in [
        with("2", "PW", "hunter2-new"),
        with("2", "MOVED", "hunter2-old"),
    ] {
        let diff = edit(&before, &after);
        let image = diff
            .fields
            .iter()
            .find(|field| field.path.ends_with("image"));
        assert_eq!(image.unwrap().hidden, None);
        assert!(diff.obstacle().unwrap().contains("secret"));
        assert!(!json!(diff).to_string().contains("hunter2"));
    }

    // A custom resource's list is replaced whole.
    let [before, after] = [before, with("2", "PW", "hunter2-old")].map(|mut object| {
        object["apiVersion"] = "example.com/v1".into();
        object
    });
    assert!(edit(&before, &after).obstacle().unwrap().contains("secret"));
}

#[test]
fn what_does_not_fit_is_still_named_and_cannot_be_kept() {
    let with = |image: String| pod(json!([{"name": "a", "image": image}]));
    let large = edit(
        &with("1".into()),
        &with("x".repeat(limits::DIFF_VALUE_BYTES)),
    );
    assert_eq!(
        (large.fields[0].hidden, large.obstacle()),
        (Some(Hidden::TooLarge), Some("the change is too large"))
    );

    let one = edit(&with("1".into()), &with("2".into()));
    let mut both = [one.clone(), one.clone()];
    fit(&mut both, json!(one).to_string().len());
    assert_eq!(both[0], one);
    assert!(both[1].too_large && both[1].obstacle().is_some());
}

fn any_pod() -> impl Strategy<Value = Value> {
    let some = |item| prop::collection::vec(item, 0..4);
    let word = || "[ab]".prop_map(Value::from).boxed();
    let variable = ("[A-D]", word())
        .prop_map(|(name, value)| json!({"name": name, "value": value}))
        .boxed();
    let container = ("[a-d]", some(word()), some(variable), prop::option::of("[a$]patch"))
        .prop_map(|(name, args, env, odd)| json!({"name": name, "args": args, "env": env, odd.unwrap_or("x".into()): 1}))
        .boxed();
    (some(container), some(word())).prop_map(|(containers, finalizers)| {
        let mut pod = pod(containers.into());
        pod["metadata"]["finalizers"] = finalizers.into();
        pod
    })
}

proptest! {
    #[test]
    fn the_patches_make_the_edit(mut before in any_pod(), mut after in any_pod(), custom: bool, append: bool) {
        if custom {
            before["apiVersion"] = json!("example.com/v1");
            after["apiVersion"] = json!("example.com/v1");
        }
        let growth = if append { Growth::Append } else { Growth::Replace };
        let patches = patches(&ObjectRef::of(&before).unwrap().target(), &before, &after, growth);
        prop_assert_eq!(fields::differences(&before, &after).is_empty(), before == after);
        let mut base = after.clone();
        base["metadata"]["labels"] = json!({"from": "another patch"});
        let again = rebase(&ObjectRef::of(&before).unwrap().target(), &before, &after, &base);
        prop_assert_eq!(again, Some(base));
        prop_assert_eq!(patched(&before, &patches), Ok(after.clone()));
        // The work keeps its own copy of the patches, which has a time, even after the edit is in
        // Git.
        let signed = patches.into_iter().map(|patch| Patch { at: Some("then".into()), ..patch });
        let signed = Vec::from_iter(signed);
        prop_assert_eq!(patched(&before, &signed), Ok(after.clone()));
        prop_assert_eq!(patched(&after, &signed), Ok(after));
    }
}
