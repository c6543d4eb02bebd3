//! Drives conda-forge's Firefox through geckodriver.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use serde_json::{Value, json};

use super::Browser;
use crate::{Lab, Process};

/// Returns the driver's process and the WebDriver capabilities. `prefix` is the conda prefix.
pub(super) fn prepare(lab: &Arc<Lab>, prefix: &Path, addr: SocketAddr) -> Result<(Process, Value)> {
    let home = lab.dir().join(format!("firefox-{}", addr.port()));
    fs::create_dir(&home)?;
    let args = [
        format!("--port={}", addr.port()),
        format!("--marionette-port={}", lab.free_addr()?.port()),
        format!("--profile-root={}", home.display()),
        // `console_errors` needs this, since only Firefox's own scripts may read the console.
        "--allow-system-access".into(),
    ];
    let process = Process::new(lab, "geckodriver", prefix.join("bin/geckodriver"), args)?;
    for (name, path) in [
        ("HOME", home.clone()),
        ("XDG_CACHE_HOME", home.join("cache")),
        ("XDG_CONFIG_HOME", home.join("config")),
        // The package is Mozilla's own build, which does not look for conda's libraries and fonts.
        ("LD_LIBRARY_PATH", prefix.join("lib")),
        ("FONTCONFIG_PATH", prefix.join("etc/fonts")),
    ] {
        process.set_env(name, &path.to_string_lossy());
    }
    process.set_env("MOZ_CRASHREPORTER_DISABLE", "1");
    for bus in ["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"] {
        process.set_env(bus, "disabled:");
    }

    // Firefox sends all but loopback traffic to this proxy port, on which nothing listens.
    let dead_proxy = lab.free_addr()?.port();
    let capabilities = json!({
        "moz:firefoxOptions": {
            "binary": program(prefix),
            "args": ["--headless", "--width=1280", "--height=900"],
            "prefs": {
                "network.proxy.type": 1,
                "network.proxy.http": "127.0.0.1",
                "network.proxy.http_port": dead_proxy,
                "network.proxy.ssl": "127.0.0.1",
                "network.proxy.ssl_port": dead_proxy,
                "network.proxy.allow_bypass": false,
                "network.proxy.failover_direct": false,
                "network.dns.disabled": true,
                "network.trr.mode": 5,
                // A page's process may otherwise read only the system's fonts.
                "security.sandbox.content.read_path_whitelist": format!("{}/", prefix.display()),
            },
        },
    });
    Ok((process, capabilities))
}

/// Returns the real Firefox binary. geckodriver refuses `bin/firefox`, which is a script.
fn program(prefix: &Path) -> PathBuf {
    let is_mac = cfg!(target_os = "macos");
    let folder = if is_mac { "Contents/MacOS" } else { "" };
    prefix.join("bin/FirefoxApp").join(folder).join("firefox")
}

/// Gathers a page's errors from two places, since Firefox has no single log of them. Neither place
/// has what a script passes to `console.error`, but the dashboard never calls that.
pub(super) fn console_errors(browser: &Browser) -> Result<Vec<String>> {
    let failed_requests = browser.evaluate(
        "performance.getEntriesByType('resource')
            .filter((it) => it.responseStatus >= 400)
            .map((it) => `${it.name}: ${it.responseStatus}`)",
    )?;

    // The console service has uncaught exceptions and content security policy violations.
    browser.command("POST", "/moz/context", json!({"context": "chrome"}))?;
    let reported = browser.evaluate(
        "Services.console.getMessageArray()
            .filter((it) => it instanceof Ci.nsIScriptError && it.sourceName.startsWith('http://127.'))
            .map((it) => `${it.sourceName}: ${it.errorMessage}`)",
    );
    browser.command("POST", "/moz/context", json!({"context": "content"}))?;

    let mut errors: Vec<String> = serde_json::from_value(failed_requests)?;
    errors.extend(serde_json::from_value::<Vec<String>>(reported?)?);
    Ok(errors)
}
