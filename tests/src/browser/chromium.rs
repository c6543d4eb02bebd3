//! Drives an installed Chromium through its ChromeDriver.

use std::{net::SocketAddr, path::Path, sync::Arc};

use anyhow::Result;
use serde_json::{Value, json};

use super::Browser;
use crate::{Lab, Process};

/// Returns the driver's process, not yet started, and the WebDriver capabilities to request.
pub(super) fn prepare(lab: &Arc<Lab>, driver: &Path, addr: SocketAddr) -> Result<(Process, Value)> {
    let port = addr.port();
    let process = Process::new(lab, "chromedriver", driver, [format!("--port={port}")])?;
    let profile = format!("--user-data-dir={}/chromium-{port}", lab.dir().display());
    let mut args = vec![
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1280,900",
        &profile,
    ];
    // As root, Chromium does not start with its sandbox.
    if rustix::process::geteuid().is_root() {
        args.push("--no-sandbox");
    }
    let capabilities = json!({
        "goog:chromeOptions": {"args": args},
        "goog:loggingPrefs": {"browser": "WARNING"},
    });
    Ok((process, capabilities))
}

pub(super) fn console_errors(browser: &Browser) -> Result<Vec<String>> {
    let log = browser.command("POST", "/se/log", json!({"type": "browser"}))?;
    let entries = log.as_array().into_iter().flatten();
    Ok(entries.map(|it| it["message"].to_string()).collect())
}
