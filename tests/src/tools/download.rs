//! Downloads files with `curl`, which knows this machine's proxies and certificates.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{Algorithm, digest};

use super::cache::Install;

pub(super) fn text(install: &Install, url: &str) -> Result<String> {
    install.run(curl(url))
}

/// Downloads a file and returns its content. A wrong checksum is an error.
pub(super) fn checked(
    install: &Install,
    url: &str,
    (name, algorithm): (&str, &'static Algorithm),
    expected: &str,
) -> Result<Vec<u8>> {
    fs::create_dir_all(install.dir)?;
    let path = install.dir.join("download");
    let mut download = curl(url);
    download.arg("--output").arg(&path);
    install.run(download)?;
    let content = fs::read(&path)?;
    fs::remove_file(path)?;

    let sum = hex::encode(digest(algorithm, &content));
    ensure!(
        sum.eq_ignore_ascii_case(expected),
        "{url} has the {name} checksum {sum}, but should have {expected}"
    );
    Ok(content)
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location"])
        .args(["--retry", "2", "--connect-timeout", "20", "--url", url]);
    // No proxy can reach a mirror on this machine's loopback.
    if url.starts_with("http://127.0.0.1:") {
        curl.args(["--noproxy", "127.0.0.1"]);
    }
    curl
}
