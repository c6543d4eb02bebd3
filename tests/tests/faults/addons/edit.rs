//! Someone pauses an Addon, edits an object on one cluster, and then keeps or discards the edit.
//! It goes one step at a time, so that faults fall between the steps and into `pennant resume`.

use std::{
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use pennant_lab::{ControlPlane, Fleet};
use rand::{RngExt, seq::IndexedRandom};
use serde_json::json;

use super::{Addon, NAMESPACE, SHARED, settings};
use crate::{
    CLUSTERS,
    expected::{Field, KeptEdit},
    objects::{applied_path, work_path},
    pause::{self, Window},
    run::Run,
    secrets::SECRETS,
};

#[derive(Clone, Copy, Debug)]
enum Scope {
    Addon,
    Work,
    Local,
}

enum Step {
    Pausing,
    Edited(Vec<Window>),
    Keeping,
    /// `--keep` has refused, and the user has lifted the pause.
    Refused,
    Discarding,
}

pub struct Edit {
    addon: &'static str,
    scope: Scope,
    keeps: bool,
    /// The edited field. Its unique value is also the reason of the pause.
    field: Field,
    step: Step,
    /// The running `pennant resume --keep`, which is retried until it succeeds.
    command: Option<JoinHandle<Result<String>>>,
}

impl Edit {
    pub fn begin(addon: &Addon, run: &mut Run) -> Self {
        let scopes = [
            Scope::Addon,
            Scope::Work,
            Scope::Work,
            Scope::Local,
            Scope::Local,
        ];
        let keeps = run.rng.random_bool(0.65);
        let (object, pointer) = match keeps {
            true if addon.name == "pipeline" && run.rng.random_bool(0.4) => {
                (SHARED.into(), "/data/note")
            }
            true => (settings(addon.name), "/data/level"),
            false => (settings(addon.name), "/data/note"),
        };
        let cluster = CLUSTERS.choose(&mut run.rng).unwrap().to_string();
        let edit = Self {
            addon: addon.name,
            scope: *scopes.choose(&mut run.rng).unwrap(),
            keeps,
            field: Field {
                cluster,
                object,
                pointer,
                value: run.unique().into(),
            },
            step: Step::Pausing,
            command: None,
        };
        run.action("pause", format_args!("{:?} for {edit}", edit.scope));
        let (api, path) = edit.paused_object(addon.fleet);
        assert!(pause::set(api, &path, edit.value()), "{path} is gone");
        edit
    }

    fn value(&self) -> &str {
        self.field.value.as_str().unwrap()
    }

    fn cluster<'f>(&self, fleet: &'f Fleet) -> &'f ControlPlane {
        &fleet.cluster(&self.field.cluster).unwrap().api
    }

    fn object_path(&self) -> String {
        format!(
            "/api/v1/namespaces/{NAMESPACE}/configmaps/{}",
            self.field.object
        )
    }

    /// Returns the API server and the path of the object that has the pause annotation.
    fn paused_object<'f>(&self, fleet: &'f Fleet) -> (&'f ControlPlane, String) {
        match self.scope {
            Scope::Addon => (
                &fleet.hub_api,
                format!("/apis/pennant.dev/v1/addons/{}", self.addon),
            ),
            Scope::Work => (&fleet.hub_api, work_path(&self.field.cluster, self.addon)),
            Scope::Local => (self.cluster(fleet), applied_path(self.addon)),
        }
    }

    /// Takes the next step. Returns an error until the last step is done.
    pub fn advance(&mut self, fleet: &Fleet, run: &mut Run) -> Result<()> {
        let (api, path) = self.paused_object(fleet);
        match &mut self.step {
            Step::Pausing => {
                let status = pause::acknowledgement(api, &path, self.value());
                ensure!(status.is_some(), "the pause for {self} is not acknowledged");
                self.make(fleet, run);
            }
            Step::Edited(_) if run.rng.random_bool(0.7) => {}
            Step::Edited(windows) => {
                run.expected
                    .windows
                    .extend(windows.drain(..).map(Window::close));
                run.note(format_args!("resume {self}, keep: {}", self.keeps));
                self.step = match self.keeps {
                    true => Step::Keeping,
                    false => {
                        pause::lift(api, &path);
                        Step::Discarding
                    }
                };
            }
            Step::Keeping => return self.follow_keeping(fleet, run),
            Step::Refused => return self.follow_refused(fleet, run),
            Step::Discarding => return self.follow_discarding(fleet, run),
        }
        bail!("{self} is paused")
    }

    fn make(&mut self, fleet: &Fleet, run: &mut Run) {
        run.action("pause acknowledged", self.value());
        let mut prefixes = vec![self.addon.to_owned()];
        prefixes.extend((self.addon == "pipeline").then(|| SHARED.to_owned()));
        let clusters = (CLUSTERS.into_iter())
            .filter(|it| matches!(self.scope, Scope::Addon) || *it == self.field.cluster);
        let windows = clusters.map(|it| Window::open(it, self.value(), prefixes.clone()));
        self.step = Step::Edited(windows.collect());

        run.action("hand edit under a pause", &self);
        let edit = json!([{"op": "add", "path": self.field.pointer, "value": self.field.value}]);
        self.cluster(fleet)
            .json_patch(&self.object_path(), &edit)
            .unwrap();
        if self.keeps {
            let (at, work, field) = (Timestamp::now(), self.addon, self.field.clone());
            run.expected.kept.push(KeptEdit { at, work, field });
        }
    }

    fn start_keeping(&self, fleet: &Fleet) -> JoinHandle<Result<String>> {
        let mut command = fleet.pennant_command();
        command.args(["resume", self.addon, "--keep", "--timeout=10s"]);
        match self.scope {
            Scope::Addon => command.arg("--all-clusters"),
            Scope::Work => command.args(["--cluster", &self.field.cluster]),
            Scope::Local => command
                .arg("--local")
                .env("KUBECONFIG", self.cluster(fleet).kubeconfig()),
        };
        // A request that a dead replica claimed takes a minute to fail, and a user would not wait.
        thread::spawn(|| pennant_lab::run_within(Duration::from_secs(12), command, None))
    }

    fn is_live(&self, fleet: &Fleet) -> bool {
        let object = self.cluster(fleet).require(&self.object_path()).unwrap();
        object.pointer(self.field.pointer) == Some(&self.field.value)
    }

    fn follow_keeping(&mut self, fleet: &Fleet, run: &mut Run) -> Result<()> {
        assert!(self.is_live(fleet), "{self} was undone");
        match self
            .command
            .take_if(|it| it.is_finished())
            .map(|it| it.join().unwrap())
        {
            Some(Ok(_)) => {
                run.action("edit kept", &self);
                return Ok(());
            }
            // The resume is done, and the command also reports a broken revision that followed it.
            Some(Err(error)) if format!("{error:#}").contains("the work has stalled") => {
                run.action("edit kept", &self);
                return Ok(());
            }
            Some(Err(error)) if let Some(refusal) = self.lasting_refusal(fleet, &error) => {
                run.action(refusal, &self);

                let (api, path) = self.paused_object(fleet);
                pause::lift(api, &path);
                self.step = Step::Refused;
                bail!("{self} was refused");
            }
            Some(Err(error)) => run.note(format_args!("{error:#}")),
            None => {}
        }
        if self.command.is_none() {
            self.command = Some(self.start_keeping(fleet));
        }
        bail!("{self} is not kept yet")
    }

    /// An interrupted `--keep` may have stored the patch before a later one refused.
    fn follow_refused(&self, fleet: &Fleet, run: &mut Run) -> Result<()> {
        let work = fleet
            .hub_api
            .require(&work_path(&self.field.cluster, self.addon))?;
        if work["spec"]["patches"].to_string().contains(self.value()) {
            run.action("edit kept", self);
            return Ok(());
        }
        self.follow_discarding(fleet, run)?;
        run.expected
            .kept
            .retain(|it| it.field.value != self.field.value);
        Ok(())
    }

    /// Checks that a copy of the edit is saved by the time that the edit is undone.
    fn follow_discarding(&self, fleet: &Fleet, run: &mut Run) -> Result<()> {
        ensure!(!self.is_live(fleet), "{self} is still there");
        let copy = self
            .cluster(fleet)
            .get(&format!("{SECRETS}/pennant-edits-{}", self.addon));
        let copy = copy.unwrap().unwrap_or_default();
        let patches = STANDARD.decode(copy["data"]["patches"].as_str().unwrap_or_default());
        let patches = String::from_utf8(patches.unwrap()).unwrap();
        assert!(
            patches.contains(self.value()),
            "{self} is lost, and the copy has {patches:?}"
        );
        run.action("edit discarded, and its copy found", self);
        Ok(())
    }

    /// Names a refusal of `--keep` that lasts as long as the pause, so that the user discards instead.
    fn lasting_refusal(&self, fleet: &Fleet, error: &anyhow::Error) -> Option<&'static str> {
        let error = format!("{error:#}");
        let is_dropped = error.contains(&format!("{SHARED}: the work no longer lists it"));
        if error.contains("has this object too") || is_dropped {
            // The edit may be another user's, which this pause keeps from being undone.
            Some("edit to a shared object refused by --keep")
        } else if error.contains("has lost its manifest") && self.is_content_lost_for_good(fleet) {
            Some("edit without a manifest refused by --keep")
        } else {
            None
        }
    }

    /// Whether the Addon says that the hub cannot rebuild some content, and waits for nothing.
    fn is_content_lost_for_good(&self, fleet: &Fleet) -> bool {
        let path = format!("/apis/pennant.dev/v1/addons/{}", self.addon);
        let warnings = fleet.hub_api.require(&path).unwrap()["status"]["warnings"].to_string();
        let says =
            |cluster| warnings.contains(&format!("rebuild the stored content of {cluster}:"));
        CLUSTERS.into_iter().any(says)
    }
}

impl std::fmt::Display for Edit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Field {
            cluster,
            object,
            pointer,
            value,
        } = &self.field;
        write!(
            f,
            "the edit {value} of {object}{pointer} through {} on {cluster}",
            self.addon
        )
    }
}
