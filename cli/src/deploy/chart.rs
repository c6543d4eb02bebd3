//! `--chart`, `--version`, `--values` and `--set`.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use pennant_common::{
    api::addon::{Helm, Recipe, Source},
    files, limits,
};
use pennant_render::{chart, recipe::overlay};
use serde_json::{Map, Value};

use crate::{args::Deploy, input};

pub struct Chart {
    pub helm: Helm,
    /// A local chart, which has yet to be stored.
    pub archive: Option<Vec<u8>>,
    /// `None` keeps the Addon's values.
    files: Option<Map<String, Value>>,
    set: Map<String, Value>,
}

impl Chart {
    pub fn read(reference: &str, args: &Deploy) -> anyhow::Result<Self> {
        let (mut helm, mut archive) = (
            Helm {
                version: args.version.clone(),
                ..Helm::default()
            },
            None,
        );
        match reference
            .split_once("://")
            .map(|(_, rest)| rest.trim_end_matches('/').rsplit_once('/'))
        {
            Some(Some((_, name))) if !name.ends_with(".tgz") => {
                ensure!(
                    args.version.is_some(),
                    "a chart from a repository needs --version, so that every cluster gets the same one"
                );
                helm.repo = reference
                    .trim_end_matches('/')
                    .rsplit_once('/')
                    .map(|(repo, _)| repo.to_owned());
                name.clone_into(&mut helm.chart);
            }
            Some(_) => bail!(
                "--chart is the repository's address and then the chart's name, as in https://charts.example.com/NAME"
            ),
            None => {
                ensure!(
                    args.version.is_none(),
                    "--version is for a chart from a repository; a local one has its own"
                );
                archive = Some(local(Path::new(reference))?);
            }
        }
        let mut merged = Map::new();
        for file in &args.values {
            let values = files::values(&file.display().to_string(), &input::read_bytes(file)?)?;
            values
                .as_object()
                .iter()
                .for_each(|layer| overlay(&mut merged, layer));
        }
        let mut set = Map::new();
        for (n, assignment) in args.set.iter().enumerate() {
            overlay(
                &mut set,
                &assigned(assignment).with_context(|| format!("--set number {}", n + 1))?,
            );
        }
        Ok(Self {
            helm,
            archive,
            files: (!args.values.is_empty()).then_some(merged),
            set,
        })
    }

    /// The release keeps its name, and the same repository its credentials.
    pub fn apply(&self, recipe: &mut Recipe) {
        let before = recipe
            .source
            .take()
            .and_then(|source| source.helm)
            .unwrap_or_default();
        let mut helm = Helm {
            release_name: before.release_name,
            ..self.helm.clone()
        };
        if helm.repo == before.repo {
            (helm.secret_ref, helm.plain_http) = (before.secret_ref, before.plain_http);
        }
        recipe.source = Some(Source {
            helm: Some(helm),
            ..Source::default()
        });
        if let Some(files) = &self.files {
            recipe.values.clone_from(files);
        }
        overlay(&mut recipe.values, &self.set);
    }
}

fn local(path: &Path) -> anyhow::Result<Vec<u8>> {
    let shown = path.display();
    ensure!(
        path.exists(),
        "there is no chart at {shown}; for one from a repository, give its whole address, as in https://charts.example.com/NAME"
    );
    let archive = if path.is_dir() {
        ensure!(
            path.join("Chart.yaml").is_file(),
            "{shown} has no Chart.yaml"
        );
        chart::pack(path).with_context(|| format!("cannot pack {shown}"))?
    } else {
        input::read_bytes(path)?
    };
    ensure!(
        archive.starts_with(&[0x1f, 0x8b]),
        "{shown} is neither a chart's folder nor its archive"
    );
    ensure!(
        archive.len() <= chart::ARCHIVE_BYTES,
        "{shown} packs to more than {} MiB",
        chart::ARCHIVE_BYTES >> 20
    );
    Ok(archive)
}

/// Reads `a.b=1,c={x,y}` as Helm does. A backslash makes the next character plain.
fn assigned(text: &str) -> anyhow::Result<Map<String, Value>> {
    let mut all = Map::new();
    for pair in split(text, ',') {
        let parts = split(pair, '=');
        let key = parts
            .first()
            .filter(|_| parts.len() > 1)
            .context("expected KEY=VALUE; write \\, for a comma in a value")?;
        let given = pair.get(key.len() + 1..).unwrap_or_default();
        let mut value = match given
            .strip_prefix('{')
            .and_then(|list| list.strip_suffix('}'))
        {
            Some(list) => split(list, ',')
                .into_iter()
                .filter(|_| !list.is_empty())
                .map(scalar)
                .collect(),
            None => scalar(given),
        };
        let names = split(key, '.');
        ensure!(
            names.len() <= limits::OBJECT_DEPTH && !names.contains(&""),
            "the key has an empty part, or too many"
        );
        ensure!(
            !key.contains('['),
            "a key cannot index a list; give the whole list as {{a,b}}, or use --values"
        );
        for name in names.into_iter().rev() {
            value = Map::from_iter([(unescape(name), value)]).into();
        }
        value
            .as_object()
            .iter()
            .for_each(|layer| overlay(&mut all, layer));
    }
    Ok(all)
}

/// Splits outside braces and escapes.
fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut escaped, mut open) = (false, false);
    let parts = text.split(|c: char| {
        let plain = std::mem::take(&mut escaped);
        escaped = !plain && c == '\\';
        open = if plain || !"{}".contains(c) {
            open
        } else {
            c == '{'
        };
        !plain && !open && c == separator
    });
    parts.collect()
}

fn unescape(text: &str) -> String {
    let mut escaped = false;
    text.chars()
        .filter(|c| {
            escaped = !escaped && *c == '\\';
            !escaped
        })
        .collect()
}

/// `1.10` and `007` stay text, as in Helm.
fn scalar(text: &str) -> Value {
    match text {
        "true" | "false" => (text == "true").into(),
        "null" => Value::Null,
        _ => text
            .parse::<i64>()
            .ok()
            .filter(|number| number.to_string() == text)
            .map_or_else(|| unescape(text).into(), Value::from),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn set_reads_as_helm_reads_it() {
        let read =
            assigned(r"a.b=1,a.c=1.10,d={x,007},e\.f=g\,h=i,on=true,off=null,none={},blank=")
                .unwrap();
        let expected = json!({"a": {"b": 1, "c": "1.10"}, "d": ["x", "007"], "e.f": "g,h=i", "on": true, "off": null, "none": [], "blank": ""});
        assert_eq!(Value::from(read), expected);
        for bad in ["a", "a=1,b", "a..b=1", "=1", "a[0]=1"] {
            assert!(assigned(bad).is_err(), "{bad}");
        }
    }
}
