//! Artifacts, signatures and charts in a real OCI registry.

use pennant_render::chart::for_each_file;
use std::{
    fs,
    os::unix::fs::symlink,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use flate2::{Compression, write::GzEncoder};
use pennant_api::{
    Problem, Reason,
    addon::{Helm, OciRef},
};
use pennant_fetch::{
    Access, Checkout, Resolved, Tools,
    build::{self, Built},
    chart, oci,
};
use pennant_lab::{Lab, Registry, SignatureFormat, run};
use serde_json::{Value, json};

const FLUX_LAYER: &str = "application/vnd.cncf.flux.content.v1.tar+gzip";

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    pennant_lab::block_on(async { Ok(future.await) }).unwrap()
}

pub fn plain() -> Access {
    Access {
        plain_http: true,
        ..Access::default()
    }
}

pub fn tools() -> Tools {
    Tools::new(
        pennant_lab::helm().unwrap().to_owned(),
        pennant_lab::kustomize().unwrap(),
    )
}

/// Writes files, each given as its path and its text. A text that starts with `-> ` makes a link.
pub fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match text.strip_prefix("-> ") {
            Some(target) => symlink(target, path).unwrap(),
            None => fs::write(path, text).unwrap(),
        }
    }
    folder
}

/// Pushes one tar.gz layer of the type that `flux push artifact` gives it, and pulls that.
pub fn pull_archive(registry: &Registry, archive: &[u8]) -> Result<Checkout, Problem> {
    let dir = folder(&[]);
    fs::write(dir.path().join("layer"), archive).unwrap();
    let (target, layer) = (
        format!("{}/flux:latest", registry.addr),
        format!("layer:{FLUX_LAYER}"),
    );
    let mut push = registry.oras(&["push", &target, &layer]).unwrap();
    push.current_dir(dir.path());
    run(push, None).unwrap();
    let url = registry.url("flux");
    block_on(oci::pull(
        &url,
        &plain(),
        &resolve(&url, &plain(), json!({}))?.id,
    ))
}

pub fn archive_of(folder: &Path) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.follow_symlinks(false);
    archive.append_dir_all(".", folder).unwrap();
    archive.into_inner().unwrap().finish().unwrap()
}

/// Serves on a loopback port of the lab, and returns the URL.
pub fn serve(lab: &Lab, router: Router) -> String {
    let addr = lab.free_addr().unwrap();
    block_on(async {
        let listener = tokio::net::TcpListener::bind(addr).await.unwrap();
        tokio::spawn(axum::serve(listener, router).into_future());
    });
    format!("http://{addr}")
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T, Problem>, reason: Reason, text: &str) -> String {
    let Err(problem) = outcome else {
        panic!("expected a failure with {text:?}")
    };
    assert!(
        problem.reason == reason && problem.message.contains(text),
        "expected {text:?}: {problem:?}"
    );
    problem.message
}

fn resolve(url: &str, access: &Access, reference: Value) -> Result<Resolved, Problem> {
    let reference: OciRef = serde_json::from_value(reference).unwrap();
    block_on(oci::resolve(url, access, &reference))
}

fn start() -> Registry {
    Registry::start(&Lab::new().unwrap()).unwrap()
}

fn login(password: &str) -> Option<(String, String)> {
    Some((Registry::LOGIN.0.to_owned(), password.to_owned()))
}

fn layer_of(registry: &Registry, digest: &str) -> String {
    let manifest: Value =
        serde_json::from_slice(&fs::read(registry.stored(digest)).unwrap()).unwrap();
    manifest["layers"][0]["digest"].as_str().unwrap().to_owned()
}

