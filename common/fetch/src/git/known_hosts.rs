//! Decides whether to trust an SSH server's key, from a file in OpenSSH's `known_hosts` format.

use aws_lc_rs::hmac;
use pennant_api::Problem;
use russh::keys::{
    Algorithm, HashAlg, PublicKey,
    ssh_key::known_hosts::{Entry, HostPatterns, Marker},
};
use wildmatch::WildMatch;

use super::address::SSH_PORT;
use crate::step::unavailable;

/// What the file says about one server.
pub(super) struct KnownHost {
    name: String,
    has_file: bool,
    entries: Vec<Entry>,
}

impl KnownHost {
    pub(super) fn find(file: Option<&str>, host: &str, port: u16) -> Self {
        let name = match port {
            SSH_PORT => host.to_owned(),
            _ => format!("[{host}]:{port}"),
        };
        let text = file.unwrap_or_default().trim_start_matches('\u{feff}');
        // As in OpenSSH, a line that can't be read is skipped.
        let entries = (text.lines())
            .filter(|line| !line.trim_start().starts_with('#'))
            .filter_map(|line| line.parse::<Entry>().ok())
            .filter(|entry| matches(entry.host_patterns(), &name))
            .collect();
        Self {
            name,
            has_file: file.is_some(),
            entries,
        }
    }

    /// Whether the file has a key of this type. A server has several, and must be asked for that one.
    pub(super) fn has_type(&self, algorithm: &Algorithm) -> bool {
        self.keys(None)
            .any(|key| match (key.algorithm(), algorithm) {
                (Algorithm::Rsa { .. }, Algorithm::Rsa { .. }) => true,
                (known, _) => known == *algorithm,
            })
    }

    pub(super) fn check(&self, offered: &PublicKey) -> Result<(), Problem> {
        let lists = |marker| (self.keys(marker)).any(|key| key.key_data() == offered.key_data());
        let advice = if lists(Some(Marker::Revoked)) {
            "which known_hosts marks as revoked; the server needs a new key"
        } else if lists(None) {
            return Ok(());
        } else if self.keys(None).next().is_some() {
            "which is not the one in known_hosts: the host key has changed, or someone is \
             intercepting the connection; confirm the fingerprint with the server's owner, then \
             update known_hosts in secretRef's Secret"
        } else if self.has_file {
            "but known_hosts in secretRef's Secret has no key for that host; confirm the \
             fingerprint, then add what ssh-keyscan prints"
        } else {
            "but secretRef's Secret has no known_hosts; confirm the fingerprint, then put what \
             ssh-keyscan prints under that key"
        };
        Err(unavailable(format!(
            "{} offered the {} host key {}, {advice}",
            self.name,
            offered.algorithm(),
            offered.fingerprint(HashAlg::Sha256)
        )))
    }

    fn keys(&self, marker: Option<Marker>) -> impl Iterator<Item = &PublicKey> {
        (self.entries.iter())
            .filter(move |entry| entry.marker() == marker.as_ref())
            .map(Entry::public_key)
    }
}

fn matches(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => {
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
            hmac::verify(&key, name.as_bytes(), hash).is_ok()
        }
        HostPatterns::Patterns(patterns) => {
            let fits = |pattern: &str| {
                let pattern = pattern.to_ascii_lowercase();
                pattern == format!("[{name}]:{SSH_PORT}") || WildMatch::new(&pattern).matches(name)
            };
            let mut negated = patterns.iter().filter_map(|text| text.strip_prefix('!'));
            patterns.iter().any(|pattern| fits(pattern)) && !negated.any(fits)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIMRBnaGNzqjj/snHQ/yOMMsxb61SRUJFj0gbHvVzWPYt";
    const OTHER: &str =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIsq/HSgfiZ+ImD9+pmdobYHe27AhPC3/xMK7xXTdIAB";

    #[test]
    fn only_a_listed_key_of_that_host_is_trusted() {
        let unknown = Some("has no key for that host");
        for (file, port, refusal) in [
            ("a.example KEY", 22, None),
            ("\u{feff}b,A.example\tKEY note\r\n", 22, None),
            ("nonsense\na.example OTHER\n  a.example KEY", 22, None),
            ("*.example KEY", 22, None),
            ("[a.example]:22 KEY", 22, None),
            ("[a.example]:23 KEY", 23, None),
            ("a.example KEY", 23, unknown),
            ("*.example,!a.* KEY", 22, unknown),
            ("#b,a.example KEY", 22, unknown),
            ("@cert-authority a.example KEY", 22, unknown),
            ("a.example OTHER\nb.example KEY", 22, Some("has changed")),
            ("a.example KEY\n@revoked * KEY", 22, Some("revoked")),
        ] {
            let text = file.replace("KEY", KEY).replace("OTHER", OTHER);
            let host = KnownHost::find(Some(&text), "a.example", port);
            match (host.check(&KEY.parse().unwrap()), refusal) {
                (Ok(()), None) => {}
                (Err(problem), Some(words)) if problem.message.contains(words) => {}
                (outcome, _) => panic!("{file}: {outcome:?}"),
            }
        }
    }
}
