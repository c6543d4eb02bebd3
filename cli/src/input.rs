//! Gathers manifests from files, directories, standard input and kustomize.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use pennant_api::{addon::Addon, names};
use pennant_manifest::files;
use pennant_render::pack::Manifest;

/// This is one byte more than the parser accepts, so that a longer input is refused and not
/// silently truncated.
const READ_LIMIT: u64 = (128 << 20) + 1;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The programs that can build a kustomization, in order of preference, with their subcommands.
const BUILDERS: [(&str, &str); 2] = [("kustomize", "build"), ("kubectl", "kustomize")];

/// Reads what `-f` names: files, directories, or `-` for standard input.
pub fn read_files(sources: &[PathBuf], recursive: bool) -> Result<Vec<Manifest>> {
    let is_stdin = |source: &&PathBuf| source.as_os_str() == "-";
    ensure!(
        sources.iter().filter(is_stdin).count() <= 1,
        "standard input (-) can be read only once"
    );
    let mut manifests = Vec::new();
    for source in sources {
        if is_stdin(&source) {
            manifests.extend(parse("stdin", &read_bytes(source)?)?);
            continue;
        }
        for path in expand(source, recursive)? {
            manifests.extend(parse(&path.display().to_string(), &read_bytes(&path)?)?);
        }
    }
    Ok(manifests)
}

/// Reads the Addons among what `-f` names, with subdirectories. It fails if there is none.
pub fn read_addons(sources: &[PathBuf]) -> Result<Vec<Addon>> {
    let is_addon =
        |it: &Manifest| it.object["apiVersion"] == "pennant.dev/v1" && it.object["kind"] == "Addon";
    let read = |Manifest { place, mut object }| {
        // The API server defaults a missing spec, and ignores a status.
        let spec = Some(object["spec"].take()).filter(|it| !it.is_null());
        let spec = spec.map(serde_json::from_value).transpose();
        let spec = spec.with_context(|| format!("{place}: cannot read the Addon"))?;
        let name = object["metadata"]["name"]
            .as_str()
            .filter(|it| names::is_work_name(it));
        let name = name.with_context(|| format!("{place}: the Addon has no usable name"))?;
        Ok(Addon::new(name, spec.unwrap_or_default()))
    };
    let found = read_files(sources, true)?.into_iter().filter(is_addon);
    let addons: Vec<Addon> = found.map(read).collect::<Result<_>>()?;
    ensure!(!addons.is_empty(), "the files have no Addon");
    Ok(addons)
}

/// Builds what `-k` names. Line numbers refer to the builder's output. Its stderr is passed on.
pub fn read_kustomization(dir: &Path) -> Result<Vec<Manifest>> {
    build(dir, &BUILDERS)
}

/// Reads one file, or standard input for `-`.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    match path.as_os_str() == "-" {
        true => read_limited(io::stdin()).context("cannot read standard input"),
        false => (File::open(path).and_then(read_limited))
            .with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    Ok(files::text(
        &path.display().to_string(),
        &read_bytes(path)?,
    )?)
}

