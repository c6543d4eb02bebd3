//! Fetches from `git http-backend` and from `sshd`.

use std::{
    env,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::symlink,
    process::Command,
    sync::mpsc,
    thread,
};

use anyhow::{Context, Result, ensure};
use pennant_api::{Problem, Reason, addon::GitRef};
use pennant_fetch::{Access, Checkout, Resolved, git, left_out};
use pennant_lab::{GitServer, Lab, block_on, run, wait};
use serde_json::{Value, json};

#[derive(Clone)]
struct Client {
    url: String,
    access: Access,
}

impl Client {
    fn https(server: &GitServer) -> Self {
        let access = Access {
            ca: Some(server.ca().to_owned()),
            ..Access::default()
        };
        let url = server.url();
        Self { url, access }
    }

    fn ssh(server: &GitServer) -> Result<Self> {
        let ssh = server.ssh()?;
        let access = Access {
            identity: Some(ssh.identity()?),
            known_hosts: Some(ssh.known_hosts()?),
            ..Access::default()
        };
        let url = ssh.url().to_owned();
        Ok(Self { url, access })
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut client = self.clone();
        change(&mut client);
        client
    }

    fn login(&self, password: &str) -> Self {
        self.with(|client| client.access.login = Some(("reader".into(), password.into())))
    }

    fn resolve(&self, reference: Value) -> Result<Resolved> {
        let reference: GitRef = serde_json::from_value(reference)?;
        block_on(async { Ok(git::list_refs(&self.url, &self.access).await?) })?
            .resolve(&reference)
            .map_err(Into::into)
    }

    fn fetch(&self, reference: Value) -> Result<Checkout> {
        let commit = self.resolve(reference)?;
        block_on(async { Ok(git::checkout(&self.url, &self.access, &commit).await?) })
    }

    fn read(&self, reference: Value) -> Result<String> {
        let checkout = self.fetch(reference)?;
        Ok(fs::read_to_string(checkout.root().join("app/a.yaml"))?)
    }

    fn head(&self) -> Result<String> {
        self.read(json!({}))
    }
}

/// Returns a server whose `app/a.yaml` holds "one".
fn server() -> Result<GitServer> {
    let server = GitServer::start(&Lab::new()?)?;
    server.commit("main", &[("app/a.yaml", "one")])?;
    Ok(server)
}

fn fails<T>(outcome: Result<T>, reason: Reason, words: &str) -> Result<String> {
    let error = outcome.err().context(format!("no error with {words:?}"))?;
    let problem: Problem = error.downcast()?;
    println!("{problem}");
    ensure!(
        problem.reason == reason && problem.message.contains(words),
        "expected {words:?} in {problem:?}"
    );
    Ok(problem.message)
}

fn unavailable<T>(outcome: Result<T>, words: &str) -> Result<String> {
    fails(outcome, Reason::SourceUnavailable, words)
}

#[test]
fn every_kind_of_reference_works_in_both_protocols() -> Result<()> {
    let server = server()?;
    let first = server.git(&["rev-parse", "HEAD"])?;
    let tagged = server.commit("main", &[("app/a.yaml", "tagged")])?;
    let newest = server.commit("main", &[("app/a.yaml", "newest")])?;
    server.commit("team/next", &[("app/a.yaml", "next")])?;
    server.tag("v1.10.0", &tagged)?;
    server.tag("v1.9.0", &newest)?;
    server.git(&["push", "origin", &format!("{newest}:refs/tags/v2.0.0")])?;

    let (https, ssh) = (Client::https(&server), Client::ssh(&server)?);
    for is_old in [false, true] {
        if is_old {
            server.use_old_protocol();
            server.ssh()?.use_old_protocol()?;
        }
        for client in [&https, &ssh] {
            let head = client.resolve(json!({}))?;
            assert_eq!((&head.id, head.name.as_deref()), (&newest, Some("main")));
            assert_eq!(client.read(json!({"branch": "team/next"}))?, "next");
            assert_eq!(client.read(json!({"tag": "v2.0.0"}))?, "newest");
            assert_eq!(client.read(json!({"semver": ">=1 <2"}))?, "tagged");
            let absent = client.read(json!({"commit": "1".repeat(40)}));
            unavailable(absent, "does not have the commit")?;
        }
        assert_eq!(https.read(json!({"commit": first}))?, "one");
        let inner = ssh.read(json!({"commit": first}));
        if is_old {
            unavailable(inner, "tag the commit")?;
        } else {
            assert_eq!(inner?, "one");
        }
    }
    Ok(())
}

