//! The dashboard's search: label selectors as kubectl takes them, and plain words. It does no I/O.

use std::collections::BTreeMap;

use kube::core::{Selector, SelectorExt};
use pennant_render::layers;

use crate::selector;

const MAX_TERMS: usize = 100;

#[derive(Default)]
pub struct Search {
    /// In lower case.
    words: Vec<String>,
    selectors: Vec<Selector>,
}

impl Search {
    /// What only looks like a selector, as a pasted message may, is taken as words.
    pub fn parse(text: &str) -> Self {
        let mut search = Self::default();
        for term in terms(text).into_iter().take(MAX_TERMS) {
            let parsed = selector::parse(term.trim_end_matches(',')).ok();
            let parsed = parsed.filter(|_| term.contains(['=', '!', '(']));
            match parsed.and_then(|it| layers::selector(&it, "").ok()) {
                Some(selector) => search.selectors.push(selector),
                None => (search.words).extend(term.split_whitespace().map(str::to_lowercase)),
            }
        }
        search
    }

    pub fn has_words(&self) -> bool {
        !self.words.is_empty()
    }

    pub fn has_selector(&self) -> bool {
        !self.selectors.is_empty()
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selectors.iter().all(|it| it.matches(labels))
    }

    /// Whether each word is part of one of the texts.
    pub fn is_in<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> bool {
        if self.words.is_empty() {
            return true;
        }
        let all = Vec::from_iter(texts).join(" ").to_lowercase();
        self.words.iter().all(|word| all.contains(word))
    }

    /// Whether a word is this whole name.
    pub fn names(&self, name: &str) -> bool {
        self.words.iter().any(|word| word == name)
    }
}

/// Splits at spaces, except at those that kubectl allows inside a selector.
fn terms(text: &str) -> Vec<String> {
    let spaced = text.replace('(', " (");
    let words = Vec::from_iter(spaced.split_whitespace());
    let mut all: Vec<String> = Vec::new();
    for (n, word) in words.iter().enumerate() {
        let opens_list = |n: usize| words.get(n).is_some_and(|it| it.starts_with('('));
        let goes_on = |last: &&mut String| {
            last.ends_with(['=', ',', '!'])
                || last.matches('(').count() > last.matches(')').count()
                || word.starts_with(['=', ',', '('])
                || word.starts_with("!=")
                || (["in", "notin"].contains(word) && opens_list(n + 1))
        };
        match all.last_mut().filter(goes_on) {
            Some(last) => *last += &format!(" {word}"),
            None => all.push((*word).to_owned()),
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn selectors_are_exact_and_words_are_parts() {
        let labels = [("env", "production"), ("zone", "a")]
            .map(|(k, v)| (k.into(), v.into()))
            .into();
        for (text, wanted) in [
            ("", true),
            ("env=prod", false),
            ("env=production", true),
            ("env = production, zone != b", true),
            ("zone in (a, b) STALL", true),
            ("zone in(b,c)", false),
            ("zone notin (b),env", true),
            ("!gpu edge", true),
            ("!zone", false),
            ("stalled in edge", false),
            ("edge-2", false),
            ("4.1 (app 1.2), rev 3", true),
            ("zone in (a", false),
        ] {
            let search = Search::parse(text);
            let found = search.selects(&labels)
                && search.is_in(["edge-1", "Stalled", "4.1 (app 1.2), rev 3"]);
            assert_eq!(found, wanted, "{text}");
        }
    }

    proptest! {
        #[test]
        fn no_text_loses_a_character(text in "[a=!(), é]{0,20}( in )?[a(),]{0,5}") {
            let squeezed = |text: &str| text.replace(' ', "");
            prop_assert_eq!(squeezed(&terms(&text).concat()), squeezed(&text));
            drop(Search::parse(&text));
        }
    }
}
