//! Passes HTTP requests to `git http-backend`, as a web server does with CGI.

use std::{
    collections::HashMap,
    env,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

use crate::Lab;

#[derive(Clone, Default)]
pub(super) struct Settings {
    /// This is `USERNAME:PASSWORD`.
    pub(super) login: Option<String>,
    pub(super) redirect: Option<String>,
    pub(super) old_protocol: bool,
}

pub(super) struct Backend {
    pub(super) settings: Mutex<Settings>,
    pub(super) polls: AtomicUsize,
    pub(super) fetches: AtomicUsize,
    pub(super) logins: AtomicUsize,
    root: PathBuf,
    lab: Arc<Lab>,
}

struct Request {
    method: String,
    target: String,
    /// The names are in lower case.
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

/// Returns a server's TLS settings for loopback, and its certificate in PEM.
pub(super) fn certificate() -> Result<(Arc<ServerConfig>, String)> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key)?;
    Ok((Arc::new(config), made.cert.pem()))
}

impl Backend {
    pub(super) fn new(lab: &Arc<Lab>, root: &Path) -> Self {
        Self {
            settings: Mutex::default(),
            polls: AtomicUsize::new(0),
            fetches: AtomicUsize::new(0),
            logins: AtomicUsize::new(0),
            root: root.to_owned(),
            lab: lab.clone(),
        }
    }

    /// Returns a git that ignores this machine's settings, and the repository of a running hook.
    pub(super) fn git(&self) -> Command {
        let mut command = self.lab.command("git");
        command
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .env("GIT_CONFIG_NOSYSTEM", "1");
        command
    }

    pub(super) fn serve_tls(&self, tcp: TcpStream, tls: &Arc<ServerConfig>) -> Result<()> {
        let mut stream = StreamOwned::new(ServerConnection::new(tls.clone())?, tcp);
        self.serve(&mut stream)?;
        stream.conn.send_close_notify();
        Ok(stream.flush()?)
    }

    /// Answers one request. The end of the connection marks the end of the body.
    pub(super) fn serve(&self, mut stream: impl Read + Write) -> Result<()> {
        let request = read_request(&mut stream)?;
        let settings = self.settings.lock().clone();
        let authorization = request.headers.get("authorization");
        let wants = request.body.windows(5).any(|word| word == b"want ");
        for (counter, counts) in [
            (&self.polls, request.target.contains("/info/refs")),
            (&self.fetches, wants),
            (&self.logins, authorization.is_some()),
        ] {
            counter.fetch_add(counts.into(), SeqCst);
        }
        if let Some(base) = &settings.redirect {
            let location = format!("Location: {base}{}", request.target);
            return write_head(stream, "301 Moved Permanently", &[location]);
        }
        if let Some(login) = &settings.login
            && authorization != Some(&format!("Basic {}", BASE64_STANDARD.encode(login)))
        {
            let challenge = "WWW-Authenticate: Basic realm=\"git\"".to_owned();
            return write_head(stream, "401 Unauthorized", &[challenge]);
        }
        self.run_backend(&request, &settings, stream)
    }

    fn run_backend(
        &self,
        request: &Request,
        settings: &Settings,
        mut to: impl Write,
    ) -> Result<()> {
        let (path, query) = (request.target.split_once('?')).unwrap_or((&request.target, ""));
        let header = |name: &str| request.headers.get(name).cloned().unwrap_or_default();
        let mut command = self.git();
        command
            .arg("http-backend")
            .env("GIT_PROJECT_ROOT", &self.root)
            .env("GIT_HTTP_EXPORT_ALL", "1")
            .env("REQUEST_METHOD", &request.method)
            .env("PATH_INFO", path)
            .env("QUERY_STRING", query)
            .env("CONTENT_TYPE", header("content-type"))
            .env("HTTP_CONTENT_ENCODING", header("content-encoding"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        if !settings.old_protocol {
            command.env("GIT_PROTOCOL", header("git-protocol"));
        }
        let mut child = command.spawn()?;
        let mut relay = || {
            (child.stdin.take().context("no stdin")?).write_all(&request.body)?;
            let mut output = BufReader::new(child.stdout.take().context("no stdout")?);
            let head = read_head(&mut output)?;
            let status = head.iter().find_map(|line| line.strip_prefix("Status: "));
            write_head(&mut to, status.unwrap_or("200 OK"), &head)?;
            io::copy(&mut output, &mut to)?;
            Ok(())
        };
        let relayed = relay();
        child.wait()?;
        relayed
    }
}

fn read_request(stream: impl Read) -> Result<Request> {
    let mut reader = BufReader::new(stream);
    let head = read_head(&mut reader)?;
    let mut words = head.first().context("no request")?.split(' ');
    let headers: HashMap<_, _> = (head.iter())
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let length = headers.get("content-length").map_or(Ok(0), |n| n.parse())?;
    let mut body = Vec::new();
    reader.take(length).read_to_end(&mut body)?;
    Ok(Request {
        method: words.next().context("no method")?.to_owned(),
        target: words.next().context("no target")?.to_owned(),
        headers,
        body,
    })
}

fn read_head(reader: impl BufRead) -> io::Result<Vec<String>> {
    (reader.lines())
        .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
        .collect()
}

fn write_head(mut stream: impl Write, status: &str, headers: &[String]) -> Result<()> {
    let headers = headers.join("\r\n");
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n{headers}\r\n\r\n");
    Ok(stream.write_all(head.as_bytes())?)
}
