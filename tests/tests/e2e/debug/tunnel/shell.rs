//! `pennant debug` at a terminal: its shell, and the question at its end.

use anyhow::Result;
use pennant_lab::Terminal;
use serde_json::json;

use super::{Person, shared};
use crate::support::{Ran, Work};

#[test]
fn the_shell_says_where_it_is_and_its_edits_are_kept_discarded_or_left_paused() -> Result<()> {
    let work = Work::on(shared(), "edge-1", "shell");
    work.deliver(&[work.version(1)]);
    let person = Person::new(&work, "debugger");
    let start_up = work.save(".bashrc", "PS1='own> '\nexport KUBECONFIG=/elsewhere\n");
    let debug = |image: Option<&str>| {
        let mut command = person.command("debug", &["--reason=a leak"]);
        command
            .env("SHELL", "/bin/bash")
            .env("HOME", start_up.strip_suffix("/.bashrc").unwrap());
        let mut terminal = Terminal::start(command)?;
        terminal.expect("[shell@edge-1 until ")?.expect("own> ")?;
        if let Some(image) = image {
            terminal
                .enter(&format!("kubectl set image deploy/app app={image}"))?
                .expect("image updated")?;
            terminal
                .enter("pennant diff shell")?
                .expect("spec.template")?
                .expect("own> ")?;
        }
        terminal.enter("exit 3")?;
        anyhow::Ok(terminal)
    };
    let question = "[k]eep these edits, [d]iscard them, or [S]tay paused?";
    let state = || (work.status_of("Paused"), work.app()["image"].take());

    let mut terminal = debug(Some("app:kept"))?;
    terminal
        .expect("Edits to shell on edge-1")?
        .expect(&person.name)?
        .expect(question)?;
    terminal
        .enter("what")?
        .expect(question)?
        .enter("")?
        .expect("stays paused")?
        .succeeds()?;
    assert_eq!(state(), (json!("True"), json!("app:kept")));

    // A shell that is killed keeps the terminal, so nothing is asked.
    let mut command = person.command("debug", &[]);
    command
        .env("SHELL", "/bin/bash")
        .env("HOME", work.fleet.dir());
    Terminal::start(command)?
        .expect("is already paused")?
        .expect("[shell@edge-1 until ")?
        .enter("kill -9 $$")?
        .expect("stays paused")?
        .succeeds()?;

    debug(None)?
        .expect(question)?
        .enter("k")?
        .expect("Resumed")?
        .succeeds()?;
    work.wait("Applied", "True");
    assert_eq!(state(), (json!("False"), json!("app:kept")));
    let patch = &work.get()["spec"]["patches"][0];
    assert_eq!(
        (&patch["by"], &patch["reason"]),
        (&json!(person.name), &json!("a leak"))
    );

    // An edit that is made while the question is open is shown before it is discarded.
    let mut terminal = debug(Some("app:wrong"))?;
    terminal.expect(question)?;
    work.kubectl(&["set", "image", "deploy/app", "app=app:late"]);
    terminal
        .enter("d")?
        .expect("changed meanwhile")?
        .expect("app:late")?
        .expect(question)?;
    terminal.enter("d")?.expect("Resumed")?.succeeds()?;
    work.wait_live(
        &work.app_path(),
        "/spec/template/spec/containers/0/image",
        json!("app:kept"),
    );

    debug(None)?
        .expect("There are no edits. Resume? [Y/n]")?
        .enter("")?
        .expect("Resumed")?
        .succeeds()
}

#[test]
fn without_a_terminal_it_stays_paused_and_returns_the_commands_result() {
    let work = Work::on(shared(), "edge-1", "script");
    work.deliver(&[work.version(1)]);
    work.run("pause", &["--for=10m"]).expect(0, &[]);
    let person = Person::new(&work, "debugger");
    let script = "kubectl set image deploy/app app=app:fix -o name; exit 7";
    let ran = Ran::of(&mut person.command("debug", &["--", "sh", "-c", script]));
    let ran = ran.expect(
        7,
        &[
            "app:fix",
            "stays paused",
            "pennant resume script --cluster edge-1 --keep",
        ],
    );
    assert_eq!(ran.out, "deployment.apps/app\n");
    // A pause that ran out would undo the edit.
    assert_eq!(
        work.get()["metadata"]["annotations"]["pennant.dev/paused-until"],
        json!(null)
    );
    assert_eq!(work.status_of("Paused"), "True");
    Ran::of(&mut person.command("debug", &["--", "no-such-program"]))
        .expect(1, &["cannot run no-such-program", "stays paused"]);
}
