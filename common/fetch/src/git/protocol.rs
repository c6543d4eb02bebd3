//! Chooses the requests of Git's protocol, from what a server says it can do.
//!
//! Version 2 is preferred. A plain sshd and some hosting services speak only version 0.

use gix::ObjectId;
use pennant_api::Problem;

use super::refs::{PREFIXES, Refs};
use crate::step::{invalid, unavailable};

pub(super) const FLUSH: &str = "0000";
const DELIMITER: &str = "0001";
/// Azure DevOps refuses a client without `multi_ack`.
const OLD_CAPABILITIES: [&str; 6] = [
    "multi_ack",
    "multi_ack_detailed",
    "side-band-64k",
    "ofs-delta",
    "shallow",
    "no-progress",
];

/// What to ask for along with a commit.
#[derive(Clone, Copy)]
pub(super) enum Want {
    Files,
    /// This many commits. A server that cannot leave out their files sends those too.
    History(u32),
}

/// What a server says before any request.
#[derive(Default)]
pub(super) struct Greeting {
    pub(super) is_version_2: bool,
    /// Only version 0 lists these unasked.
    pub(super) refs: Refs,
    can_be_shallow: bool,
    can_filter: bool,
    old_capabilities: Vec<&'static str>,
}

impl Greeting {
    pub(super) fn add(&mut self, line: &str) -> Result<(), Problem> {
        let capabilities = if self.is_version_2 {
            line
        } else {
            self.is_version_2 = line == "version 2";
            self.refs.add(line)?;
            line.split_once('\0').map_or("", |(_, rest)| rest)
        };
        for word in capabilities.split(' ') {
            if word == "object-format=sha256" {
                return Err(invalid(
                    "the repository names its commits by SHA-256, and only SHA-1 is supported",
                ));
            }
            self.can_be_shallow |= matches!(word, "shallow" | "fetch=shallow");
            self.can_filter |= matches!(word, "filter" | "fetch=filter");
            if let Some(known) = OLD_CAPABILITIES.iter().find(|known| **known == word)
                && !self.old_capabilities.contains(known)
            {
                self.old_capabilities.push(known);
            }
        }
        Ok(())
    }

    pub(super) fn fetch_request(&self, commit: ObjectId, want: Want) -> Result<String, Problem> {
        let has_bands = self.is_version_2 || self.old_capabilities.contains(&"side-band-64k");
        if !self.can_be_shallow || !has_bands {
            return Err(unavailable(
                "the Git server cannot send a commit without its history; upgrade it, or use a mirror",
            ));
        }
        let (deepen, filter) = match want {
            Want::Files => (line("deepen 1"), None),
            Want::History(depth) => (
                line(&format!("deepen {depth}")),
                self.can_filter.then(|| line("filter tree:0")),
            ),
        };
        if self.is_version_2 {
            let arguments = ["no-progress", "ofs-delta", &format!("want {commit}")]
                .map(line)
                .concat();
            return Ok(command(
                "fetch",
                arguments + &deepen + &filter.unwrap_or_default() + &line("done"),
            ));
        }
        let (id, capabilities) = (
            self.refs.advertised(commit),
            self.old_capabilities.join(" "),
        );
        let want = line(&format!("want {id} {capabilities}"));
        Ok(format!("{want}{deepen}{FLUSH}{}", line("done")))
    }
}

/// Returns version 2's request for the branches and tags. It leaves out those of pull requests.
pub(super) fn list_request() -> String {
    let prefixes = PREFIXES.map(|prefix| line(&format!("ref-prefix {prefix}")));
    let arguments = [line("peel"), line("symrefs"), prefixes.concat()];
    command("ls-refs", arguments.concat())
}

fn command(name: &str, arguments: String) -> String {
    let name = line(&format!("command={name}"));
    format!("{name}{DELIMITER}{arguments}{FLUSH}")
}

fn line(text: &str) -> String {
    format!("{:04x}{text}\n", text.len() + 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkout_never_asks_for_history() {
        let id = "a".repeat(40);
        let request = |text: &str| {
            let mut greeting = Greeting::default();
            text.lines().try_for_each(|line| greeting.add(line))?;
            greeting.fetch_request(ObjectId::from_hex(id.as_bytes()).unwrap(), Want::Files)
        };
        for (text, works) in [
            ("version 2\nfetch=shallow filter", true),
            ("version 2\nfetch=filter shallow", true),
            ("version 2\nfetch", false),
            ("version 2\nfetch=shallow\nobject-format=sha256", false),
            (&format!("{id} HEAD\0side-band-64k shallow"), true),
            (&format!("{id} HEAD\0side-band-64k"), false),
        ] {
            let is_shallow = request(text).map(|request| request.contains("000ddeepen 1\n"));
            assert_eq!(is_shallow.ok(), works.then_some(true), "{text}");
        }
    }
}