fn read_limited(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(READ_LIMIT).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Manifest>> {
    let manifests = files::parse(name, bytes)?.into_iter();
    let manifests = manifests.map(|document| Manifest {
        place: format!("{name}:{}", document.line),
        object: document.object,
    });
    Ok(manifests.collect())
}

/// Returns the files of a source. A file that is named directly may have any extension.
fn expand(source: &Path, recursive: bool) -> Result<Vec<PathBuf>> {
    if !source.is_dir() {
        return Ok(vec![source.to_owned()]);
    }
    let found = list(source, recursive)?;
    let hint = if recursive { "" } else { " at its top level" };
    ensure!(
        !found.is_empty(),
        "{} has no .yaml, .yml or .json files{hint}",
        source.display()
    );
    Ok(found)
}

fn list(dir: &Path, recursive: bool) -> Result<Vec<PathBuf>> {
    let shown = dir.display();
    // A kustomization's files are patches and bases, which must not be applied as they are.
    ensure!(
        !is_kustomization(dir),
        "{shown} holds a kustomization; use -k {shown}"
    );
    let mut entries = fs::read_dir(dir)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .with_context(|| format!("cannot read {shown}"))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut found = Vec::new();
    for entry in entries {
        let path = entry.path();
        let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
        if path.is_dir() {
            // As in kubectl, links to directories are not followed, so there can be no cycle.
            if recursive && !path.is_symlink() {
                found.extend(list(&path, recursive)?);
            }
        } else if EXTENSIONS.contains(&extension) {
            found.push(path);
        }
    }
    Ok(found)
}

fn is_kustomization(dir: &Path) -> bool {
    KUSTOMIZATIONS.iter().any(|name| dir.join(name).is_file())
}

fn build(dir: &Path, builders: &[(&str, &str)]) -> Result<Vec<Manifest>> {
    let shown = dir.display();
    ensure!(
        is_kustomization(dir),
        "{shown} is not a directory with a kustomization.yaml"
    );
    // An absolute path cannot be mistaken for a flag or a URL.
    let absolute = path::absolute(dir).with_context(|| format!("cannot resolve {shown}"))?;
    for (program, subcommand) in builders {
        let output = Command::new(program)
            .arg(subcommand)
            .arg(&absolute)
            .stderr(Stdio::inherit())
            .output();
        let output = match output {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            other => other.with_context(|| format!("cannot run {program}"))?,
        };
        ensure!(
            output.status.success(),
            "`{program} {subcommand} {shown}` failed ({})",
            output.status
        );
        return parse(&format!("{shown} (built)"), &output.stdout);
    }
    bail!("-k needs kustomize or kubectl, and neither is on PATH")
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const OBJECT: &str = r#"{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}"#;

    fn tree(names: &[&str]) -> TempDir {
        let root = TempDir::new().unwrap();
        for name in names {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, OBJECT).unwrap();
        }
        root
    }

    /// Returns the locations of the manifests in `source`, or the error, without `root`.
    fn outcome(root: &TempDir, source: &str, recursive: bool) -> String {
        let text = match read_files(&[root.path().join(source)], recursive) {
            Ok(found) => Vec::from_iter(found.into_iter().map(|found| found.place)).join(" "),
            Err(error) => error.to_string(),
        };
        text.replace(&format!("{}/", root.path().display()), "")
    }

    #[test]
    fn a_directory_yields_its_manifests_in_name_order() {
        let root = tree(&["c.json", "a.yaml", "b/x.yml", "notes.txt"]);
        assert_eq!(outcome(&root, "", false), "a.yaml:1 c.json:1");
        assert_eq!(outcome(&root, "", true), "a.yaml:1 b/x.yml:1 c.json:1");
        assert_eq!(outcome(&root, "notes.txt", false), "notes.txt:1");
    }

    #[cfg(unix)]
    #[test]
    fn links_to_files_are_read_and_links_to_directories_are_not() {
        let root = tree(&["a.yaml"]);
        std::os::unix::fs::symlink("a.yaml", root.path().join("b.yaml")).unwrap();
        std::os::unix::fs::symlink(".", root.path().join("loop")).unwrap();
        assert_eq!(outcome(&root, "", true), "a.yaml:1 b.yaml:1");
    }

    #[test]
    fn unusable_sources_are_named() {
        let root = tree(&["app/base/kustomization.yaml"]);
        assert_eq!(outcome(&root, "gone", false), "cannot read gone");
        assert_eq!(
            outcome(&root, "app", false),
            "app has no .yaml, .yml or .json files at its top level"
        );
        assert_eq!(
            outcome(&root, "app", true),
            "app/base holds a kustomization; use -k app/base"
        );
        assert!(read_files(&["-".into(), "-".into()], false).is_err());
    }

    #[test]
    fn an_endless_input_is_refused_and_not_cut_short() {
        let bytes = read_limited(io::repeat(b'\n')).unwrap();
        let error = parse("stdin", &bytes).unwrap_err();
        assert!(error.to_string().contains("larger than"));
    }

    #[cfg(unix)]
    #[test]
    fn the_first_builder_that_exists_is_used() {
        let root = tree(&["kustomization.yaml"]);
        let script = root.path().join("builder.sh");
        fs::write(&script, r#"cat "$1/kustomization.yaml""#).unwrap();
        let working = ("sh", script.to_str().unwrap());
        let missing = ("/nonexistent/kustomize", "build");
        assert_eq!(build(root.path(), &[missing, working]).unwrap().len(), 1);

        let error = |dir, builders: &[_]| build(dir, builders).unwrap_err().to_string();
        assert!(error(root.path(), &[("false", "build"), working]).contains("failed"));
        assert!(error(root.path(), &[missing]).contains("neither is on PATH"));
        assert!(error(Path::new("--help"), &[working]).contains("not a directory"));
    }
}
