//! A tour of Pennant on a hub and two managed clusters. Every step checks its outcome.
//!
//! With `--keep`, the fleet stays up afterwards until Ctrl-C.

use std::{env, fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use pennant_lab::{
    ControlPlane, Fleet, Options, Terminal, Tools, binary, block_on, condition, helm, wait,
};
use serde_json::{Value, json};

const BUNDLE: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: hello, namespace: default}
data: {greeting: hello}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: hello-settings, namespace: default}
data: {logLevel: info}
";

const LOGGING: &str = "\
apiVersion: v1
kind: Namespace
metadata: {name: logging}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: collector, namespace: logging}
data: {buffer: 1m}
";

/// Without line editing, the terminal shows each command just as it was typed.
const BASHRC: &str = "PS1='$ '; set +o emacs\n";

const ADDON: &str = include_str!("../../../deploy/examples/banner.yaml");

const BANNER: &str = "/api/v1/namespaces/banner/configmaps/banner";
const COLLECTOR: &str = "/api/v1/namespaces/logging/configmaps/collector";
const HELLO: &str = "/api/v1/namespaces/default/configmaps/hello";
const SETTINGS: &str = "/api/v1/namespaces/default/configmaps/hello-settings";
const WORK: &str = "/apis/pennant.dev/v1/namespaces/edge-1/manifestworks/hello";

fn main() -> Result<()> {
    let args: Vec<_> = env::args_os().skip(1).collect();
    let keep = match args.as_slice() {
        [] => false,
        [flag] if flag == "--keep" => true,
        _ => bail!("usage: demo [--keep]"),
    };

    println!("Starting three Kubernetes control planes, a hub and two agents...");
    // The tour needs no helm, but a user who keeps the fleet may deploy charts.
    let helm = keep.then(helm).and_then(|found| {
        found
            .inspect_err(|error| eprintln!("Charts will not work: {error}"))
            .ok()
    });
    let hub_args = helm
        .iter()
        .map(|program| format!("--helm={}", program.display()))
        .collect();
    let fleet = Fleet::start_with(
        &["edge-1", "edge-2"],
        Options {
            hub_args,
            agent_args: vec!["--access=debug".into()],
            ..Options::default()
        },
    )?;
    let demo = Demo::new(&fleet)?;
    demo.tour()
        .inspect_err(|_| eprintln!("\n{}", fleet.log_tails()))?;
    println!("\nEvery step did what it should.");
    if keep {
        demo.stay_up(helm)?;
    }
    Ok(())
}

struct Demo<'a> {
    fleet: &'a Fleet,
    edge_1: &'a ControlPlane,
    edge_2: &'a ControlPlane,
    bundle: String,
}

impl<'a> Demo<'a> {
    fn new(fleet: &'a Fleet) -> Result<Self> {
        let bundle = fleet.dir().join("hello.yaml");
        fs::write(&bundle, BUNDLE)?;
        Ok(Self {
            fleet,
            edge_1: &fleet.cluster("edge-1")?.api,
            edge_2: &fleet.cluster("edge-2")?.api,
            bundle: bundle.display().to_string(),
        })
    }

    fn tour(&self) -> Result<()> {
        step("1. Debug an addon on edge-1 with only the hub's kubeconfig, and keep the fix");
        self.debug()?;

        step("2. Deliver two ConfigMaps to both clusters");
        self.deliver(self.edge_1)?;
        self.deliver(self.edge_2)?;

        step("3. A hand edit is reverted");
        edit(self.edge_1, &json!({"greeting": "edited"}))?;
        wait_restored(self.edge_1)?;

        step("4. Pause the addon on edge-1, and hand edits stay there");
        self.pause_and_edit()?;

        step("5. Resume, and both edits are undone");
        self.pennant(&["resume", "hello", "--cluster", "edge-1"])?;
        wait_restored(self.edge_1)?;

        step("6. No list of manifests (nil) keeps everything");
        self.nil()?;

        step("7. An empty list removes everything");
        self.empty()?;

        step("8. One Addon goes to both clusters, the canary first");
        self.roll_out()?;

        step("9. A bad revision stops at the canary, and is rolled back");
        self.roll_back()?;

        step("10. A typo in the selector removes nothing, and is undone");
        self.hold_typo()
    }

