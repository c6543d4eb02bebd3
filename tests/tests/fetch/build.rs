//! Plain manifests, kustomizations and charts, built from a checkout with the real programs.

use std::{
    collections::BTreeMap,
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use pennant_api::{Problem, Reason, addon::Helm};
use pennant_fetch::{
    Access, Checkout, Tools,
    build::{Built, build},
    chart,
};
use pennant_lab::{Lab, Registry, run};
use serde_json::{Value, json};

use crate::oci::{archive_of, assert_fails, block_on, folder, pull_archive, serve, tools};

struct Source {
    checkout: Checkout,
    tools: Tools,
}

impl Source {
    fn new(files: &[(&str, &str)]) -> Self {
        Self::of(folder(files).path())
    }

    fn of(folder: &Path) -> Self {
        let registry = Registry::start(&Lab::new().unwrap()).unwrap();
        Self {
            checkout: pull_archive(&registry, &archive_of(folder)).unwrap(),
            tools: tools(),
        }
    }

    fn build(&self, path: &str) -> Result<Built, Problem> {
        let server = pennant_fetch::Server {
            url: "",
            access: &Default::default(),
        };
        block_on(build(&self.tools, server, &self.checkout, path))
    }

    fn objects(&self, path: &str) -> Vec<(String, Value)> {
        match self.build(path).unwrap() {
            Built::Manifests(all) => all.into_iter().map(|it| (it.place, it.object)).collect(),
            Built::Chart(_) => panic!("{path} is a chart"),
        }
    }

    fn archive(&self, path: &str) -> Vec<u8> {
        match self.build(path).unwrap() {
            Built::Chart(archive) => archive,
            Built::Manifests(_) => panic!("{path} is not a chart"),
        }
    }

    #[track_caller]
    fn refuses(&self, path: &str, text: &str) -> String {
        let message = assert_fails(self.build(path), Reason::InvalidSource, text);
        assert!(!message.contains("pennant-source-"), "{message}");
        message
    }
}

/// This is a folder that `helm package` and `helm repo index` fill, served over HTTP.
struct ChartRepository {
    url: String,
    dir: PathBuf,
    lab: Arc<Lab>,
}

impl ChartRepository {
    fn start() -> Self {
        let lab = Lab::new().unwrap();
        let dir = lab.dir().join("charts");
        fs::create_dir(&dir).unwrap();
        let served = dir.clone();
        let file = async move |uri: Uri| {
            fs::read(served.join(uri.path().rsplit('/').next().unwrap()))
                .map_err(|_| StatusCode::NOT_FOUND)
        };
        let url = serve(&lab, Router::new().fallback(file));
        Self { url, dir, lab }
    }

    fn helm(&self, dir: &Path, args: &[&str]) -> String {
        let mut helm = self.lab.command(pennant_lab::helm().unwrap());
        helm.args(args).current_dir(dir).env("HOME", self.lab.dir());
        run(helm, None).unwrap()
    }

    /// Returns the archive.
    fn publish(&self, name: &str, version: &str) -> Vec<u8> {
        let about = about(name, version, json!([]));
        let chart = folder(&[("Chart.yaml", &about), ("templates/a.yaml", TEMPLATE)]);
        self.helm(&self.dir, &["package", chart.path().to_str().unwrap()]);
        self.helm(&self.dir, &["repo", "index", "."]);
        fs::read(self.dir.join(format!("{name}-{version}.tgz"))).unwrap()
    }

    /// Returns the names of the objects that Helm renders, in order.
    fn render(&self, archive: &[u8]) -> String {
        fs::write(self.lab.dir().join("built.tgz"), archive).unwrap();
        let output = self.helm(self.lab.dir(), &["template", "built.tgz"]);
        let mut names = Vec::from_iter(output.lines().filter_map(|it| it.strip_prefix("  name: ")));
        names.sort();
        names.join(" ")
    }
}

const TEMPLATE: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Chart.Name }}-{{ .Chart.Version }}\n";

fn about(name: &str, version: &str, dependencies: Value) -> String {
    json!({"apiVersion": "v2", "name": name, "version": version, "dependencies": dependencies})
        .to_string()
}

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n")
}

