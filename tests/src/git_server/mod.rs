//! One Git repository on loopback, served by `git http-backend` and by `sshd`.
//!
//! ```text
//! let git = GitServer::start(&lab)?;     // An empty repository, whose default branch is main.
//! let first = git.commit("main", &[("app/a.yaml", "...")])?;    // Commits and pushes.
//! git.remove("main", &["app"])?;
//! git.force_push("main", &first)?;
//! git.tag("v1.0.0", &first)?;
//! git.delete_branch("main")?;
//!
//! git.url(), git.ca()                    // HTTPS, and the ca.crt for it.
//! git.plain_url()                        // HTTP.
//! git.require_login("reader", "letmein");
//! git.polls(), git.fetches()             // A fetch also counts as one poll.
//!
//! let ssh = git.ssh()?;                  // Needs sshd, and starts it on first use.
//! ssh.url(), ssh.identity()?, ssh.known_hosts()?
//! ssh.change_host_key()?;
//!
//! git.stop()?; git.restart()?;           // Every port, which stays the same.
//! git.stall(true);                       // Accepts connections, and never answers.
//! ```

mod http;
mod listener;
mod ssh;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::SeqCst},
};

use anyhow::Result;
use parking_lot::Mutex;
use tempfile::TempDir;

pub use self::ssh::GitSsh;
use self::{
    http::Backend,
    listener::{Connections, Listener},
};
use crate::{Lab, run};

const REPOSITORY: &str = "fleet.git";

pub struct GitServer {
    https: Listener,
    plain: Listener,
    ssh: Mutex<Option<Arc<GitSsh>>>,
    backend: Arc<Backend>,
    connections: Arc<Connections>,
    ca: String,
    work: PathBuf,
    dir: TempDir,
    lab: Arc<Lab>,
}

impl GitServer {
    pub fn start(lab: &Arc<Lab>) -> Result<Self> {
        let dir = TempDir::with_prefix_in("git-", lab.dir())?;
        let (tls, ca) = http::certificate()?;
        let backend = Arc::new(Backend::new(lab, dir.path()));
        let connections = Arc::<Connections>::default();
        let (for_https, for_plain) = (backend.clone(), backend.clone());
        let server = Self {
            https: Listener::start(lab, &connections, move |tcp| for_https.serve_tls(tcp, &tls))?,
            plain: Listener::start(lab, &connections, move |tcp| for_plain.serve(tcp))?,
            ssh: Mutex::default(),
            backend,
            connections,
            ca,
            work: dir.path().join("work"),
            dir,
            lab: lab.clone(),
        };
        fs::create_dir(&server.work)?;
        let bare = format!("../{REPOSITORY}");
        server.git(&["init", "--initial-branch=main"])?;
        server.git(&["init", "--initial-branch=main", "--bare", &bare])?;
        server.git(&["-C", &bare, "config", "receive.denyDeleteCurrent", "ignore"])?;
        server.git(&["remote", "add", "origin", &bare])?;
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("https://{}/{REPOSITORY}", self.https.addr)
    }

    pub fn plain_url(&self) -> String {
        format!("http://{}/{REPOSITORY}", self.plain.addr)
    }

    /// Returns the certificate that [`Self::url`] needs, in PEM.
    pub fn ca(&self) -> &str {
        &self.ca
    }

    pub fn ssh(&self) -> Result<Arc<GitSsh>> {
        let mut ssh = self.ssh.lock();
        if let Some(ssh) = &*ssh {
            return Ok(ssh.clone());
        }
        let repository = self.dir.path().join(REPOSITORY);
        let started = GitSsh::start(&self.lab, &self.connections, &repository)?;
        Ok(ssh.insert(Arc::new(started)).clone())
    }

    pub fn require_login(&self, username: &str, password: &str) {
        self.backend.settings.lock().login = Some(format!("{username}:{password}"));
    }

    /// Answers every HTTP request with a redirect to the repository at `url`.
    pub fn redirect_to(&self, url: &str) {
        self.backend.settings.lock().redirect = Some(url.replace(&format!("/{REPOSITORY}"), ""));
    }