#[test]
fn a_poll_fetches_nothing_and_says_what_is_missing() -> Result<()> {
    let server = server()?;
    let client = Client::https(&server);
    let first = client.resolve(json!({}))?.id;
    assert_eq!((server.polls(), server.fetches()), (1, 0));

    let second = server.remove("main", &["app"])?;
    server.force_push("main", &first)?;
    assert_eq!(client.head()?, "one");
    let emptied = client.fetch(json!({"commit": second}))?;
    assert_eq!(fs::read_dir(emptied.root())?.count(), 0);

    unavailable(client.resolve(json!({"tag": "v1"})), "no tag \"v1\"")?;
    unavailable(client.resolve(json!({"semver": "1.x"})), "in the range")?;
    server.commit("other", &[])?;
    server.delete_branch("main")?;
    unavailable(client.resolve(json!({"branch": "main"})), "deleted")?;
    unavailable(client.head(), "default branch does not exist")?;
    server.delete_branch("other")?;
    unavailable(client.head(), "no branches")?;
    server.use_old_protocol();
    unavailable(client.head(), "no branches")?;
    Ok(())
}

#[test]
fn https_needs_trust_and_the_right_login() -> Result<()> {
    let server = server()?;
    server.require_login("reader", "letmein");
    let anonymous = Client::https(&server);
    unavailable(anonymous.head(), "needs a login")?;
    let said = unavailable(anonymous.login("hunter2").head(), "username and password")?;
    assert!(!said.contains("hunter2"));

    let client = anonymous.login("letmein\n");
    assert_eq!(client.with(|c| c.url.push('/')).head()?, "one");
    unavailable(client.with(|c| c.url.push('x')).head(), "no such repo")?;
    unavailable(client.with(|c| c.access.ca = None).head(), "caSecretRef")?;
    let bad_ca = client.with(|c| c.access.ca = Some("nonsense".into()));
    unavailable(bad_ca.head(), "not a certificate")?;

    let plain = client.with(|c| c.url = server.plain_url());
    fails(plain.head(), Reason::InvalidSource, "plainHttp")?;
    assert_eq!(plain.with(|c| c.access.plain_http = true).head()?, "one");
    Ok(())
}

#[test]
fn a_login_does_not_follow_a_redirect() -> Result<()> {
    let (old, new) = (server()?, server()?);
    new.commit("main", &[("app/a.yaml", "moved")])?;
    let client = Client::https(&old).login("letmein");
    old.redirect_to(&new.plain_url());
    unavailable(client.head(), "without TLS")?;

    let client = client.with(|c| c.access.plain_http = true);
    assert_eq!(client.head()?, "moved");
    new.require_login("reader", "letmein");
    unavailable(client.head(), "put the new address in url")?;
    new.redirect_to(&new.plain_url());
    unavailable(client.head(), "redirects more than")?;
    assert_eq!(new.logins(), 0);
    Ok(())
}

#[test]
fn https_obeys_the_proxy_variables() -> Result<()> {
    // The variables belong to a process, so this test runs itself again with them.
    if let (Ok(url), Ok(ca)) = (env::var("PROXIED_URL"), env::var("PROXIED_CA")) {
        let access = Access {
            ca: Some(ca),
            ..Access::default()
        };
        return Client { url, access }.head().map(drop);
    }
    let server = server()?;
    let proxy = TcpListener::bind("127.0.0.1:0")?;
    let proxy_url = format!("http://{}", proxy.local_addr()?);
    let (record, tunnels) = mpsc::channel();
    thread::spawn(move || -> Result<()> {
        for client in proxy.incoming() {
            record.send(())?;
            tunnel(client?)?;
        }
        Ok(())
    });
    for (no_proxy, is_used) in [("127.0.0.1", false), ("", true)] {
        let mut command = Command::new(env::current_exe()?);
        command
            .args(["--exact", "git::https_obeys_the_proxy_variables"])
            .env_clear()
            .envs([("HTTPS_PROXY", &*proxy_url), ("NO_PROXY", no_proxy)])
            .envs([("PROXIED_URL", &*server.url()), ("PROXIED_CA", server.ca())]);
        run(command, None)?;
        assert_eq!(tunnels.try_recv().is_ok(), is_used);
    }
    Ok(())
}

