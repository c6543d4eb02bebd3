use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA512, digest};
use pennant_lab::{Sources, Tools};
use tempfile::TempDir;

use crate::failure;

const ENVTEST: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];

/// Makes executable files, which are found and unpacked but never run.
fn programs(dir: PathBuf, names: &[&str]) -> Result<PathBuf> {
    fs::create_dir_all(&dir)?;
    for name in names {
        fs::write(dir.join(name), name)?;
        fs::set_permissions(dir.join(name), fs::Permissions::from_mode(0o755))?;
    }
    Ok(dir)
}

/// A loopback server with an envtest index and archive, and an empty cache to install into.
struct Mirror {
    dir: TempDir,
    url: String,
    archive: Vec<u8>,
    downloads: Arc<AtomicUsize>,
}

impl Mirror {
    fn start() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        programs(dir.path().join("controller-tools/envtest"), &ENVTEST)?;
        let tar = Command::new("tar")
            .args(["-czf", "archive", "controller-tools"])
            .current_dir(dir.path())
            .status()?;
        assert!(tar.success());

        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mirror = Self {
            url: format!("http://{}", listener.local_addr()?),
            archive: fs::read(dir.path().join("archive"))?,
            downloads: Arc::default(),
            dir,
        };
        mirror.list("v1.34.1")?;
        let (root, downloads) = (mirror.dir.path().to_owned(), mirror.downloads.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = respond(stream, &root, &downloads);
            }
        });
        Ok(mirror)
    }

    fn list(&self, version: &str) -> Result<()> {
        let hash = hex::encode(digest(&SHA512, &self.archive));
        let mut index = format!("releases:\n  {version}:\n");
        for platform in ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"] {
            index += &format!("    envtest-{version}-{platform}.tar.gz:\n");
            index += &format!("      hash: {hash}\n      selfLink: {}/archive\n", self.url);
        }
        Ok(fs::write(self.file("index"), index)?)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn obtain(&self, path: &[PathBuf]) -> Result<Tools> {
        Tools::obtain(&Sources {
            path: path.to_vec(),
            cache: self.file("cache"),
            envtest_index: format!("{}/index", self.url),
            micromamba_channel: self.url.clone(),
        })
    }

    fn downloads(&self) -> usize {
        self.downloads.load(Ordering::SeqCst)
    }
}

fn respond(mut stream: TcpStream, root: &Path, downloads: &AtomicUsize) -> Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: String = lines.take_while(|line| !line.is_empty()).collect();
    let name = head
        .split(' ')
        .nth(1)
        .and_then(|path| path.rsplit('/').next());
    let name = name.context("no path")?;
    let name = if name.starts_with("micromamba-") {
        "micromamba"
    } else {
        name
    };
    downloads.fetch_add(usize::from(name == "archive"), Ordering::SeqCst);
    let (status, body) = match fs::read(root.join(name)) {
        Ok(body) => ("200 OK", body),
        Err(_) => ("404 Not Found", Vec::new()),
    };
    write!(stream, "HTTP/1.0 {status}\r\n\r\n")?;
    Ok(stream.write_all(&body)?)
}

#[test]
fn tools_on_the_path_are_used_and_kubectl_comes_from_beside_the_server() -> Result<()> {
    let mirror = Mirror::start()?;
    let first = programs(mirror.file("first"), &["kubectl", "etcd"])?;
    let names = ["kubectl", "kube-apiserver", "kube-controller-manager"];
    let second = programs(mirror.file("second"), &names)?;
    let expected = Tools {
        etcd: first.join("etcd"),
        api_server: second.join("kube-apiserver"),
        kubectl: second.join("kubectl"),
        controller_manager: Some(second.join("kube-controller-manager")),
    };
    assert_eq!(mirror.obtain(&[first, second])?, expected);
    assert_eq!(mirror.downloads(), 0);
    Ok(())
}

#[test]
fn envtest_is_downloaded_once_however_many_ask() -> Result<()> {
    let mirror = Mirror::start()?;
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let tools = mirror.obtain(&[]).unwrap();
                assert_eq!(fs::read_to_string(tools.kubectl).unwrap(), "kubectl");
                assert_eq!(tools.controller_manager, None);
            });
        }
    });
    assert_eq!(mirror.downloads(), 1);
    Ok(())
}

#[test]
fn a_half_finished_install_is_redone() -> Result<()> {
    let mirror = Mirror::start()?;
    let etcd = mirror.obtain(&[])?.etcd;
    fs::write(&etcd, "cut sh")?;
    let folder = etcd.ancestors().nth(2).context("no install folder")?;
    fs::remove_file(folder.join(".complete"))?;
    assert_eq!(fs::read_to_string(mirror.obtain(&[])?.etcd)?, "etcd");
    Ok(())
}

#[test]
fn a_wrong_checksum_is_refused_and_not_cached() -> Result<()> {
    let mirror = Mirror::start()?;
    fs::write(mirror.file("archive"), [&mirror.archive[..], &[0]].concat())?;
    let message = failure(mirror.obtain(&[]))?;
    assert!(message.contains("SHA-512 checksum"), "{message}");

    fs::write(mirror.file("archive"), &mirror.archive)?;
    mirror.obtain(&[])?;
    assert_eq!(mirror.downloads(), 2);
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_micromamba_with_a_wrong_checksum_is_refused() -> Result<()> {
    let mirror = Mirror::start()?;
    fs::remove_file(mirror.file("archive"))?;
    fs::write(mirror.file("micromamba"), "another program")?;
    let message = failure(mirror.obtain(&[]))?;
    assert!(message.contains("SHA-256 checksum"), "{message}");
    Ok(())
}

#[test]
fn a_missing_release_says_what_was_tried() -> Result<()> {
    let mirror = Mirror::start()?;
    fs::remove_file(mirror.file("archive"))?;
    let message = failure(mirror.obtain(&[]))?;
    for part in ["KUBEBUILDER_ASSETS", "no micromamba", "error: 404"] {
        assert!(message.contains(part), "{message}");
    }

    mirror.list("v1.20.0")?;
    let message = failure(mirror.obtain(&[]))?;
    assert!(message.contains("does not list envtest-v1.34"), "{message}");
    Ok(())
}
