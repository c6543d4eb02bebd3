//! A real OCI registry on loopback, which oras, helm and cosign fill.
//!
//! ```ignore
//! let registry = Registry::start(&lab)?; // It takes anyone, over plain HTTP.
//! let registry = Registry::start_private(&lab)?; // It needs `registry.ca()` and `Registry::LOGIN`.
//!
//! let url = registry.url("team/app"); // This is oci://127.0.0.1:PORT/team/app.
//! let digest = registry.push("team/app", "1.0.0", &[("deploy/a.yaml", "...")])?;
//! let digest = registry.push_folder("team/app", "1.0.1", folder)?;
//! // The chart's repo is `registry.url("charts")`, and it is signed as "charts/NAME".
//! let digest = registry.push_chart("charts", chart_folder)?;
//!
//! let key = registry.key_pair()?; // `key.public` is in PEM.
//! registry.sign("team/app", &digest, &key, SignatureFormat::Bundle)?;
//! registry.process.kill()?; // `registry.restart()` brings it back with its content.
//! ```

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{Lab, Process, credentials, run, tools};

/// This is [`Registry::LOGIN`], hashed with bcrypt.
const HTPASSWD: &str = "reader:$2b$04$pennantlabregistrysalu0Z99vN9zJMpSifvCl7ufQZ0FWZk8UL2";

pub struct Registry {
    pub addr: SocketAddr,
    pub process: Process,
    has_tls: bool,
    dir: PathBuf,
    /// Nothing listens here. The clients use it as their proxy, so they cannot leave loopback.
    closed_proxy: SocketAddr,
    lab: Arc<Lab>,
}

pub struct KeyPair {
    /// The public key is in PEM.
    pub public: String,
    private: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SignatureFormat {
    /// This is cosign 2's default, the tag `sha256-HEX.sig`.
    Tag,
    /// This is cosign 3's default, a bundle that refers to the artifact.
    Bundle,
}

impl Registry {
    /// This is the username and the password of a private registry.
    pub const LOGIN: (&str, &str) = ("reader", "letmein");

    /// Starts a registry that takes anyone, over plain HTTP.
    pub fn start(lab: &Arc<Lab>) -> Result<Self> {
        Self::start_with(lab, false, None)
    }

    /// Starts a registry that needs [`Self::LOGIN`], with a certificate from [`Self::ca`].
    pub fn start_private(lab: &Arc<Lab>) -> Result<Self> {
        let path = new_folder(lab)?.join("htpasswd");
        fs::write(&path, HTPASSWD)?;
        let auth = json!({"htpasswd": {"realm": "lab", "path": path}});
        Self::start_with(lab, true, Some(auth))
    }

    /// `auth` is that section of the registry's configuration.
    pub fn start_with(lab: &Arc<Lab>, has_tls: bool, auth: Option<Value>) -> Result<Self> {
        let (addr, dir) = (lab.free_addr()?, new_folder(lab)?);
        credentials::write(&dir, "registry", addr)?;
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": dir.join("data")}},
            "http": {"addr": addr},
        });
        if has_tls {
            config["http"]["tls"] =
                json!({"certificate": dir.join("tls.crt"), "key": dir.join("tls.key")});
        }
        if let Some(auth) = auth {
            config["auth"] = auth;
        }
        let file = dir.join("registry.yaml");
        fs::write(&file, config.to_string())?;
        let (user, password) = Self::LOGIN;
        let login = json!({"auth": STANDARD.encode(format!("{user}:{password}"))});
        let logins = json!({"auths": {addr.to_string(): login}});
        fs::write(dir.join("config.json"), logins.to_string())?;