    fn debug(&self) -> Result<()> {
        let (home, work) = (self.fleet.dir(), ["logging", "--cluster", "edge-1"]);
        let file = home.join("logging.yaml").display().to_string();
        fs::write(&file, LOGGING)?;
        fs::write(home.join(".bashrc"), BASHRC)?;
        self.pennant(&[&["deploy"], &work[..], &["-f", &file, "--wait"]].concat())?;

        let mut command = self.fleet.pennant_command();
        let path = format!("{}:{}", program_folders(None)?, env::var("PATH")?);
        command
            .env("PATH", path)
            .env("SHELL", "bash")
            .env("HOME", home);
        // The hub opens no session until its API server has put the admission policy in force.
        wait::until("access to edge-1", || {
            let mut probe = self.fleet.pennant_command();
            probe
                .env("PATH", program_folders(None)?)
                .arg("kubectl")
                .args(work);
            let output = probe.args(["--", "version"]).output()?;
            ensure!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            Ok(Some(()))
        })?;
        let args = [&["debug"], &work[..], &["--reason", "dropped lines"]].concat();
        show_command(&self.fleet.hub_api, "pennant", &args);
        command.args(args);
        let mut terminal = Terminal::start(command)?;
        let mut screen = terminal.read_until("review your edits.\n")?;
        // Before its prompt, bash says that this terminal has no job control.
        let start = terminal.read_until("] $ ")?;
        screen += start.lines().last().unwrap_or_default();
        for (typed, outcome, next) in [
            ("kubectl get configmaps", "collector", "] $ "),
            (
                "kubectl get pods -n kube-system",
                "not this addon's",
                "] $ ",
            ),
            (
                r#"kubectl patch configmap collector -p '{"data": {"buffer": "8m"}}'"#,
                "patched",
                "] $ ",
            ),
            ("exit", "by pennant:admin", "paused? "),
            ("k", "Resumed", "Resumed logging on edge-1."),
        ] {
            let shown = terminal.enter(typed)?.read_until(next)?;
            ensure!(shown.contains(outcome), "unexpected {shown}");
            screen += &shown;
        }
        terminal.succeeds()?;
        show_output(&screen);
        let live = &self.edge_1.require(COLLECTOR)?["data"];
        ensure!(live["buffer"] == "8m", "edge-1 has {live}");
        checked(&format!("the pause is over, and edge-1 keeps {live}"));
        Ok(())
    }

    fn hold_typo(&self) -> Result<()> {
        let versions = || -> Result<Vec<Value>> {
            let version = |cluster: &ControlPlane| {
                Ok(cluster.require(BANNER)?["metadata"]["resourceVersion"].clone())
            };
            [self.edge_1, self.edge_2]
                .into_iter()
                .map(version)
                .collect()
        };
        let before = versions()?;
        let typo = json!({"spec": {"clusterSelector": {"matchLabels": {"env": "prdo"}}}});
        kubectl_patch(&self.fleet.hub_api, &["addon", "banner"], &typo)?;
        self.expect_stall("is held")?;
        self.pennant(&["rollout", "undo", "banner"])?;
        self.pennant(&["rollout", "status", "banner", "--timeout", "90s"])?;
        ensure!(versions()? == before, "a banner was written");
        checked("both banners are untouched");
        Ok(())
    }

    /// Expects `rollout status` to fail, and shows the line of its output that has these words.
    fn expect_stall(&self, words: &str) -> Result<()> {
        let Err(stall) = self.pennant(&["rollout", "status", "banner", "--timeout", "90s"]) else {
            bail!("the change was rolled out");
        };
        let said = format!("{stall:#}");
        show_output(
            said.lines()
                .find(|line| line.contains(words))
                .with_context(|| said.clone())?,
        );
        Ok(())
    }

