//! `pennant edit`.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Reason,
    condition::{self, APPLIED, PAUSED, STALLED},
    options::Patch,
    status::ResourceState,
    text::{duration, printable},
};
use pennant_manifest::{
    diff::{Author, Growth, ObjectDiff, Versions},
    files,
    manifest::Head,
    object_ref::ObjectRef,
    secret_fields::SecretFields,
};
use pennant_runtime::request::{PatchedManifest, Query};
use serde_json::Value;

use crate::{
    client::{ClusterClient, Work},
    flags::{WorkArgs, label},
    ops::{
        diff::{self, show},
        patches, query,
        target::Target,
        wait::{Progress, wait_for},
    },
    output,
};

#[derive(Args)]
pub struct EditArgs {
    #[command(flatten)]
    pub work: WorkArgs,

    /// The object, as in deploy/collector
    #[arg(value_parser = object, value_name = "KIND/OBJECT")]
    pub object: (String, String),

    /// The object's namespace, if the work has several of that name
    #[arg(short, long, value_parser = label)]
    pub namespace: Option<String>,

    /// Why, for whoever finds the patch
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,

    /// How long to wait for the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "1m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

fn object(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('/')
        .filter(|(kind, name)| !kind.is_empty() && !name.is_empty());
    parts
        .map(|(kind, name)| (kind.to_owned(), name.to_owned()))
        .ok_or("use KIND/OBJECT, as in deploy/collector")
}

enum PatchOutcome {
    Applied,
    /// The patch is stored, and the text says what it waits for.
    Waits(String),
    Refused(String),
}

pub async fn run(hub: &ClusterClient, args: &EditArgs) -> Result<()> {
    let (target, name) = (Target::Cluster(args.work.cluster.clone()), &args.work.name);
    let work = target.work(hub, name).await?;
    let (kind, object) = args.object.clone();
    let query = Query::Manifest {
        known: target.min_generation(&work),
        kind,
        name: object,
        namespace: args.namespace.clone(),
    };
    let source: PatchedManifest = (query::send(hub, &target, name, &query).await?.pop())
        .context("the agent sent no manifest")?;

    let file = tempfile::Builder::new()
        .prefix("pennant-edit-")
        .suffix(".yaml")
        .tempfile()?
        .into_temp_path();
    let heading = format!(
        "# What you change here becomes a patch of {name} on {}. To cancel, change nothing.\n",
        target.name()
    );
    std::fs::write(&file, heading + &output::to_yaml(&source.manifest)?)?;
    match change(hub, args, &target, &source, &file).await {
        Ok(()) => Ok(()),
        Err(error) => Err(anyhow!(
            "{error:#}. Your version is in {}",
            file.keep()?.display()
        )),
    }
}

async fn change(
    hub: &ClusterClient,
    args: &EditArgs,
    target: &Target,
    source: &PatchedManifest,
    file: &Path,
) -> Result<()> {
    run_editor(file)?;
    let Some(edit) = read(source, &file.display().to_string(), &std::fs::read(file)?)? else {
        return output::print("Nothing was changed.");
    };
    diff::print(&show::section(
        "Your edit",
        std::slice::from_ref(&edit),
        Timestamp::now(),
    ))?;
    let (name, mut all): (_, Vec<Patch>) = (&args.work.name, edit.patches);
    patches::set_author(hub, &mut all, args.reason.as_deref()).await;
    // If the work was already refused, the new patch is not the cause, and must not be withdrawn.
    let before = outcome(&target.work(hub, name).await?, &source.object);
    let was_refused = matches!(before, Progress::Done(PatchOutcome::Refused(_)));
    let patched = patches::add(hub, target, name, &all, 0).await?;
    let outcome = wait_for(args.timeout, async || {
        Ok(outcome(&target.work(hub, name).await?, &source.object))
    })
    .await;
    match outcome.context("the patch is stored")? {
        PatchOutcome::Applied => output::print(&format!(
            "Patched {} on {}.",
            printable(&source.object.to_string()),
            target.name()
        ))?,
        PatchOutcome::Waits(what) => output::print(&format!(
            "The patch is stored, and waits: {}",
            printable(&what)
        ))?,
        PatchOutcome::Refused(why) if was_refused => output::print(&format!(
            "The patch is stored, and the work is still stalled: {}",
            printable(&why)
        ))?,
        PatchOutcome::Refused(why) => {
            if let Some(authored) = all.first() {
                patches::withdraw(hub, target, name, authored).await?;
            }
            bail!("the patch is taken back, since it stalled the work: {why}");
        }
    }
    patches::print_for_git(target, &patched, &all)
}

/// The variable holds a command line, as for kubectl. The file name is a separate argument.
fn run_editor(file: &Path) -> Result<()> {
    let set = |name| {
        std::env::var(name)
            .ok()
            .filter(|editor| !editor.trim().is_empty())
    };
    let editor = ["KUBE_EDITOR", "VISUAL", "EDITOR"]
        .into_iter()
        .find_map(set)
        .unwrap_or("vi".to_owned());
    let status = Command::new("sh")
        .arg("-c")
        .arg(format!("{editor} \"$1\""))
        .arg("sh")
        .arg(file)
        .status()?;
    ensure!(
        status.success(),
        "the editor `{editor}` failed ({status}); set EDITOR"
    );
    Ok(())
}

/// Returns the edit in a saved file, with its patches, or `None` if nothing was changed.
fn read(source: &PatchedManifest, file: &str, bytes: &[u8]) -> Result<Option<ObjectDiff>> {
    let mut documents = files::parse(file, bytes)?;
    ensure!(
        documents.len() <= 1,
        "{file} holds {} objects; a patch changes one",
        documents.len()
    );
    let Some(edited): Option<Value> = documents.pop().map(|document| document.object) else {
        return Ok(None);
    };
    let before = &source.manifest;
    ensure!(
        Head::of(&edited)? == Head::of(before)?,
        "a patch cannot change the apiVersion, kind, name or namespace"
    );
    let versions = Versions::new(
        source.object.clone(),
        before,
        &edited,
        &SecretFields::default(),
    );
    let Some(edit) = versions.edit(Growth::Append, |_| Author::default()) else {
        return Ok(None);
    };
    match edit.obstacle() {
        Some(obstacle) => bail!("{}: {obstacle}", source.object),
        None => Ok(Some(edit)),
    }
}

fn outcome(work: &Work, object: &ObjectRef) -> Progress<PatchOutcome> {
    let all = work.current_conditions().unwrap_or_default();
    let Some(applied) =
        condition::find(all, APPLIED).filter(|applied| applied.reason != Reason::Pending)
    else {
        return Progress::Waiting(work.progress_message());
    };
    let is_the_object = |entry: &&pennant_api::status::ResourceStatus| {
        (&entry.group, &entry.kind, &entry.namespace, &entry.name)
            == (&object.group, &object.kind, &object.namespace, &object.name)
    };
    let state = work
        .status
        .resources
        .iter()
        .find(is_the_object)
        .map(|entry| entry.state);
    let unhealthy = |stalled: &&condition::Condition| stalled.reason == Reason::Unhealthy;
    match (
        condition::find_true(all, STALLED).filter(|stalled| !unhealthy(stalled)),
        condition::find_true(all, PAUSED),
    ) {
        _ if applied.status == true.into() => Progress::Done(PatchOutcome::Applied),
        // These two reasons refuse the whole bundle, so the object may have no status entry.
        (Some(stalled), _)
            if state == Some(ResourceState::Failed)
                || [Reason::InvalidPatch, Reason::InvalidManifest].contains(&stalled.reason) =>
        {
            Progress::Done(PatchOutcome::Refused(stalled.message.clone()))
        }
        (Some(stalled), _) => Progress::Done(PatchOutcome::Waits(format!(
            "the work has stalled on {}",
            stalled.message
        ))),
        (_, Some(paused)) => Progress::Done(PatchOutcome::Waits(format!(
            "the work is {}; a resume applies it",
            paused.message
        ))),
        _ if applied.reason == Reason::Paused => {
            Progress::Done(PatchOutcome::Waits(applied.message.clone()))
        }
        _ => Progress::Waiting(applied.message.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_saved_file_gives_a_patch_nothing_or_an_error() {
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "1", "mode": "0644"}});
        let text = output::to_yaml(&manifest).unwrap();
        let source = PatchedManifest {
            object: ObjectRef {
                kind: "ConfigMap".into(),
                name: "a".into(),
                ..ObjectRef::default()
            },
            manifest,
        };
        let saved = |text: &str| {
            read(&source, "a.yaml", text.as_bytes())
                .map(|edit| edit.map(|edit| edit.patches[0].patch.clone()))
        };

        for same in [
            "",
            "# nothing\n",
            &text,
            &format!("\u{feff}{}", text.replace('\n', "\r\n")),
        ] {
            assert_eq!(saved(same).unwrap(), None, "{same}");
        }
        assert_eq!(
            saved(&text.replace("\"1\"", "two")).unwrap(),
            Some(json!({"data": {"k": "two"}}))
        );
        for (bad, cause) in [
            (text.replace("name: a", "name: b"), "cannot change"),
            (format!("{text}---\n{text}"), "2 objects"),
            (format!("{text}x: [\n"), "a.yaml"),
        ] {
            assert!(
                saved(&bad).unwrap_err().to_string().contains(cause),
                "{bad}"
            );
        }
    }
}