#[test]
fn tags_and_ranges_resolve_and_a_digest_needs_no_server() {
    let registry = start();
    let url = registry.url("team/app");
    let [latest, old, new, _] = ["latest", "v1.2.0", "1.10.0_b1", "2.0.0-rc.1"]
        .map(|tag| registry.push("team/app", tag, &[("a", tag)]).unwrap());
    for (reference, id, name) in [
        (json!({}), &latest, "latest"),
        (json!({"tag": "v1.2.0"}), &old, "v1.2.0"),
        (json!({"semver": ">=1"}), &new, "1.10.0+b1"),
    ] {
        let found = resolve(&url, &plain(), reference).unwrap();
        assert_eq!((&found.id, found.name.as_deref()), (id, Some(name)));
    }
    let fails = |url: &str, access: &Access, reference, text| {
        assert_fails(
            resolve(url, access, reference),
            Reason::SourceUnavailable,
            text,
        );
    };
    fails(&url, &plain(), json!({"tag": "gone"}), "has no tag gone");
    fails(
        &url,
        &plain(),
        json!({"semver": "3.x"}),
        "no tag in the range",
    );
    fails(
        &registry.url("typo"),
        &plain(),
        json!({"semver": "1.x"}),
        "check the URL",
    );
    fails(&url, &Access::default(), json!({}), "set plainHttp");

    registry.process.kill().unwrap();
    fails(&url, &plain(), json!({}), "cannot reach");
    assert_eq!(
        resolve(&url, &plain(), json!({"digest": old})).unwrap().id,
        old
    );
}

#[test]
fn files_and_folders_arrive_and_changed_content_is_refused() {
    let registry = start();
    let files = [("a.yaml", "first"), ("deploy/deep/b.yaml", "second")];
    let digest = registry.push("app", "1", &files).unwrap();
    let pull = || block_on(oci::pull(&registry.url("app"), &plain(), &digest));
    let flux = pull_archive(&registry, &archive_of(folder(&files).path()));
    for checkout in [pull().unwrap(), flux.unwrap()] {
        for (path, text) in files {
            assert_eq!(
                fs::read_to_string(checkout.root().join(path)).unwrap(),
                text
            );
        }
    }
    for changed in [layer_of(&registry, &digest), digest.clone()] {
        let mut bytes = fs::read(registry.stored(&changed)).unwrap();
        let at = bytes.len().saturating_sub(20);
        bytes[at] ^= 1;
        fs::write(registry.stored(&changed), bytes).unwrap();
        assert_fails(
            pull(),
            Reason::SourceUnavailable,
            &format!("does not match its digest {changed}"),
        );
    }
}

#[test]
fn a_broken_archive_and_a_path_to_the_outside_are_refused() {
    let registry = start();
    assert_fails(
        pull_archive(&registry, b"not an archive"),
        Reason::InvalidSource,
        "not a valid tar.gz",
    );

    let mut header = tar::Header::new_old();
    header.as_old_mut().name[..4].copy_from_slice(b"../a");
    header.set_size(0);
    header.set_cksum();
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.append(&header, &[][..]).unwrap();
    let archive = archive.into_inner().unwrap().finish().unwrap();
    assert_fails(
        pull_archive(&registry, &archive),
        Reason::InvalidSource,
        "leads outside",
    );
}

#[test]
fn a_private_registry_needs_its_ca_and_its_password() {
    let registry = Registry::start_private(&Lab::new().unwrap()).unwrap();
    let (url, digest) = (
        registry.url("app"),
        registry.push("app", "latest", &[("a", "b")]).unwrap(),
    );
    let access = |login, ca| Access {
        login,
        ca,
        ..Access::default()
    };
    let ca = || registry.ca().ok();
    for (access, text) in [
        (access(login("letmein"), None), "set caSecretRef"),
        (access(None, Some("nonsense".into())), "no certificate"),
        (access(None, ca()), "set secretRef"),
        (
            access(login("letmeout"), ca()),
            "check the username and password",
        ),
    ] {
        let message = assert_fails(
            resolve(&url, &access, json!({})),
            Reason::SourceUnavailable,
            text,
        );
        assert!(!message.contains("letme"));
    }
    let access = access(login("letmein"), ca());
    assert_eq!(resolve(&url, &access, json!({})).unwrap().id, digest);
    block_on(oci::pull(&url, &access, &digest)).unwrap();
}