    fn roll_out(&self) -> Result<()> {
        let hub = &self.fleet.hub_api;
        let file = self.fleet.dir().join("banner.yaml");
        fs::write(&file, ADDON)?;
        kubectl(hub, &["label", "managedcluster", "edge-1", "ring=canary"])?;
        kubectl(hub, &["apply", "-f", &file.display().to_string()])?;
        self.pennant(&["rollout", "status", "banner", "--timeout", "90s"])?;
        let created = |cluster: &ControlPlane| -> Result<jiff::Timestamp> {
            let banner = cluster.require(BANNER)?;
            ensure!(
                banner["data"]["motd"] == format!("Welcome to {}", cluster.name()),
                "unexpected {banner}"
            );
            Ok(banner["metadata"]["creationTimestamp"]
                .as_str()
                .unwrap_or_default()
                .parse()?)
        };
        ensure!(
            created(self.edge_1)? < created(self.edge_2)?,
            "edge-2 did not wait for the canary"
        );
        checked("each cluster has its own banner, and edge-2 got it after the canary had soaked");
        Ok(())
    }

    fn roll_back(&self) -> Result<()> {
        let hub = &self.fleet.hub_api;
        let work = "/apis/pennant.dev/v1/namespaces/edge-2/manifestworks/banner";
        let before = hub.require(work)?["metadata"]["generation"].clone();
        kubectl_patch(
            hub,
            &["addon", "banner"],
            &json!({"spec": {"values": {"key": "not a valid key"}}}),
        )?;
        self.expect_stall("rolled back to 1")?;
        ensure!(
            hub.require(work)?["metadata"]["generation"] == before,
            "edge-2 was given the bad revision"
        );
        checked("edge-2 never saw it");
        self.pennant(&["rollout", "undo", "banner"])?;
        self.pennant(&["rollout", "status", "banner", "--timeout", "90s"])?;
        kubectl(hub, &["get", "addons"])
    }

    fn deliver(&self, cluster: &ControlPlane) -> Result<()> {
        let (file, name) = (self.bundle.as_str(), cluster.name());
        self.pennant(&["deploy", "hello", "-f", file, "--cluster", name, "--wait"])?;
        expect_data(cluster, &delivered())?;
        cluster.require(SETTINGS)?;
        checked(&format!("{name} has both ConfigMaps"));
        Ok(())
    }

    fn pause_and_edit(&self) -> Result<()> {
        let reason = "debugging the greeting";
        self.pennant(&["pause", "hello", "--cluster", "edge-1", "--reason", reason])?;
        let edited = json!({"greeting": "edited", "debug": "true"});
        edit(self.edge_1, &edited)?;
        self.wait_condition("Drifted", "True")?;
        checked("the agent on edge-1 has seen the edits, and reports Drifted=True");

        edit(self.edge_2, &edited)?;
        wait_restored(self.edge_2)?;
        expect_data(self.edge_1, &edited)?;
        checked(&format!("edge-1 still has {edited}"));
        Ok(())
    }

    fn nil(&self) -> Result<()> {
        // Comparing UIDs catches an object that was deleted and then created again.
        let uids = || -> Result<Vec<Value>> {
            let uid = |path| Ok(self.edge_1.require(path)?["metadata"]["uid"].clone());
            [HELLO, SETTINGS].into_iter().map(uid).collect()
        };
        let before = uids()?;
        self.set_manifests(Value::Null)?;
        let applied = self.wait_condition("Applied", "Unknown")?;
        ensure!(applied["reason"] == "NoManifests", "unexpected {applied}");
        ensure!(uids()? == before, "the ConfigMaps were replaced");
        expect_data(self.edge_1, &delivered())?;
        checked("Applied=Unknown (NoManifests), and edge-1 keeps both ConfigMaps");
        Ok(())
    }

    fn empty(&self) -> Result<()> {
        self.set_manifests(json!([]))?;
        self.wait_condition("Applied", "True")?;
        for path in [HELLO, SETTINGS] {
            ensure!(self.edge_1.get(path)?.is_none(), "edge-1 still has {path}");
            self.edge_2.require(path)?;
        }
        checked("Applied=True; both ConfigMaps are gone from edge-1, and edge-2 keeps its own");
        Ok(())
    }