    /// Makes HTTP ignore requests for version 2 of Git's protocol, as older servers do.
    pub fn use_old_protocol(&self) {
        self.backend.settings.lock().old_protocol = true;
    }

    /// Counts the HTTP requests for `info/refs`, with which each poll and each fetch starts.
    pub fn polls(&self) -> usize {
        self.backend.polls.load(SeqCst)
    }

    /// Counts the HTTP requests for objects.
    pub fn fetches(&self) -> usize {
        self.backend.fetches.load(SeqCst)
    }

    /// Counts the HTTP requests that came with credentials, right or wrong.
    pub fn logins(&self) -> usize {
        self.backend.logins.load(SeqCst)
    }

    /// While this is on, new connections get no answer.
    pub fn stall(&self, on: bool) {
        self.connections.stall.store(on, SeqCst);
    }

    pub fn open_connections(&self) -> usize {
        self.connections.open.load(SeqCst)
    }

    pub fn stop(&self) -> Result<()> {
        self.each_listener(Listener::stop)
    }

    pub fn restart(&self) -> Result<()> {
        self.each_listener(Listener::listen)
    }

    fn each_listener(&self, action: fn(&Listener) -> Result<()>) -> Result<()> {
        let ssh = self.ssh.lock();
        [&self.https, &self.plain]
            .into_iter()
            .chain(ssh.as_ref().map(|ssh| &ssh.listener))
            .try_for_each(action)
    }

    /// Writes these files on `branch`, pushes, and returns the commit.
    pub fn commit(&self, branch: &str, files: &[(&str, &str)]) -> Result<String> {
        self.commit_with(branch, |work| {
            files.iter().try_for_each(|(path, text)| {
                let path = work.join(path);
                fs::create_dir_all(path.parent().unwrap_or(work))?;
                Ok(fs::write(path, text)?)
            })
        })
    }

    /// Deletes files or folders on `branch`, pushes, and returns the commit.
    pub fn remove(&self, branch: &str, paths: &[&str]) -> Result<String> {
        self.commit_with(branch, |_| {
            self.git(&[&["rm", "-r", "--"], paths].concat()).map(drop)
        })
    }

    /// Commits and pushes what `change` does to the working tree. A new branch starts from the
    /// branch of the last commit.
    pub fn commit_with(
        &self,
        branch: &str,
        change: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<String> {
        self.git(&["checkout", "-B", branch, &format!("origin/{branch}")])
            .or_else(|_| self.git(&["checkout", "-B", branch]))?;
        change(&self.work)?;
        self.git(&["add", "--all", "--force"])?;
        self.git(&["commit", "--allow-empty", "--message=Change files"])?;
        self.git(&["push", "origin", &format!("HEAD:refs/heads/{branch}")])?;
        self.git(&["rev-parse", "HEAD"])
    }

    /// Points `branch` at `commit`, whatever it held.
    pub fn force_push(&self, branch: &str, commit: &str) -> Result<()> {
        self.push(&format!("+{commit}:refs/heads/{branch}"))
    }

    /// Makes or moves an annotated tag.
    pub fn tag(&self, name: &str, commit: &str) -> Result<()> {
        self.git(&["tag", "--force", "--message=Release", name, commit])?;
        self.push(&format!("+refs/tags/{name}"))
    }

    pub fn delete_branch(&self, branch: &str) -> Result<()> {
        self.push(&format!(":refs/heads/{branch}"))
    }

    fn push(&self, refspec: &str) -> Result<()> {
        self.git(&["push", "origin", refspec]).map(drop)
    }

    /// Runs git in the working tree, whose `origin` is the server, and returns its trimmed output.
    pub fn git(&self, args: &[&str]) -> Result<String> {
        let mut command = self.backend.git();
        command
            .current_dir(&self.work)
            .args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
            .args(args);
        Ok(run(command, None)?.trim().to_owned())
    }
}
