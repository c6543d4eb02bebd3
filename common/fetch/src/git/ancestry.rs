//! Looks for one commit among the ancestors of another.

use std::collections::HashSet;

use gix::{
    ObjectId,
    objs::{CommitRefIter, Kind},
};
use pennant_api::Problem;

use super::pack::{HASH, Objects};

pub(super) enum Search {
    Found,
    /// The whole history is in the pack, and lacks the commit.
    Absent,
    /// The history goes on beyond the pack.
    Unfinished,
}

pub(super) fn search(
    mut objects: Objects,
    tip: ObjectId,
    ancestor: ObjectId,
) -> Result<Search, Problem> {
    let (mut next, mut seen, mut outcome) = (vec![tip], HashSet::new(), Search::Absent);
    while let Some(id) = next.pop() {
        if id == ancestor {
            return Ok(Search::Found);
        }
        if objects.has(&id) {
            let commit = objects.read(&id, Kind::Commit)?;
            let parents = CommitRefIter::from_bytes(&commit, HASH).parent_ids();
            next.extend(parents.filter(|parent| seen.insert(*parent)));
        } else {
            outcome = Search::Unfinished;
        }
    }
    Ok(outcome)
}