    fn stay_up(&self, helm: Option<&Path>) -> Result<()> {
        step("Deliver the bundle to edge-1 again");
        self.deliver(self.edge_1)?;

        step("The fleet stays up until Ctrl-C. In another terminal:");
        println!("  export PATH={}:\"$PATH\"", quote(&program_folders(helm)?));
        for (variable, api) in [
            ("KUBECONFIG", &self.fleet.hub_api),
            ("EDGE1", self.edge_1),
            ("EDGE2", self.edge_2),
        ] {
            let kubeconfig = api.kubeconfig().display().to_string();
            println!("  export {variable}={}", quote(&kubeconfig));
        }
        println!(
            "
  kubectl get managedclusters,addons
  kubectl get manifestworks --all-namespaces
  pennant kubectl hello --cluster edge-1 -- get configmaps
  pennant debug hello --cluster edge-1 --reason 'trying it out'
  pennant pauses
  pennant ui"
        );
        block_on(async { Ok(tokio::signal::ctrl_c().await?) })
    }

    fn set_manifests(&self, manifests: Value) -> Result<()> {
        let patch = json!({"spec": {"workload": {"manifests": manifests}}});
        let work = ["manifestwork", "hello", "-n", "edge-1"];
        kubectl_patch(&self.fleet.hub_api, &work, &patch)
    }

    /// Waits until edge-1's work has this condition for its latest generation.
    fn wait_condition(&self, kind: &str, status: &str) -> Result<Value> {
        wait::until(&format!("{kind}={status} on edge-1's work"), || {
            let work = self.fleet.hub_api.require(WORK)?;
            let found = condition(&work, kind).context("it has no such condition")?;
            let current = found["observedGeneration"] == work["metadata"]["generation"];
            ensure!(current && found["status"] == status, "it is {found}");
            Ok(Some(found.clone()))
        })
    }

    fn pennant(&self, args: &[&str]) -> Result<()> {
        show_command(&self.fleet.hub_api, "pennant", args);
        show_output(&self.fleet.pennant(args)?);
        Ok(())
    }
}

/// Returns the folders of `pennant`, kubectl and helm, as a part of `PATH`.
fn program_folders(helm: Option<&Path>) -> Result<String> {
    let (pennant, kubectl) = (binary("pennant")?, &Tools::get()?.kubectl);
    let programs = [pennant.as_path(), kubectl].into_iter().chain(helm);
    let folders = env::join_paths(programs.filter_map(Path::parent))?;
    Ok(folders.display().to_string())
}

fn delivered() -> Value {
    json!({"greeting": "hello"})
}

fn edit(cluster: &ControlPlane, data: &Value) -> Result<()> {
    kubectl_patch(cluster, &["configmap", "hello"], &json!({"data": data}))
}

fn kubectl_patch(cluster: &ControlPlane, object: &[&str], patch: &Value) -> Result<()> {
    let patch = patch.to_string();
    let args = [&["patch"], object, &["--type", "merge", "-p", &patch]].concat();
    kubectl(cluster, &args)
}

fn kubectl(cluster: &ControlPlane, args: &[&str]) -> Result<()> {
    show_command(cluster, "kubectl", args);
    show_output(&cluster.kubectl(args)?);
    Ok(())
}

fn expect_data(cluster: &ControlPlane, expected: &Value) -> Result<()> {
    let (name, live) = (cluster.name(), &cluster.require(HELLO)?["data"]);
    ensure!(live == expected, "{name} has {live}, not {expected}");
    Ok(())
}

fn wait_restored(cluster: &ControlPlane) -> Result<()> {
    let name = cluster.name();
    wait::until(&format!("the repair on {name}"), || {
        expect_data(cluster, &delivered()).map(Some)
    })?;
    checked(&format!("{name} is back to {}", delivered()));
    Ok(())
}

fn step(title: &str) {
    println!("\n{title}");
}

fn checked(outcome: &str) {
    println!("  ok: {outcome}");
}

/// Prints a command after a prompt that names the cluster it talks to.
fn show_command(cluster: &ControlPlane, program: &str, args: &[&str]) {
    let words: Vec<_> = args.iter().map(|arg| quote(arg)).collect();
    println!("  {}$ {program} {}", cluster.name(), words.join(" "));
}

fn show_output(output: &str) {
    for line in output.lines() {
        println!("    {line}");
    }
}

fn quote(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:".contains(c);
    if word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
