//! Checks the names that become part of a request's URL.

use pennant_api::{Problem, digest::Digest};
use reqwest::Url;

use crate::step::invalid;

/// Returns the URL under which the repository's tags, manifests and blobs are.
pub fn base(url: &str, plain_http: bool) -> Result<Url, Problem> {
    // The URL is not quoted, since a wrong one may have a password in it.
    let refusal = || {
        invalid("the URL must be oci://HOST/NAME, with NAME in lower case, and no tag or password")
    };
    let parts = url.strip_prefix("oci://").and_then(|it| it.split_once('/'));
    let (host, name) = parts.ok_or_else(refusal)?;
    let name = name.trim_end_matches('/');
    let is_host = !host.is_empty() && has_only(host, "-._:[]");
    let is_name = name.split('/').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && has_only(part, "-._")
            && !part.contains(char::is_uppercase)
    });
    if !(is_host && is_name) {
        return Err(refusal());
    }
    let scheme = if plain_http { "http" } else { "https" };
    // Docker Hub's API is not at the host by which its repositories are known.
    let host = match host {
        "docker.io" => "registry-1.docker.io",
        other => other,
    };
    Url::parse(&format!("{scheme}://{host}/v2/{name}/")).map_err(|_| refusal())
}

/// A tag cannot have a `+`, so Helm writes that as `_`.
pub fn tag(text: &str) -> Result<String, Problem> {
    let tag = text.replace('+', "_");
    match (1..=128).contains(&tag.len()) && has_only(&tag, "-._") && !tag.starts_with(['.', '-']) {
        true => Ok(tag),
        false => Err(invalid(format!("{text:?} is not a valid tag"))),
    }
}

pub fn digest(text: &str) -> Result<&str, Problem> {
    match text.strip_prefix("sha256:").and_then(Digest::from_hex) {
        Some(digest) if text.ends_with(&digest.to_string()) => Ok(text),
        _ => Err(invalid(format!("{text:?} is not a SHA-256 digest"))),
    }
}

fn has_only(text: &str, signs: &str) -> bool {
    (text.chars()).all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_part_is_always_the_host() {
        for (url, expected) in [
            ("oci://registry/a/b/", "https://registry/v2/a/b/"),
            ("oci://[::1]:5000/a", "https://[::1]:5000/v2/a/"),
            (
                "oci://docker.io/a/b",
                "https://registry-1.docker.io/v2/a/b/",
            ),
        ] {
            assert_eq!(base(url, false).unwrap().as_str(), expected);
        }
    }

    #[test]
    fn no_name_changes_the_rest_of_a_url() {
        for url in [
            "h",
            "h/",
            "/a",
            "h/a:1",
            "h/a/../b",
            "h/a?b",
            "h/A",
            "u:secret@h/a",
        ] {
            let problem = base(&format!("oci://{url}"), false).unwrap_err();
            assert!(!problem.message.contains("secret"));
        }
        for text in ["", "..", "a/b", "a?b", "sha256:00"] {
            assert!(tag(text).is_err() && digest(text).is_err(), "{text}");
        }
    }
}
