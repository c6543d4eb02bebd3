//! Runs the commands of `docs/debugging.md`, as they are written and in their order.

use std::{env, process::Command};

use anyhow::{Context, Result, ensure};
use pennant_lab::{Fleet, Options, Terminal, Tools, binary, wait};
use serde_json::{Value, json};

use super::{
    APP, Ran,
    kubelet::{Kubelet, crashing},
};
use crate::support::{Work, with};

const GUIDE: &str = include_str!("../../../../docs/debugging.md");

/// The text that each `pennant` command after the story must print, in order.
const PRINTED: [&str; 17] = [
    "Reconciling",
    "CrashLoopBackOff: it last exited with 137 (OOMKilled)",
    "collector-1/collector out of memory",
    "Controlled By:",
    "Patched Deployment logging/collector",
    "Paused logging on edge-1",
    "name: BUFFER",
    "pennant.dev/name: edge-1",
    "Paused logging on edge-1",
    "Discarding",
    "spec.replicas",
    "logging",
    "Paused logging on this cluster",
    "+ collector:hotfix",
    "Resumed logging on this cluster",
    "more detail",
    "Resumed logging on edge-1",
];

const PROMPT_END: &str = "] $ ";
const QUESTION_END: &str = "paused? ";

/// Leaves out what differs between runs: the padding of tables, and ages and times of day.
fn steady_words(text: &str) -> String {
    let is_time = |word: &&str| {
        let number = word.trim_end_matches(['s', '.']);
        !number.is_empty() && number.chars().all(|c| c.is_ascii_digit() || c == ':')
    };
    Vec::from_iter(text.split_whitespace().filter(|word| !is_time(word))).join(" ")
}

/// Types the story's commands and its answer, and checks every line of output that it shows.
fn play_story(shell: impl Fn(&str) -> Command) -> Result<()> {
    let (_, story) = GUIDE.split_once("```console\n$ ").context("no story")?;
    let mut lines = story.lines().take_while(|line| *line != "```");
    let mut terminal = Terminal::start(shell(lines.next().context("no command")?))?;
    let mut shown = Vec::new();
    let check = |screen: String, shown: &mut Vec<&str>| {
        println!("{screen}");
        for line in shown.drain(..).filter(|line| *line != "...") {
            let is_there = steady_words(&screen).contains(&steady_words(line));
            ensure!(is_there, "the guide shows {line:?}, but got {screen}");
        }
        Ok(())
    };
    for line in lines {
        let input = [PROMPT_END, QUESTION_END].map(|end| Some((end, line.split_once(end)?.1)));
        match input.into_iter().flatten().next() {
            // The stand-in kubelet has no containers. The test in pods runs exec.
            Some((_, typed)) if typed.starts_with("kubectl exec") => {}
            Some((end, typed)) => {
                check(terminal.read_until(end)?, &mut shown)?;
                terminal.enter(typed)?;
            }
            None => shown.push(line),
        }
    }
    let last = shown.last().context("no outcome")?;
    check(terminal.read_until(last)?, &mut shown)?;
    terminal.succeeds()
}

#[test]
fn the_debugging_guide_works_as_written() {
    let options = Options {
        agent_args: vec!["--access=debug".into()],
        ..Options::default()
    };
    let fleet = Fleet::start_with(&["edge-1"], options).unwrap();
    let work = Work::on(&fleet, "edge-1", "logging");
    let container = json!({"name": "collector", "image": "collector:1", "args": ["--level=info"], "resources": {"limits": {"memory": "128Mi"}}});
    work.addon(
        &[work.deployment("collector", 1, container.clone())],
        json!({}),
    );
    work.wait("Applied", "True");
    let kubelet = Kubelet::start(&work);
    kubelet.pod("collector-1", "collector", true, crashing());
    kubelet.write("collector-1 previous", ["out of memory"]);

    let [hub, managed] = [&fleet.hub_api, work.api].map(|api| api.kubeconfig().display());
    let kubeconfig = format!("{hub}:{managed}");
    let folders = [
        binary("pennant").unwrap(),
        Tools::get().unwrap().kubectl.clone(),
    ]
    .map(|program| program.parent().unwrap().to_owned());
    let path = env::join_paths(
        folders
            .into_iter()
            .chain(env::split_paths(&env::var_os("PATH").unwrap())),
    )
    .unwrap();
    let live = || {
        work.live(&work.at("apps/v1/deployments", "collector"))
            .pointer(APP)
            .unwrap()
            .clone()
    };

    let start_up = work.save(".bashrc", "PS1='$ '\n");
    let shell = |line: &str, kubeconfig: &str| {
        let mut shell = fleet.lab().command("sh");
        shell
            .args(["-c", line])
            .env("PATH", &path)
            .env("KUBECONFIG", kubeconfig)
            .env("KUBE_EDITOR", "sed -i.bak s/=info/=debug/")
            .env("SHELL", "/bin/bash")
            .env("HOME", start_up.strip_suffix("/.bashrc").unwrap())
            .env("TMPDIR", fleet.dir());
        shell
    };

    // The hub opens no session until its API server has put the admission policy in force.
    let hub = hub.to_string();
    wait::holds("a session", || {
        let line = "pennant kubectl logging --cluster edge-1 -- get pods";
        Ok(shell(line, &hub).output()?.status.success())
    })
    .unwrap();
    play_story(|line| shell(line, &hub)).unwrap();
    work.wait("Applied", "True");
    assert_eq!(work.status_of("Paused"), "False");
    assert_eq!(live()["resources"]["limits"]["memory"], "512Mi");

    let blocks = GUIDE
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0);
    let mut printed = PRINTED.into_iter();
    for line in blocks.flat_map(str::lines) {
        if line == "pennant pauses" {
            // Wait for the agent to catch up, as it would while a person types the command.
            work.wait_message("Paused", "AppliedWork");
            work.wait_live(
                &work.applied_path(),
                "/metadata/annotations/pennant.dev~1kept",
                Value::Null,
            );
            let all = json!({"image": "collector:hotfix", "args": ["--level=debug"], "env": [{"name": "BUFFER", "value": "8m"}]});
            assert_eq!(with(live(), all), live());
        }
        let expected: Vec<&str> = line
            .starts_with("pennant")
            .then(|| printed.next().unwrap())
            .into_iter()
            .collect();
        println!("$ {line}");
        println!(
            "{}",
            Ran::of(&mut shell(line, &kubeconfig))
                .expect(line.contains("# exits with 1").into(), &expected)
                .all
        );
    }
    assert_eq!(printed.next(), None);
    work.wait_live(
        &work.at("apps/v1/deployments", "collector"),
        &format!("{APP}/env"),
        Value::Null,
    );
    assert_eq!(with(live(), container), live());
}
