//! Checks that imports go one way, between the workspace's crates and between the modules of each.
//!
//! `make lint` runs it. An argument names another workspace folder than the current one.

mod crates;
mod imports;
mod modules;
mod parse;

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

fn main() -> Result<ExitCode> {
    if let Some(folder) = env::args_os().nth(1) {
        env::set_current_dir(&folder).with_context(|| format!("entering {}", folder.display()))?;
    }
    let metadata = cargo_metadata()?;
    let workspace = Path::new(text(&metadata["workspace_root"]));
    // Findings then name files by their paths in the workspace.
    env::set_current_dir(workspace)?;
    let relative = |path: &Value| -> Result<PathBuf> {
        Ok(Path::new(text(path)).strip_prefix(workspace)?.to_owned())
    };

    let mut findings = Vec::new();
    for package in items(&metadata["packages"]) {
        let name = text(&package["name"]);
        let own = items(&package["dependencies"]).filter(|it| it["path"].is_string());
        let dependencies = Vec::from_iter(own.map(|it| text(&it["name"])));
        let manifest = relative(&package["manifest_path"])?;
        findings.extend(crates::check(&manifest, name, &dependencies));

        let mut all_imports = Vec::new();
        for target in items(&package["targets"]) {
            let imports = imports::resolve(&parse::read_crate(&relative(&target["src_path"])?)?);
            findings.extend(modules::circles(&imports));
            all_imports.extend(imports);
        }
        if name == crates::CLI {
            findings.extend(modules::imports_between_commands(&all_imports));
        }
    }
    for finding in &findings {
        eprintln!("error: {finding}\n");
    }
    Ok(ExitCode::from(u8::from(!findings.is_empty())))
}

fn cargo_metadata() -> Result<Value> {
    let output = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .output()
        .context("running cargo metadata")?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cargo metadata failed: {stderr}");
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
