//! The release archive that a user would get, and the image for the test's workloads.

use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use pennant_lab::{Lab, run};
use serde_json::Value;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const OLD_VERSION: &str = "0.0.1";
/// In this image the agent exits at once. In `BUSYBOX` it runs, and never connects.
pub const CRASHING: &str = "busybox:crashing";

const PACK: &str = include_str!("../../../../deploy/image/pack");

pub struct Release {
    dir: PathBuf,
}

impl Release {
    /// Checks the archive against its checksum, and unpacks it.
    pub fn unpack(lab: &Lab, archive: &Path) -> Result<Self> {
        let mut check = lab.command("sha256sum");
        check
            .arg("--check")
            .arg(archive.with_added_extension("sha256"))
            .current_dir(archive.parent().context("the archive has no folder")?);
        run(check, None)?;

        let dir = lab.dir().join("release");
        fs::create_dir(&dir)?;
        let mut tar = lab.command("tar");
        tar.arg("-xzf").arg(archive).arg("--strip-components=1");
        tar.current_dir(&dir);
        run(tar, None)?;
        Ok(Self { dir })
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.dir.join("bin").join(name)
    }

    pub fn chart(&self, name: &str) -> String {
        format!("{}/deploy/charts/{name}", self.dir.display())
    }

    fn crds_and_policies(&self, chart: &str) -> Result<Vec<Value>> {
        let text = fs::read_to_string(self.chart(chart) + "/files/crds.yaml")?;
        Ok((text.split("\n---\n").map(serde_saphyr::from_str)).collect::<Result<_, _>>()?)
    }

    pub fn crds(&self, chart: &str) -> Result<Vec<Value>> {
        let mut all = self.crds_and_policies(chart)?;
        all.retain(is_crd);
        Ok(all)
    }

    /// Makes an older chart to upgrade from. It names another image, and each of its CRDs differs.
    pub fn old_chart(&self, lab: &Lab, name: &str) -> Result<String> {
        let old = format!("{}/old-{name}", lab.dir().display());
        let mut copy = lab.command("cp");
        copy.args(["-R", &self.chart(name), &old]);
        run(copy, None)?;

        let about = format!("{old}/Chart.yaml");
        let text = fs::read_to_string(&about)?.replace(VERSION, OLD_VERSION);
        fs::write(about, text)?;

        let mut all = self.crds_and_policies(name)?;
        for crd in all.iter_mut().filter(|it| is_crd(it)) {
            *crd.pointer_mut(DESCRIPTION)
                .context("a CRD has no description")? = "Old.".into();
        }
        let texts = Vec::from_iter(all.iter().map(Value::to_string));
        fs::write(format!("{old}/files/crds.yaml"), texts.join("\n---\n"))?;
        Ok(old)
    }
}

fn is_crd(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

/// The field in which the old chart's CRDs differ from the current ones.
pub const DESCRIPTION: &str = "/spec/versions/0/schema/openAPIV3Schema/description";

/// Builds an image from this machine's busybox, since no image can be pulled. Its `pennant-agent`
/// is a script with this line.
pub fn busybox(lab: &Lab, name: &str, agent: &str) -> Result<PathBuf> {
    let program = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join("busybox"))
        .find(|path| path.exists())
        .context("found no busybox")?;
    let root = lab.dir().join(name.replace(':', "-"));
    let image = root.with_added_extension("tar");
    let bin = root.join("usr/local/bin");
    fs::create_dir_all(&bin)?;
    fs::copy(program, bin.join("busybox"))?;
    for applet in [
        "cat", "httpd", "rm", "sh", "sleep", "stty", "tar", "test", "tty",
    ] {
        symlink("busybox", bin.join(applet))?;
    }
    let script = bin.join("pennant-agent");
    fs::write(&script, format!("#!/usr/local/bin/sh\n{agent}\n"))?;
    fs::set_permissions(script, fs::Permissions::from_mode(0o755))?;
    let mut pack = lab.command("bash");
    pack.args(["-c", PACK, "pack"]).arg(root).arg(name);
    pack.arg(&image).args(["sleep", "86400"]);
    run(pack, None)?;
    Ok(image)
}
