//! A chart repository and OCI registry on loopback, which requires a password.

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener},
    sync::Arc,
};

use parking_lot::Mutex;
use pennant_api::digest::Digest;
use pennant_lab::Fleet;
use pennant_render::chart;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

/// The credentials `reader:letmein`.
const AUTHORIZATION: &str = "Basic cmVhZGVyOmxldG1laW4=";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Repository {
    pub addr: SocketAddr,
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    entries: Mutex<Value>,
}

/// Packs a chart of these files.
pub fn archive(name: &str, version: &str, files: &[(&str, &str)]) -> Vec<u8> {
    let (dir, about) = (
        tempfile::tempdir().unwrap(),
        format!("apiVersion: v2\nname: {name}\nversion: {version}\n"),
    );
    for (file, text) in [("Chart.yaml", about.as_str())].iter().chain(files) {
        fs::create_dir_all(dir.path().join(file).parent().unwrap()).unwrap();
        fs::write(dir.path().join(file), text).unwrap();
    }
    chart::pack(dir.path()).unwrap()
}

impl Repository {
    /// Starts a repository, and stores its password on the hub in the Secret `repository`.
    pub fn start(fleet: &Fleet) -> Self {
        Self::listen(fleet, None)
    }

    /// Like [`Self::start`], but serves TLS, and also returns the certificate in PEM.
    pub fn start_with_tls(fleet: &Fleet) -> (Self, String) {
        let (tls, certificate) = crate::support::loopback_tls();
        (Self::listen(fleet, Some(tls)), certificate)
    }

    fn listen(fleet: &Fleet, tls: Option<Arc<ServerConfig>>) -> Self {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "repository"}, "stringData": {"username": "reader", "password": "letmein"}});
        fleet
            .hub_api
            .apply_as(
                "test",
                "/api/v1/namespaces/pennant-system/secrets/repository",
                &secret,
            )
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let repository = Self {
            addr: listener.local_addr().unwrap(),
            files: Arc::default(),
            entries: Mutex::new(json!({})),
        };
        repository.files.lock().insert("/v2/".into(), Vec::new());
        let files = repository.files.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                match &tls {
                    Some(tls) => serve(
                        StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream),
                        &files,
                    ),
                    None => serve(stream, &files),
                }
            }
        });
        repository
    }

    /// Publishes a chart in both formats, and returns the digest of its OCI manifest.
    pub fn publish(&self, name: &str, version: &str, archive: Vec<u8>) -> String {
        let (mut files, mut entries) = (self.files.lock(), self.entries.lock());
        let about = json!({"apiVersion": "v2", "name": name, "version": version, "urls": [format!("{name}-{version}.tgz")]});
        entries[name] = entries[name]
            .as_array()
            .into_iter()
            .flatten()
            .chain([&about])
            .cloned()
            .collect();
        files.insert(
            "/index.yaml".into(),
            json!({"apiVersion": "v1", "entries": *entries})
                .to_string()
                .into(),
        );
        files.insert(format!("/{name}-{version}.tgz"), archive.clone());

        let mut blob = |kind: &str, bytes: Vec<u8>| {
            let (digest, size) = (format!("sha256:{}", Digest::of(&bytes)), bytes.len());
            files.insert(format!("/v2/charts/{name}/blobs/{digest}"), bytes);
            json!({"mediaType": format!("application/vnd.cncf.helm.{kind}"), "digest": digest, "size": size})
        };
        let (config, layer) = (
            blob("config.v1+json", about.to_string().into()),
            blob("chart.content.v1.tar+gzip", archive),
        );
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]})
                .to_string();
        let digest = format!("sha256:{}", Digest::of(manifest.as_bytes()));
        for tag in [version, &digest] {
            files.insert(
                format!("/v2/charts/{name}/manifests/{tag}"),
                manifest.clone().into(),
            );
        }
        digest
    }

    pub fn source(&self, name: &str, version: &str) -> Value {
        let helm = json!({"repo": format!("http://{}", self.addr), "chart": name, "version": version, "secretRef": {"name": "repository"}});
        json!({"source": {"helm": helm}})
    }
}

fn serve(mut stream: impl Read + Write, files: &Mutex<HashMap<String, Vec<u8>>>) {
    let head: Vec<String> = BufReader::new(&mut stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let path = head
        .first()
        .and_then(|line| line.split(' ').nth(1))
        .unwrap_or_default();
    let (code, body) = match files.lock().get(path) {
        _ if !head.iter().any(|line| line.ends_with(AUTHORIZATION)) => {
            ("401 Unauthorized", Vec::new())
        }
        Some(body) => ("200 OK", body.clone()),
        None => ("404 Not Found", Vec::new()),
    };
    let kind = if path.contains("/manifests/") {
        MANIFEST
    } else {
        "application/octet-stream"
    };
    let header = format!(
        "HTTP/1.1 {code}\r\nWWW-Authenticate: Basic realm=\"charts\"\r\nContent-Type: {kind}\r\n\
                     Docker-Content-Digest: sha256:{}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        Digest::of(&body),
        body.len()
    );
    let is_head = head.first().is_some_and(|line| line.starts_with("HEAD"));
    drop(stream.write_all(&[header.as_bytes(), if is_head { &[] } else { &body }].concat()));
}