fn snapshot(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let read = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => BTreeMap::from([(path, bytes)]),
        Err(_) => snapshot(&path),
    };
    paths.flat_map(read).collect()
}

#[test]
fn plain_manifests_are_read_in_name_order_and_nothing_is_never_a_result() {
    let object = config_map("a");
    let source = Source::new(&[
        ("app/c.json", &object),
        ("app/a.yaml", &format!("{object}---\n{object}")),
        ("app/b/x.yml", &object),
        ("app/b/up", "-> .."),
        ("app/d", "-> ../shared"),
        ("app/notes.txt", "-> /nowhere"),
        ("app/.github/ci.yaml", "on: push"),
        ("shared/s.txt", &object),
        ("shared/s.yaml", &object),
        ("empty/a.yaml", "# Nothing is left."),
        ("broken/a.yaml", "kind: ConfigMap"),
        ("dangling/a.yaml", "-> gone.yaml"),
        ("dangling/b.yaml", &object),
        ("outside/a.yaml", "-> ../../a.yaml"),
        ("mixed/base/kustomization.yaml", ""),
    ]);
    let places = |path| Vec::from_iter(source.objects(path).into_iter().map(|it| it.0)).join(" ");
    assert_eq!(
        places("./app/"),
        "app/a.yaml:1 app/a.yaml:5 app/b/x.yml:1 app/c.json:1 shared/s.yaml:1"
    );
    assert_eq!(places("shared/s.txt"), "shared/s.txt:1");
    for (path, text) in [
        ("gone", "has no \"gone\""),
        ("empty", "has no objects"),
        ("broken", "broken/a.yaml:1"),
        ("dangling", "link to nothing"),
        ("outside", "leads outside"),
        ("app/../..", "leads outside"),
        ("/app", "leads outside"),
        ("mixed", "mixed/base has a kustomization.yaml"),
    ] {
        source.refuses(path, text);
    }
}

#[test]
fn a_kustomization_is_built_with_its_bases_patches_and_transformers() {
    let overlay = json!({
        "resources": ["../base"],
        "patchesStrategicMerge": [format!("{}data: {{url: 'https://me@h'}}", config_map("a"))],
        "configMapGenerator": [{"name": "z", "files": ["key=value.txt"]}],
        "transformers": ["../prefix"],
    });
    let prefix = "{apiVersion: builtin, kind: PrefixTransformer, metadata: {name: p}, prefix: p-, fieldSpecs: [{path: metadata/name}]}";
    let source = Source::new(&[
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("base/a.yaml", &config_map("a")),
        ("prefix/kustomization.yaml", "resources: [p.yaml]"),
        ("prefix/p.yaml", prefix),
        ("prod/kustomization.yml", &overlay.to_string()),
        ("prod/value.txt", "text"),
    ]);
    let before = snapshot(source.checkout.root());
    let objects = source.objects("prod");
    assert_eq!(objects[0].1["metadata"]["name"], "p-a");
    assert_eq!(objects[0].1["data"]["url"], "https://me@h");
    assert_eq!(objects[1].1["data"]["key"], "text");
    assert_eq!(source.objects("prod/kustomization.yml"), objects);
    assert_eq!(snapshot(source.checkout.root()), before);
}

