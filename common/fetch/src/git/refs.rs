//! The branches and tags of a repository at one moment, and what an Addon's `ref` means in them.

use std::collections::BTreeMap;

use gix::ObjectId;
use pennant_api::{Problem, addon::GitRef};

use crate::{
    Resolved, range,
    step::{invalid, unavailable},
};

const MAX_REFS: usize = 200_000;
const BRANCHES: &str = "refs/heads/";
const TAGS: &str = "refs/tags/";
pub(super) const PREFIXES: [&str; 3] = ["HEAD", BRANCHES, TAGS];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Refs {
    head: Option<ObjectId>,
    default_branch: Option<String>,
    branches: BTreeMap<String, ObjectId>,
    tags: BTreeMap<String, Tag>,
}

#[derive(Clone, Debug, PartialEq)]
struct Tag {
    /// This differs from the commit if the tag is annotated.
    object: ObjectId,
    commit: ObjectId,
}

impl Refs {
    /// Returns the commit that `reference` names. With no field set, that is the default branch's.
    pub fn resolve(&self, reference: &GitRef) -> Result<Resolved, Problem> {
        if let Some(commit) = &reference.commit {
            return Ok(Resolved {
                id: commit.clone(),
                name: None,
            });
        }
        match (&reference.branch, &reference.tag, &reference.semver) {
            (Some(branch), ..) => self.branch(branch),
            (_, Some(tag), _) => self.tag(tag),
            (.., Some(range)) => self.highest_tag(range),
            _ => self.head(),
        }
    }

    fn head(&self) -> Result<Resolved, Problem> {
        match (self.head, self.branches.keys().next()) {
            (Some(id), _) => Ok(resolved(id, self.default_branch.as_deref())),
            (None, Some(other)) => Err(unavailable(format!(
                "the repository's default branch does not exist; set ref.branch, for example to {other:?}"
            ))),
            (None, None) => Err(unavailable("the repository has no branches; push one")),
        }
    }

    fn branch(&self, name: &str) -> Result<Resolved, Problem> {
        match self.branches.get(name) {
            Some(id) => Ok(resolved(*id, Some(name))),
            None if self.tags.contains_key(name) => Err(unavailable(format!(
                "the repository has no branch {name:?}, but a tag of that name; use ref.tag"
            ))),
            None => Err(missing("branch", name)),
        }
    }

    fn tag(&self, name: &str) -> Result<Resolved, Problem> {
        match self.tags.get(name) {
            Some(tag) => Ok(resolved(tag.commit, Some(name))),
            None if self.branches.contains_key(name) => Err(unavailable(format!(
                "the repository has no tag {name:?}, but a branch of that name; use ref.branch"
            ))),
            None => Err(missing("tag", name)),
        }
    }

    fn highest_tag(&self, range: &str) -> Result<Resolved, Problem> {
        match range::highest(range, self.tags.keys().map(String::as_str))? {
            Some(tag) => self.tag(tag),
            None => Err(unavailable(format!(
                "the repository has no tag in the range {range:?}; push one, or change ref.semver"
            ))),
        }
    }

    /// Returns the annotated tag of `commit` if it has one, and else `commit`. Under the old
    /// protocol, a server gives out only what its references name directly.
    pub(super) fn advertised(&self, commit: ObjectId) -> ObjectId {
        let tag = self.tags.values().find(|tag| tag.commit == commit);
        tag.map_or(commit, |tag| tag.object)
    }

    /// Takes one line of a server's listing, in either version of the protocol.
    pub(super) fn add(&mut self, line: &str) -> Result<(), Problem> {
        let mut words = line.split([' ', '\0']);
        let id = words.next().and_then(parse_id);
        let (Some(id), Some(name)) = (id, words.next()) else {
            return Ok(());
        };
        let mut attribute = |keys: &[&str]| {
            words.find_map(|word| keys.iter().find_map(|key| word.strip_prefix(key)))
        };
        if name == "HEAD" {
            let target = attribute(&["symref-target:", "symref=HEAD:"]);
            let branch = target.and_then(|target| target.strip_prefix(BRANCHES));
            self.head = Some(id);
            self.default_branch = branch.filter(|name| is_name(name)).map(str::to_owned);
        } else if let Some(branch) = name.strip_prefix(BRANCHES).filter(|name| is_name(name)) {
            self.branches.insert(branch.to_owned(), id);
        } else if let Some(tag) = name.strip_prefix(TAGS).filter(|name| is_name(name)) {
            let commit = attribute(&["peeled:"]).and_then(parse_id).unwrap_or(id);
            let name = tag.strip_suffix("^{}").unwrap_or(tag).to_owned();
            let tag = self.tags.entry(name).or_insert(Tag { object: id, commit });
            tag.commit = commit;
        }
        if self.branches.len() + self.tags.len() > MAX_REFS {
            return Err(invalid(format!(
                "the repository has more than {MAX_REFS} branches and tags; delete some"
            )));
        }
        Ok(())
    }
}

fn parse_id(hex: &str) -> Option<ObjectId> {
    ObjectId::from_hex(hex.as_bytes()).ok()
}

/// A name reaches an Addon's status, so it must be short and printable.
fn is_name(name: &str) -> bool {
    name.len() <= 255 + "^{}".len() && !name.contains(pennant_api::text::is_control)
}

fn resolved(id: ObjectId, name: Option<&str>) -> Resolved {
    Resolved {
        id: id.to_string(),
        name: name.map(str::to_owned),
    }
}

fn missing(kind: &str, name: &str) -> Problem {
    unavailable(format!(
        "the repository has no {kind} {name:?}; if it was deleted, push it again or change ref.{kind}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_protocols_give_the_same_refs() {
        let (a, b) = ("a".repeat(40), "b".repeat(40));
        let read = |text: String| {
            let mut refs = Refs::default();
            text.lines().for_each(|line| refs.add(line).unwrap());
            refs
        };
        let old = read(format!(
            "{a} HEAD\0shallow symref=HEAD:refs/heads/main\n{a} refs/heads/main\n\
             {b} refs/pull/1/head\n{b} refs/heads/\x1b[2J\n{b} refs/tags/v1\n{a} refs/tags/v1^{{}}\n\
             shallow {a}"
        ));
        let new = read(format!(
            "{a} HEAD symref-target:refs/heads/main\n{a} refs/heads/main\n{b} refs/tags/v1 peeled:{a}"
        ));
        assert_eq!(old, new);
        assert_eq!(new.head().unwrap().name.unwrap(), "main");
        assert_eq!(new.tag("v1").unwrap().id, a);
        assert_eq!(new.advertised(parse_id(&a).unwrap()).to_string(), b);
        assert!(new.branch("v1").unwrap_err().message.contains("ref.tag"));
    }

    #[test]
    fn refs_have_a_limit() {
        let (mut refs, id) = (Refs::default(), "a".repeat(40));
        let refused = (0..).find(|n| refs.add(&format!("{id} refs/heads/{n}")).is_err());
        assert_eq!(refused, Some(MAX_REFS));
    }
}