/// Most hosted registries work this way. The registry checks the token, and the test issues it.
#[test]
fn a_password_is_exchanged_for_a_token() {
    let lab = Lab::new().unwrap();
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let issuer = rcgen::CertificateParams::default()
        .self_signed(&key)
        .unwrap();
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs();
    let head = json!({"typ": "JWT", "alg": "ES256", "x5c": [STANDARD.encode(issuer.der())]});
    let rights = json!([{"type": "repository", "name": "app", "actions": ["pull", "push"]}]);
    let claims = json!({"iss": "lab", "aud": "lab", "exp": now + 3_600, "access": rights});
    let signed = [head, claims]
        .map(|it| URL_SAFE_NO_PAD.encode(it.to_string()))
        .join(".");
    let key = key.serialize_der();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &key).unwrap();
    let signature = key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
    let grant = json!({"token": format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))});
    let issue = async move |uri: Uri, headers: HeaderMap| {
        let expected = format!("Basic {}", STANDARD.encode("reader:letmein"));
        let is_known = headers
            .get("authorization")
            .is_some_and(|it| *it == expected);
        match is_known && uri.query().unwrap().contains("service=lab") {
            true => Ok(grant.to_string()),
            false => Err(StatusCode::UNAUTHORIZED),
        }
    };
    let (realm, roots) = (
        serve(&lab, Router::new().fallback(issue)),
        lab.dir().join("issuer.crt"),
    );
    fs::write(&roots, issuer.pem()).unwrap();
    let auth = json!({"token": {"realm": realm, "service": "lab", "issuer": "lab", "rootcertbundle": roots}});
    let registry = Registry::start_with(&lab, false, Some(auth)).unwrap();

    let (url, digest) = (
        registry.url("app"),
        registry.push("app", "1.0.0", &[("a", "b")]).unwrap(),
    );
    let access = |password| Access {
        login: login(password),
        ..plain()
    };
    let range = || json!({"semver": "1.x"});
    assert_eq!(
        resolve(&url, &access("letmein"), range()).unwrap().id,
        digest
    );
    block_on(oci::pull(&url, &access("letmein"), &digest)).unwrap();
    assert_fails(
        resolve(&url, &access("wrong"), range()),
        Reason::SourceUnavailable,
        "check the username and password",
    );
}

#[test]
fn only_a_signature_of_this_digest_by_a_listed_key_passes() {
    let registry = start();
    let [ours, theirs] = [(); 2].map(|()| registry.key_pair().unwrap());
    let verify = |digest: &str, keys: &[&str]| {
        let keys = Vec::from_iter(keys.iter().map(|it| it.to_string()));
        block_on(oci::verify(&registry.url("app"), &plain(), digest, &keys))
    };
    let refused = |digest: &str, key: &str, text| {
        assert_fails(verify(digest, &[key]), Reason::SignatureInvalid, text);
    };
    let mut signed = String::new();
    for (format, suffix) in [
        (SignatureFormat::Tag, ".sig"),
        (SignatureFormat::Bundle, ""),
    ] {
        let push = |tag: &str| {
            registry
                .push("app", tag, &[(tag, &format!("{format:?}"))])
                .unwrap()
        };
        signed = push("signed");
        refused(&signed, &ours.public, "is not signed");
        registry.sign("app", &signed, &ours, format).unwrap();
        verify(&signed, &[&ours.public]).unwrap();
        verify(
            &signed,
            &["other text", &format!("{}{}", theirs.public, ours.public)],
        )
        .unwrap();
        refused(&signed, &theirs.public, "no valid signature");
        refused(&signed, "nonsense", "public keys in PEM");

        // A real signature is filed under an artifact that it does not name.
        let other = push("other");
        let [from, to] = [&signed, &other].map(|it| it.replace(':', "-") + suffix);
        let copy = registry.oras(&["tag", &format!("{}/app:{from}", registry.addr), &to]);
        run(copy.unwrap(), None).unwrap();
        refused(&other, &ours.public, "no valid signature");
    }
    registry.process.kill().unwrap();
    assert_fails(
        verify(&signed, &[&ours.public]),
        Reason::SourceUnavailable,
        "cannot reach",
    );
}