#[test]
fn a_kustomization_reaches_no_server_and_no_file_outside() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/a.yaml", listener.local_addr().unwrap());
    let outside = folder(&[
        ("kustomization.yaml", "resources: [a.yaml]"),
        ("a.yaml", &config_map("a")),
    ]);
    let beside = format!("../../{}", outside.path().file_name().unwrap().display());
    let plugin = |version, kind| {
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": "p"}, "path": url})
            .to_string()
    };
    let (patch, external) = (
        plugin("builtin", "PatchTransformer"),
        "{apiVersion: a/v1, kind: Other, metadata: {name: p}}",
    );
    let cases = [
        (json!({"resources": [url]}), "is remote"),
        (
            json!({"Components": [format!("{url}?ref=hunter2")]}),
            "is remote",
        ),
        (json!({"resources": ["../0"]}), "in 0: "),
        (json!({"patches": [{"path": url}]}), "is remote"),
        (
            json!({"secretGenerator": [{"name": "a", "files": [format!("a={url}")]}]}),
            "is remote",
        ),
        (json!({"transformers": [patch]}), "is remote"),
        (json!({"transformers": ["../listed"]}), "is remote"),
        (
            json!({"transformers": ["../patched"]}),
            "may only list resources",
        ),
        (json!({"resources": [beside]}), "leads outside"),
        (json!({"resources": [outside.path()]}), "leads outside"),
        (json!({"resources": ["../link"]}), "leads outside"),
        (json!({"helmCharts": [{"name": "a"}]}), "helmCharts"),
        (json!({"generators": [external]}), "kustomize cannot build"),
        (
            json!({"resources": [], "namePrefix": "a"}),
            "has no objects",
        ),
        (
            json!({"secretGenerator": [{"name": "a", "literals": ["a=hunter2", "b"]}]}),
            "invalid literal source",
        ),
        (
            json!({"patches": [{"patch": "stringData: {a: hunter2}"}]}),
            "kustomize cannot build",
        ),
        (
            json!({"resources": ["../nameless"]}),
            "missing metadata.name",
        ),
    ];
    let written = cases
        .iter()
        .enumerate()
        .map(|(n, case)| (format!("{n}/kustomization.yaml"), case.0.to_string()));
    let written = Vec::from_iter(written);
    let link = format!("-> {}", outside.path().display());
    let mut files = vec![
        ("listed/kustomization.yaml", "resources: [p.yaml]"),
        ("listed/p.yaml", &patch),
        ("patched/kustomization.yaml", "namePrefix: a"),
        ("nameless/kustomization.yaml", "resources: [a.yaml]"),
        (
            "nameless/a.yaml",
            "{apiVersion: v1, kind: Secret, stringData: {a: hunter2}}",
        ),
        ("link", &link),
    ];
    files.extend(
        written
            .iter()
            .map(|(path, text)| (path.as_str(), text.as_str())),
    );
    let mut source = Source::new(&files);
    for (n, (_, text)) in cases.iter().enumerate() {
        let message = source.refuses(&n.to_string(), text);
        assert!(!message.contains("hunter2"), "{message}");
    }
    assert!(listener.accept().is_err());

    source.tools = Tools::new("helm".into(), "no-such-kustomize".into());
    assert_fails(
        source.build("patched"),
        Reason::SourceUnavailable,
        "set --kustomize",
    );
}

#[test]
fn a_chart_gets_its_dependencies_and_the_same_files_give_the_same_bytes() {
    let repository = ChartRepository::start();
    repository.publish("remote", "1.0.0");
    let dependency =
        |name, repository: &str| json!({"name": name, "version": "1.x", "repository": repository});
    let dependencies = json!([
        dependency("remote", &repository.url),
        dependency("local", "file://../local"),
        dependency("vendored", &repository.url),
    ]);
    repository.publish("vendored", "1.0.0");
    let nested = json!([dependency("nested", "file://../nested")]);
    let files = folder(&[
        ("app/Chart.yaml", &about("app", "3.0.0", dependencies)),
        ("app/templates/a.yaml", "-> ../../local/templates/a.yaml"),
        ("local/Chart.yaml", &about("local", "1.1.0", nested)),
        ("local/templates/a.yaml", TEMPLATE),
        ("nested/Chart.yaml", &about("nested", "1.2.0", json!([]))),
        ("nested/templates/a.yaml", TEMPLATE),
    ]);
    // Helm writes the lock file, and of what it fetches only one chart is kept.
    let app = files.path().join("app");
    repository.helm(&app, &["dependency", "update"]);
    for archive in ["remote-1.0.0.tgz", "local-1.1.0.tgz"] {
        fs::remove_file(app.join("charts").join(archive)).unwrap();
    }
    fs::remove_file(repository.dir.join("vendored-1.0.0.tgz")).unwrap();
    repository.publish("remote", "1.5.0");

    let source = Source::of(files.path());
    let before = snapshot(source.checkout.root());
    let archive = source.archive("app");
    let expected = "app-3.0.0 local-1.1.0 nested-1.2.0 remote-1.0.0 vendored-1.0.0";
    assert_eq!(repository.render(&archive), expected);
    assert_eq!(snapshot(source.checkout.root()), before);

    // The archive that is published again has the same files, with other times.
    let first = fs::read(repository.dir.join("remote-1.0.0.tgz")).unwrap();
    pennant_lab::wait::holds("a new time", || {
        Ok(repository.publish("remote", "1.0.0") != first)
    })
    .unwrap();
    assert_eq!(Source::of(files.path()).archive("app/Chart.yaml"), archive);

    fs::remove_file(app.join("Chart.lock")).unwrap();
    let unlocked = Source::of(files.path());
    assert!(
        repository
            .render(&unlocked.archive("app"))
            .contains("remote-1.5.0")
    );
    assert_eq!(
        repository.render(&unlocked.archive("app/charts/vendored-1.0.0.tgz")),
        "vendored-1.0.0"
    );
    fs::remove_file(repository.dir.join("index.yaml")).unwrap();
    assert_fails(
        unlocked.build("app"),
        Reason::SourceUnavailable,
        "cannot fetch the chart remote",
    );
}