        let program = tools::debian::docker_registry()?;
        let registry = Self {
            addr,
            process: Process::new(lab, "registry", program, [Path::new("serve"), &file])?,
            has_tls,
            dir,
            closed_proxy: lab.free_addr()?,
            lab: lab.clone(),
        };
        registry.restart()?;
        Ok(registry)
    }

    /// Starts the registry again after its process has ended.
    pub fn restart(&self) -> Result<()> {
        self.process.start()?;
        let listens = || Ok(TcpStream::connect(self.addr).is_ok());
        self.process.wait_for("the registry to listen", listens)
    }

    pub fn url(&self, repository: &str) -> String {
        format!("oci://{}/{repository}", self.addr)
    }

    /// Returns the certificate of the registry's CA, in PEM.
    pub fn ca(&self) -> Result<String> {
        Ok(fs::read_to_string(self.dir.join("ca.crt"))?)
    }

    /// Returns the file in which the registry keeps a manifest or a layer.
    pub fn stored(&self, digest: &str) -> PathBuf {
        let hex = digest.trim_start_matches("sha256:");
        let shard = hex.get(..2).unwrap_or_default();
        (self.dir).join(format!(
            "data/docker/registry/v2/blobs/sha256/{shard}/{hex}/data"
        ))
    }

    /// Pushes files, each given as its path and its text, and returns the manifest's digest.
    pub fn push(&self, repository: &str, tag: &str, files: &[(&str, &str)]) -> Result<String> {
        let folder = new_folder(&self.lab)?;
        for (path, text) in files {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().context("a file has no name")?)?;
            fs::write(path, text)?;
        }
        self.push_folder(repository, tag, &folder)
    }

    /// Pushes each file and folder in `folder` as a layer, and returns the manifest's digest.
    pub fn push_folder(&self, repository: &str, tag: &str, folder: &Path) -> Result<String> {
        let target = format!("{}/{repository}:{tag}", self.addr);
        let mut push = self.oras(&["push", &target])?;
        for entry in fs::read_dir(folder)? {
            push.arg(entry?.file_name());
        }
        push.current_dir(folder);
        run(push, None)?;
        self.resolve(&target)
    }

    /// Pushes a chart's folder to `NAMESPACE/NAME:VERSION`, and returns the manifest's digest.
    pub fn push_chart(&self, namespace: &str, folder: &Path) -> Result<String> {
        let out = new_folder(&self.lab)?;
        let mut package = self.client(tools::helm()?);
        package.arg("package").arg(folder).current_dir(&out);
        run(package, None)?;
        let archive = fs::read_dir(out)?.next().context("helm saved no file")??;
        let mut push = self.client(tools::helm()?);
        push.arg("push").arg(archive.path());
        push.arg(self.url(namespace));
        push.args((!self.has_tls).then_some("--plain-http"));
        run(push, None)?;

        let about: Value = serde_saphyr::from_str(&fs::read_to_string(folder.join("Chart.yaml"))?)?;
        let [name, version] = ["name", "version"].map(|it| about[it].as_str().unwrap_or_default());
        let tag = version.replace('+', "_");
        self.resolve(&format!("{}/{namespace}/{name}:{tag}", self.addr))
    }

    /// Returns an oras command that can reach this registry.
    pub fn oras(&self, args: &[&str]) -> Result<Command> {
        let mut command = self.client(&tools::oras()?);
        command.args(args);
        command.arg(format!("--plain-http={}", !self.has_tls));
        Ok(command)
    }

    pub fn key_pair(&self) -> Result<KeyPair> {
        let folder = new_folder(&self.lab)?;
        let mut generate = self.client(&tools::cosign()?);
        generate.arg("generate-key-pair").current_dir(&folder);
        run(generate, None)?;
        Ok(KeyPair {
            public: fs::read_to_string(folder.join("cosign.pub"))?,
            private: folder.join("cosign.key"),
        })
    }

    pub fn sign(
        &self,
        repository: &str,
        digest: &str,
        key: &KeyPair,
        format: SignatureFormat,
    ) -> Result<()> {
        let mut sign = self.client(&tools::cosign()?);
        sign.args(["sign", "--yes", "--key"]).arg(&key.private);
        // Both of these would use Sigstore's public services.
        sign.args(["--tlog-upload=false", "--use-signing-config=false"]);
        let is_bundle = format == SignatureFormat::Bundle;
        sign.arg(format!("--new-bundle-format={is_bundle}"));
        sign.arg(format!("{}/{repository}@{digest}", self.addr));
        run(sign, None).map(drop)
    }

    fn resolve(&self, target: &str) -> Result<String> {
        Ok(run(self.oras(&["resolve", target])?, None)?
            .trim()
            .to_owned())
    }

    fn client(&self, program: &Path) -> Command {
        let mut command = self.lab.command(program);
        let proxy = format!("http://{}", self.closed_proxy);
        command
            .env("HOME", &self.dir)
            .env("DOCKER_CONFIG", &self.dir)
            .env("HELM_REGISTRY_CONFIG", self.dir.join("config.json"))
            .env("SSL_CERT_FILE", self.dir.join("ca.crt"))
            .env("COSIGN_PASSWORD", "")
            .envs([("HTTP_PROXY", &proxy), ("HTTPS_PROXY", &proxy)]);
        command
    }
}

fn new_folder(lab: &Lab) -> Result<PathBuf> {
    Ok(tempfile::tempdir_in(lab.dir())?.keep())
}
