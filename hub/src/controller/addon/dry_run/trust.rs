//! What a plan may not do with what the hub holds. Pure.

use std::collections::BTreeSet;

use pennant_api::addon::{AddonTemplate, Credentials, Source};
use pennant_manifest::{manifest, secret_fields::SecretFields};
use pennant_render::layers::Origin;
use pennant_runtime::content::ContentDigest;
use serde_json::Value;

pub const UNPAIRED: &str =
    "a plan uses a secretRef only with a repository that an Addon uses it with already";

/// The credentials of a source, and all that decides who receives them.
#[derive(PartialEq)]
struct Login<'a> {
    secret: &'a Credentials,
    url: &'a str,
    plain_http: bool,
    ca: Option<&'a Credentials>,
}

fn login(source: &Source) -> Option<Login<'_>> {
    let git = source.git.as_ref().map(|it| (&it.url, &it.options));
    if let Some((url, options)) = git.or(source.oci.as_ref().map(|it| (&it.url, &it.options))) {
        return Some(Login {
            secret: options.secret_ref.as_ref()?,
            url,
            plain_http: options.plain_http,
            ca: options.ca_secret_ref.as_ref(),
        });
    }
    let chart = source.helm.as_ref()?;
    Some(Login {
        secret: chart.secret_ref.as_ref()?,
        url: chart.repo.as_ref()?,
        plain_http: chart.plain_http,
        ca: chart.ca_secret_ref.as_ref(),
    })
}

/// Whether the source needs no credential, or one that an applied Addon sends to the same address.
pub fn may_fetch<'a>(source: &Source, applied: impl Iterator<Item = &'a AddonTemplate>) -> bool {
    let mut known = applied
        .flat_map(AddonTemplate::sources)
        .filter_map(|(_, it)| login(it));
    login(source).is_none_or(|wanted| known.any(|it| it == wanted))
}

/// Returns the content that a source names and that may hold secrets.
pub fn keyed_content(origin: Origin<'_>) -> Vec<ContentDigest> {
    let named: Vec<&String> = match origin {
        Origin::Literal(workload) => workload
            .content_refs
            .iter()
            .flatten()
            .map(|it| &it.digest)
            .collect(),
        Origin::Chart(chart) if chart.repo.is_none() => vec![&chart.chart],
        Origin::Chart(_) | Origin::Template(_) | Origin::Agent(_) | Origin::Unresolved => {
            Vec::new()
        }
    };
    let all = named.into_iter().filter_map(|it| it.parse().ok());
    all.filter(|it| matches!(it, ContentDigest::Keyed(_)))
        .collect()
}

/// Whether `values` has template code that `applied` lacks. A chart may run it with `tpl`, and so
/// print its own files.
pub fn brings_code(values: &Value, applied: &Value) -> bool {
    fn collect<'v>(value: &'v Value, texts: &mut BTreeSet<&'v str>) {
        match value {
            Value::String(text) => drop(texts.insert(text)),
            Value::Array(items) => items.iter().for_each(|it| collect(it, texts)),
            Value::Object(map) => map.iter().for_each(|(name, field)| {
                texts.insert(name);
                collect(field, texts);
            }),
            _ => {}
        }
    }
    let (mut new, mut old) = Default::default();
    collect(values, &mut new);
    collect(applied, &mut old);
    new.difference(&old)
        .any(|it| it.contains("{{") || it.ends_with('{'))
}

/// Replaces secret values, so that no patch can copy them and no diff can confirm a guess.
pub fn blank(object: Value) -> Value {
    match manifest::holds_secrets(&object) {
        true => SecretFields::of(&object).shown(&object),
        false => object,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_credential_goes_only_where_an_addon_sends_it_already() {
        let chart = |repo, secret, plain| json!({"repo": repo, "chart": "c", "secretRef": {"name": secret}, "plainHttp": plain});
        let applied: AddonTemplate =
            serde_json::from_value(json!({"source": {"helm": chart("oci://a", "s", false)}}))
                .unwrap();
        let may_use = |it| may_fetch(&serde_json::from_value(it).unwrap(), [&applied].into_iter());
        for kind in ["git", "oci"] {
            let to = |url| json!({kind: {"url": url, "secretRef": {"name": "s"}}});
            assert!(may_use(to("oci://a")) && !may_use(to("oci://b")));
        }
        let may = |it: Value| may_use(json!({"helm": it}));
        assert!(may(chart("oci://a", "s", false)) && may(json!({"repo": "oci://b", "chart": "c"})));
        assert!(!may(chart("oci://b", "s", false)));
        assert!(!may(chart("oci://a", "t", false)));
        assert!(!may(chart("oci://a", "s", true)));
    }

    #[test]
    fn only_new_template_code_counts() {
        let applied = json!({"a": "{{ .Release.Name }}"});
        assert!(!brings_code(
            &json!({"a": "{{ .Release.Name }}", "b": "text"}),
            &applied
        ));
        assert!(brings_code(&json!({"b": [{"{{ .Files }}": 1}]}), &applied));
    }
}