/// Serves one CONNECT request.
fn tunnel(mut client: TcpStream) -> Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let server = TcpStream::connect(head.concat().split(' ').nth(1).context("no target")?)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    for (from, to) in [(&client, &server), (&server, &client)] {
        let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    Ok(())
}

#[test]
fn ssh_checks_the_host_key() -> Result<()> {
    let server = server()?;
    let (client, ssh) = (Client::ssh(&server)?, server.ssh()?);
    let knowing = |text: &str| client.with(|c| c.access.known_hosts = Some(text.into()));
    let dir = tempfile::tempdir()?;
    let file = dir.path().join("known_hosts");
    let keygen = |flag| {
        fs::write(&file, ssh.known_hosts()?)?;
        let mut command = Command::new("ssh-keygen");
        command.args([flag, "-f"]).arg(&file);
        run(command, None)
    };

    for only_one_type in ssh.known_hosts()?.lines() {
        assert_eq!(knowing(only_one_type).head()?, "one");
    }
    keygen("-H")?;
    let hashed = fs::read_to_string(&file)?.replace('\n', "\r\n");
    assert_eq!(knowing(&hashed).head()?, "one");
    unavailable(knowing("").head(), "no key for that host")?;
    let without = client.with(|c| c.access.known_hosts = None);
    unavailable(without.head(), "has no known_hosts")?;

    ssh.change_host_key()?;
    let said = unavailable(client.head(), "has changed")?;
    let listing = keygen("-l")?;
    assert!(said.contains(listing.split(' ').nth(1).context("no fingerprint")?));
    Ok(())
}

#[test]
fn ssh_takes_keys_as_people_save_them() -> Result<()> {
    let server = server()?;
    let (first, ssh) = (Client::ssh(&server)?, server.ssh()?);
    let without = first.with(|c| c.access.identity = None);
    unavailable(without.head(), "identity and known_hosts")?;
    unavailable(first.with(|c| c.url.push('x')).head(), "check the path")?;

    for args in [
        "-t ed25519",
        "-t ecdsa",
        "-t ecdsa -m PEM",
        "-t rsa -b 2048",
        "-t rsa -b 2048 -m PEM",
        "-t rsa -b 2048 -m PKCS8",
    ] {
        ssh.change_identity(&args.split(' ').collect::<Vec<_>>())?;
        let saved = format!("\u{feff}{}", ssh.identity()?.trim().replace('\n', "\r\n"));
        let client = first.with(|c| c.access.identity = Some(saved));
        client.resolve(json!({})).context(args)?;
    }
    unavailable(first.head(), "did not accept the key SHA256:")?;
    ssh.change_identity(&["-t", "ed25519", "-N", "secret"])?;
    unavailable(Client::ssh(&server)?.head(), "passphrase")?;
    Ok(())
}

#[test]
fn a_dead_server_is_named_and_a_dropped_poll_hangs_up() -> Result<()> {
    let server = server()?;
    for client in [Client::https(&server), Client::ssh(&server)?] {
        server.stop()?;
        unavailable(client.head(), "could not reach")?;
        server.restart()?;
        assert_eq!(client.head()?, "one");

        let open = |n| wait::holds("connections", || Ok(server.open_connections() == n));
        open(0)?;
        server.stall(true);
        let poll = async move { git::list_refs(&client.url, &client.access).await };
        assert!(size_of_val(&poll) < 1_024);
        let poll = block_on(async { Ok(tokio::spawn(poll)) })?;
        open(1)?;
        poll.abort();
        open(0)?;
        server.stall(false);
    }
    Ok(())
}