#[test]
fn a_chart_reads_nothing_outside_and_says_what_is_wrong() {
    let plain = about("a", "1.0.0", json!([]));
    let outside = folder(&[("Chart.yaml", &plain)]);
    let needs = |version, repository: &str| {
        about(
            "a",
            "1.0.0",
            json!([{"name": "a", "version": version, "repository": repository}]),
        )
    };
    let beside = format!(
        "file://../../{}",
        outside.path().file_name().unwrap().display()
    );
    let source = Source::new(&[
        ("up/Chart.yaml", &needs("1.x", &beside)),
        (
            "absolute/Chart.yaml",
            &needs("1.x", &format!("file://{}", outside.path().display())),
        ),
        ("circle/Chart.yaml", &needs("1.x", "file://.")),
        ("newer/Chart.yaml", &needs("2.x", "file://../plain")),
        ("plain/Chart.yaml", &plain),
        ("linked/Chart.yaml", &plain),
        (
            "linked/values.yaml",
            &format!("-> {}/Chart.yaml", outside.path().display()),
        ),
        ("nameless/Chart.yaml", "version: 1.0.0"),
    ]);
    for (path, text) in [
        ("up", "leads outside"),
        ("absolute", "leads outside"),
        ("circle", "depends on itself"),
        ("newer", "asks for a 2.x"),
        ("linked", "values.yaml is a link to nothing"),
        ("nameless", "valid name and version"),
    ] {
        source.refuses(path, text);
    }
}

#[test]
fn a_range_finds_the_newest_chart_of_an_http_repository() {
    let (repository, tools, access) = (ChartRepository::start(), tools(), Access::default());
    let spec = Helm {
        repo: Some(repository.url.clone()),
        chart: "web".into(),
        version: Some(">=1.0 <2".into()),
        ..Helm::default()
    };
    let resolve = || block_on(chart::resolve(&tools, &spec, &access));
    repository.publish("web", "2.0.0");
    assert_fails(
        resolve(),
        Reason::SourceUnavailable,
        "cannot fetch the chart web",
    );
    let archive = repository.publish("web", "1.0.0");
    let mut found = resolve().unwrap();
    repository.publish("web", "1.1.0");
    assert_eq!(resolve().unwrap().name.unwrap(), "1.1.0");

    let pull = |found: &_, keys| block_on(chart::pull(&tools, &spec, &access, found, keys));
    assert_eq!(pull(&found, None).unwrap(), archive);
    assert_fails(pull(&found, Some(&[])), Reason::SignatureInvalid, "oci://");
    found.name = Some("1.1.0".into());
    assert_fails(
        pull(&found, None),
        Reason::SourceUnavailable,
        "changed in its repository",
    );
}