#[test]
fn a_range_finds_the_newest_chart_and_its_signature_is_checked() {
    let (registry, tools, access) = (start(), tools(), Access::default());
    let [old, new, _] = ["1.0.0", "1.1.0+b1", "2.0.0"].map(|version| {
        let about = format!("apiVersion: v2\nname: web\nversion: {version}");
        let chart = folder(&[("Chart.yaml", &about)]);
        registry.push_chart("charts", chart.path()).unwrap()
    });
    let spec = |version: &str, digest: Option<&String>| Helm {
        repo: Some(registry.url("charts")),
        chart: "web".into(),
        version: Some(version.into()),
        digest: digest.cloned(),
        plain_http: true,
        ..Helm::default()
    };
    let resolve = |spec| block_on(chart::resolve(&tools, &spec, &access));
    let found = resolve(spec(">=1 <2", None)).unwrap();
    assert_eq!((&found.id, found.name.as_deref()), (&new, Some("1.1.0+b1")));
    assert_eq!(resolve(spec("1.0.0", None)).unwrap().id, old);
    assert_eq!(
        resolve(spec("1.x", Some(&old))).unwrap().name.unwrap(),
        "1.0.0"
    );
    assert_fails(
        resolve(spec("2.x", Some(&old))),
        Reason::InvalidSource,
        "has the version 1.0.0",
    );

    let key = registry.key_pair().unwrap();
    let keys = [key.public.clone()];
    let pull = |keys| {
        block_on(chart::pull(
            &tools,
            &spec("1.x", None),
            &access,
            &found,
            keys,
        ))
    };
    let archive = fs::read(registry.stored(&layer_of(&registry, &new))).unwrap();
    assert_eq!(pull(None).unwrap(), archive);
    assert_fails(pull(Some(&keys)), Reason::SignatureInvalid, "is not signed");
    registry
        .sign("charts/web", &new, &key, SignatureFormat::Bundle)
        .unwrap();
    assert_eq!(pull(Some(&keys)).unwrap(), archive);

    let checkout = block_on(oci::pull(&registry.url("charts/web"), &plain(), &old)).unwrap();
    let server = pennant_fetch::Server {
        url: "",
        access: &Default::default(),
    };
    let built = block_on(build::build(&tools, server, &checkout, "")).unwrap();
    let Built::Chart(archive) = built else {
        panic!("{built:?} is not a chart")
    };
    let mut about = Vec::new();
    for_each_file(&archive, &mut |path, bytes| {
        if path == "Chart.yaml" {
            about = bytes;
        }
        Ok(())
    })
    .unwrap();
    let about = String::from_utf8(about).unwrap();
    assert!(about.lines().any(|it| it == "version: 1.0.0"), "{about}");
}

#[test]
fn the_futures_are_small_and_can_move_between_threads() {
    fn size(future: impl Future + Send) -> usize {
        size_of_val(&future)
    }
    let (access, spec, reference) = (plain(), Helm::default(), OciRef::default());
    let tools = Tools::new("helm".into(), "kustomize".into());
    let found = Resolved {
        id: String::new(),
        name: None,
    };
    for bytes in [
        size(oci::resolve("", &access, &reference)),
        size(oci::verify("", &access, "", &[])),
        size(oci::pull("", &access, "")),
        size(chart::resolve(&tools, &spec, &access)),
        size(chart::pull(&tools, &spec, &access, &found, None)),
    ] {
        assert!(bytes < 4_096, "{bytes}");
    }
}