#[test]
fn what_cannot_be_fetched_dangles_and_says_why() -> Result<()> {
    let server = server()?;
    let first = server.git(&["rev-parse", "HEAD"])?;
    server.commit_with("main", |work| {
        symlink("app", work.join("inside"))?;
        symlink("../..", work.join("app/outside"))?;
        let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
        fs::write(work.join("large.tgz"), pointer)?;
        fs::create_dir(work.join("vendor"))?;
        let submodule = format!("160000,{first},vendor");
        server.git(&["update-index", "--add", "--cacheinfo", &submodule])?;
        Ok(())
    })?;
    let checkout = Client::https(&server).fetch(json!({}))?;
    let root = checkout.root();
    assert_eq!(fs::read_to_string(root.join("inside/a.yaml"))?, "one");
    for (path, words) in [
        ("app/outside", "outside"),
        ("large.tgz", "LFS"),
        ("vendor/chart", "submodule"),
    ] {
        assert!(!root.join(path).exists());
        assert!(left_out(&root.join(path)).context(path)?.contains(words));
    }
    Ok(())
}

#[test]
fn malformed_trees_are_refused() -> Result<()> {
    let server = server()?;
    let blob = hex::decode(server.git(&["rev-parse", "HEAD:app/a.yaml"])?)?;
    let file = tempfile::NamedTempFile::new()?;
    let path = file.path().to_string_lossy();
    for names in [&[".."][..], &["../a"], &["a", "a"]] {
        let entry = |name| [format!("100644 {name}\0").as_bytes(), &blob].concat();
        fs::write(&file, names.iter().flat_map(entry).collect::<Vec<_>>())?;
        let tree = server.git(&["hash-object", "-w", "-t", "tree", "--literally", &path])?;
        server.force_push("main", &server.git(&["commit-tree", "-m", "Odd", &tree])?)?;
        let outcome = Client::https(&server).head();
        fails(outcome, Reason::InvalidSource, "malformed or repeated")?;
    }
    Ok(())
}

#[test]
fn a_huge_file_is_refused_but_not_once_it_is_history() -> Result<()> {
    let server = server()?;
    server.commit_with("main", |work| {
        Ok(File::create(work.join("huge"))?.set_len(129 << 20)?)
    })?;
    let client = Client::https(&server);
    fails(client.head(), Reason::InvalidSource, "larger than 128 MiB")?;
    server.remove("main", &["huge"])?;
    assert_eq!(client.head()?, "one");
    Ok(())
}

#[test]
fn many_similar_files_arrive_whole() -> Result<()> {
    let server = server()?;
    let noise = |n| hex::encode((0..n).map(|_| rand::random()).collect::<Vec<u8>>());
    let shared = noise(2_000);
    let mut files: Vec<_> = (0..200)
        .map(|n| (format!("{}/{n}", n % 7), format!("{shared}{n}")))
        .collect();
    // This is larger than SSH's window.
    files.push(("large".into(), noise(2_200_000)));
    let borrowed: Vec<_> = files.iter().map(|(a, b)| (&**a, &**b)).collect();
    server.commit("main", &borrowed)?;
    for client in [Client::https(&server), Client::ssh(&server)?] {
        let checkout = client.fetch(json!({}))?;
        for (path, text) in &files {
            assert!(fs::read_to_string(checkout.root().join(path))? == *text);
        }
    }
    Ok(())
}

#[test]
fn a_forced_push_is_told_from_many_ordinary_ones() -> Result<()> {
    let server = GitServer::start(&Lab::new()?)?;
    let first = server.commit("main", &[("a", "1")])?;
    let aside = server.commit("aside", &[("a", "2")])?;
    server.git(&["checkout", "main"])?;
    for _ in 0..15 {
        server.git(&["commit", "--allow-empty", "--message=More"])?;
    }
    server.git(&["push", "origin", "main"])?;
    let (client, last) = (
        Client::https(&server),
        server.commit("main", &[("a", "3")])?,
    );
    let check = || {
        for (ancestor, expected) in [(&first, true), (&aside, false), (&"0".repeat(40), false)] {
            let found = block_on(async {
                Ok(git::descends(&client.url, &client.access, &last, ancestor).await?)
            })?;
            ensure!(found == expected, "{ancestor}");
        }
        Ok(())
    };
    check()?;
    server.git(&[
        "-C",
        "../fleet.git",
        "config",
        "uploadpack.allowFilter",
        "true",
    ])?;
    check()?;
    server.use_old_protocol();
    check()
}
