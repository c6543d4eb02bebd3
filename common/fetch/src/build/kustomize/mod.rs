//! Builds a kustomization with the `kustomize` program, without plugins, Helm or the network.

mod check;
mod failure;
mod references;

use std::path::Path;

use pennant_api::Problem;
use pennant_render::{pack::Manifest, sandbox};

pub use self::check::MARKERS;
use super::{location::Location, objects::Objects};
use crate::step::{blocking, invalid, unavailable};

/// No connection can be made to port 0. With this proxy and no PATH to find Git on, kustomize
/// reaches no other host even if a later version reads a field that `check` does not know.
const NO_NETWORK: &str = "http://127.0.0.1:0";

pub async fn build(program: &Path, folder: Location) -> Result<Vec<Manifest>, Problem> {
    let (program, top) = (program.to_owned(), folder.clone());
    let mut command = blocking(move || {
        check::check(&top)?;
        let args = ["build", "--load-restrictor=LoadRestrictionsRootOnly", "."];
        let mut command = sandbox::command(&sandbox::locate(&program), args);
        command.current_dir(top.on_disk()).env("GOMAXPROCS", "2");
        command.envs([("HTTP_PROXY", NO_NETWORK), ("HTTPS_PROXY", NO_NETWORK)]);
        Ok(command)
    })
    .await?;
    let output = sandbox::run(&mut command, b"").await;
    let output = output.map_err(|error| explain(&folder, error))?;
    blocking(move || {
        let mut objects = Objects::default();
        objects.read(&format!("{folder} (built)"), &output)?;
        objects.finish(&folder)
    })
    .await
}

fn explain(folder: &Location, error: sandbox::Error) -> Problem {
    match error {
        sandbox::Error::Start(error) => unavailable(format!(
            "cannot run kustomize: {error}; install it, or set --kustomize"
        )),
        sandbox::Error::Failed(printed) => {
            let cause = failure::cause(&printed, &folder.root().to_string_lossy());
            invalid(format!(
                "kustomize cannot build {folder}: {cause}; run kustomize build there to see more"
            ))
        }
        sandbox::Error::TooMuchOutput => {
            invalid(format!("kustomize cannot build {folder}: {error}"))
        }
        // A busy hub can cause these, so they are worth another try.
        other => unavailable(format!("kustomize cannot build {folder}: {other}")),
    }
}
