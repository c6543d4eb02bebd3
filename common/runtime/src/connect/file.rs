//! Reads one kubeconfig file, and writes it back.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{self, Path, PathBuf},
};

use anyhow::Context;
use pennant_manifest::files;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub struct ConfigFile {
    /// The path is absolute, since the paths in the file are relative to its folder.
    pub path: PathBuf,
    pub config: Value,
    /// This holds any further YAML documents, which kubectl ignores.
    rest: String,
}

impl ConfigFile {
    /// Returns `None` if there is no such file.
    pub fn read(path: &Path) -> anyhow::Result<Option<Self>> {
        match fs::read(path) {
            Ok(bytes) => Self::parse(path, &bytes).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub fn parse(path: &Path, bytes: &[u8]) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let text = files::text(&name, bytes)?;
        let (first, rest) = text.split_at(first_document_length(&text));
        Ok(Self {
            path: path::absolute(path)?,
            config: files::values(&name, first.as_bytes())?,
            rest: rest.to_owned(),
        })
    }

    /// Returns the body of the `cluster`, `context` or `user` of this name.
    pub fn entry<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Option<anyhow::Result<T>> {
        let list = self.config[format!("{kind}s")].as_array()?;
        let found = list.iter().find(|entry| entry["name"] == name)?;
        let mut body = without_blanks(&found[kind]);
        for inner in ["/exec", "/auth-provider", "/auth-provider/config"] {
            if let Some(inner) = body.pointer_mut(inner) {
                *inner = without_blanks(inner);
            }
        }
        // serde's own message can quote the value, which may be a token.
        Some(serde_json::from_value(body).ok().with_context(|| {
            let file = self.path.display();
            format!("the {kind} {name} in {file} has a field that is missing or of the wrong type")
        }))
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Replaces the file in one step, and keeps its owner, its mode and any link to it.
    pub fn write(&self) -> anyhow::Result<()> {
        let text = self.text()?;
        let path = fs::canonicalize(&self.path)?;
        // A rename would go through on a file that its owner has made read-only.
        let old = File::options().write(true).open(&path)?.metadata()?;
        // kubectl takes a file of this name as its lock.
        let lock = path.with_added_extension("lock");
        let mut new = (File::options().write(true).create_new(true).mode(0o600))
            .open(&lock)
            .with_context(|| format!("cannot create {}", lock.display()))?;
        let written = (new.write_all(text.as_bytes()))
            .and_then(|()| fchown(&new, Some(old.uid()), Some(old.gid())))
            .and_then(|()| new.set_permissions(old.permissions()))
            .and_then(|()| new.sync_all())
            .and_then(|()| fs::rename(&lock, &path));
        if written.is_err() {
            drop(fs::remove_file(&lock));
        }
        Ok(written?)
    }

    /// Returns YAML, or JSON if YAML would not read back the same.
    fn text(&self) -> anyhow::Result<String> {
        let reads_back =
            |yaml: &String| files::values("", yaml.as_bytes()).is_ok_and(|it| it == self.config);
        let first = match serde_saphyr::to_string(&self.config)
            .ok()
            .filter(reads_back)
        {
            Some(yaml) => yaml,
            None => serde_json::to_string_pretty(&self.config)? + "\n",
        };
        Ok(first + &self.rest)
    }
}

fn first_document_length(text: &str) -> usize {
    let is_content = |line: &str| !line.trim().is_empty() && !line.trim().starts_with(['#', '%']);
    let mut has_begun = false;
    let lines = text.split_inclusive('\n').take_while(|line| {
        let is_break = line.starts_with("---");
        has_begun |= !is_break && is_content(line);
        !(is_break && has_begun)
    });
    lines.map(str::len).sum()
}

/// To kubectl, a field that is null or empty is not set.
fn without_blanks(object: &Value) -> Value {
    match object {
        Value::Object(fields) => (fields.clone().into_iter())
            .filter(|(_, value)| !value.is_null() && *value != "")
            .collect(),
        Value::Null => Value::Object(Default::default()),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use kube::config::AuthInfo;

    use super::*;

    fn parsed(text: &str) -> ConfigFile {
        ConfigFile::parse(Path::new("/config"), text.as_bytes()).unwrap()
    }

    #[test]
    fn an_empty_field_is_not_set_but_an_empty_argument_is_kept() {
        let file = parsed(
            "users: [{name: me, user: {token: '', tokenFile: '', as: '', auth-provider: null,
               exec: {command: get, args: [''], interactiveMode: ''}}}]",
        );
        let user: AuthInfo = file.entry("user", "me").unwrap().unwrap();
        assert_eq!(
            serde_json::json!(user),
            serde_json::json!({"exec": {"command": "get", "args": [""], "provideClusterInfo": false}})
        );
    }

    #[test]
    fn a_field_of_the_wrong_type_is_not_quoted() {
        let file = parsed("users: [{name: me, user: {as-groups: hush}}]");
        let error = file.entry::<AuthInfo>("user", "me").unwrap().unwrap_err();
        let error = format!("{error:#}");
        assert!(error.contains("user me in /config") && !error.contains("hush"));
    }

    #[test]
    fn only_the_first_document_counts_and_a_rewrite_loses_no_value() {
        let file = parsed("# Mine.\n---\na: 'no'\nb: '0123'\nc: 1\n---\nd: 2\n");
        assert_eq!(
            file.config,
            serde_json::json!({"a": "no", "b": "0123", "c": 1})
        );
        let again = parsed(&file.text().unwrap());
        assert_eq!((again.config, &*again.rest), (file.config, "---\nd: 2\n"));
    }

    #[test]
    fn a_file_that_is_cut_off_in_utf16_is_an_error() {
        assert!(ConfigFile::parse(Path::new("/config"), b"\xff\xfea\0:").is_err());
    }
}
