//! Collects a plan's errors and warnings, and says each once for all its clusters. Pure.

use std::collections::BTreeMap;

use pennant_api::{limits, text};

/// A plan lists at most this many errors, and as many warnings.
const LISTED: usize = 500;

/// Maps a subject and a message to the clusters that they hold for.
type Messages = BTreeMap<(String, String), Vec<String>>;

#[derive(Default)]
pub struct Findings {
    errors: Messages,
    warnings: Messages,
}

impl Findings {
    /// `cluster` is empty if the message is about none.
    pub fn error(&mut self, subject: &str, cluster: &str, message: &str) {
        add(&mut self.errors, subject, cluster, message);
    }

    pub fn warn(&mut self, subject: &str, cluster: &str, message: &str) {
        add(&mut self.warnings, subject, cluster, message);
    }

    /// Returns the errors and the warnings.
    pub fn finish(self) -> (Vec<String>, Vec<String>) {
        (lines(self.errors), lines(self.warnings))
    }
}

fn add(all: &mut Messages, subject: &str, cluster: &str, message: &str) {
    let [subject, message] =
        [subject, message].map(|it| text::clip_error(it, limits::MESSAGE_BYTES));
    let clusters = all.entry((subject, message)).or_default();
    clusters.extend((!cluster.is_empty()).then(|| cluster.to_owned()));
}

fn lines(all: Messages) -> Vec<String> {
    let more = all.len().checked_sub(LISTED).filter(|n| *n > 0);
    let line = |((subject, message), clusters): (_, Vec<String>)| match clusters.is_empty() {
        true => format!("{subject}: {message}"),
        false => format!("{subject} on {}: {message}", text::first_of(&clusters)),
    };
    (all.into_iter().take(LISTED).map(line))
        .chain(more.map(|n| format!("and {n} more")))
        .collect()
}
