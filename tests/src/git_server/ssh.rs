//! Serves the repository over SSH. Each connection gets its own `sshd -i`, which reads the keys anew.

use std::{
    fs::{self, File},
    net::TcpStream,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};

use super::listener::{Connections, Listener};
use crate::{Lab, run};

const SSHD: &str = "/usr/sbin/sshd";
const HOST_KEY_TYPES: [&str; 2] = ["ed25519", "ecdsa"];
const NEW_PROTOCOL: &str = "AcceptEnv GIT_PROTOCOL\n";

pub struct GitSsh {
    pub(super) listener: Listener,
    url: String,
    dir: PathBuf,
    lab: Arc<Lab>,
}

impl GitSsh {
    pub(super) fn start(
        lab: &Arc<Lab>,
        connections: &Arc<Connections>,
        repository: &Path,
    ) -> Result<Self> {
        ensure!(
            Path::new(SSHD).exists(),
            "{SSHD} is missing; install openssh-server"
        );
        // sshd needs this folder only when it runs as root, who can make it.
        let _ = fs::create_dir_all("/run/sshd");
        let dir = repository.with_file_name("ssh");
        fs::create_dir(&dir)?;
        fs::write(dir.join("config"), config(&dir))?;
        let mut whoami = lab.command("id");
        whoami.arg("-un");
        let user = run(whoami, None)?;

        let (for_lab, for_dir) = (lab.clone(), dir.clone());
        let listener =
            Listener::start(lab, connections, move |tcp| serve(&for_lab, &for_dir, tcp))?;
        let (user, addr) = (user.trim(), listener.addr);
        let ssh = Self {
            url: format!("ssh://{user}@{addr}{}", repository.display()),
            listener,
            dir,
            lab: lab.clone(),
        };
        ssh.change_host_key()?;
        ssh.change_identity(&["-t", "ed25519"])?;
        Ok(ssh)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns the one private key that the server accepts.
    pub fn identity(&self) -> Result<String> {
        Ok(fs::read_to_string(self.dir.join("identity"))?)
    }

    /// Returns a line for each of the server's present keys: Ed25519, and then ECDSA.
    pub fn known_hosts(&self) -> Result<String> {
        let addr = self.listener.addr;
        let line = |kind| {
            let key = fs::read_to_string(self.dir.join(format!("{kind}.pub")))?;
            Ok(format!("[{}]:{} {key}", addr.ip(), addr.port()))
        };
        HOST_KEY_TYPES.into_iter().map(line).collect()
    }

    pub fn change_host_key(&self) -> Result<()> {
        (HOST_KEY_TYPES.into_iter()).try_for_each(|kind| self.generate(kind, &["-t", kind]))
    }

    /// Replaces the accepted key with one that `ssh-keygen` makes from these arguments.
    pub fn change_identity(&self, args: &[&str]) -> Result<()> {
        self.generate("identity", args)
    }

    /// Ignores requests for version 2 of Git's protocol, as sshd does by default.
    pub fn use_old_protocol(&self) -> Result<()> {
        let config = config(&self.dir).replace(NEW_PROTOCOL, "");
        Ok(fs::write(self.dir.join("config"), config)?)
    }

    fn generate(&self, name: &str, args: &[&str]) -> Result<()> {
        let new = self.dir.join("new");
        let mut command = self.lab.command("ssh-keygen");
        command
            .args(["-q", "-N", ""])
            .args(args)
            .arg("-f")
            .arg(&new);
        run(command, None)?;
        let key = self.dir.join(name);
        fs::rename(new.with_extension("pub"), key.with_extension("pub"))?;
        Ok(fs::rename(new, key)?)
    }
}

fn config(dir: &Path) -> String {
    let dir = dir.display();
    let host_keys = HOST_KEY_TYPES.map(|kind| format!("HostKey \"{dir}/{kind}\"\n"));
    format!(
        "{}{NEW_PROTOCOL}AuthorizedKeysFile \"{dir}/identity.pub\"\nAuthenticationMethods publickey\n\
         StrictModes no\nUsePAM no\nDisableForwarding yes\nPermitTTY no\nPermitUserRC no\n",
        host_keys.concat()
    )
}

fn serve(lab: &Lab, dir: &Path, tcp: TcpStream) -> Result<()> {
    let log = (File::options().create(true).append(true)).open(lab.logs().join("sshd.log"))?;
    lab.command(SSHD)
        .args(["-i", "-e", "-f"])
        .arg(dir.join("config"))
        .stdin(OwnedFd::from(tcp.try_clone()?))
        .stdout(OwnedFd::from(tcp))
        .stderr(log)
        .status()
        .context("running sshd")?;
    Ok(())
}
