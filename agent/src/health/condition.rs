//! Reads `status.conditions`, and shortens other controllers' messages for a work's status.

use serde_json::Value;

/// The most characters taken from another controller's message.
const MAX_QUOTE: usize = 200;

/// One entry of an object's `status.conditions`.
pub(super) struct Condition<'a> {
    entry: &'a Value,
    object: &'a Value,
}

impl<'a> Condition<'a> {
    pub(super) fn find(object: &'a Value, name: &str) -> Option<Self> {
        let entries = object["status"]["conditions"].as_array()?;
        let entry = entries.iter().find(|entry| entry["type"] == name)?;
        Some(Self { entry, object })
    }

    pub(super) fn is_true(&self) -> bool {
        self.entry["status"] == "True"
    }

    pub(super) fn is_false(&self) -> bool {
        self.entry["status"] == "False"
    }

    pub(super) fn is_stale(&self) -> bool {
        super::is_behind(self.entry, self.object)
    }

    pub(super) fn reason(&self) -> &str {
        self.entry["reason"].as_str().unwrap_or_default()
    }

    pub(super) fn explain(&self, summary: &str) -> String {
        explain(summary, self.entry)
    }
}

/// `summary`, followed by the `message` of `source` or, failing that, its `reason`.
pub(super) fn explain(summary: &str, source: &Value) -> String {
    let detail = ["message", "reason"]
        .into_iter()
        .filter_map(|field| source[field].as_str())
        .map(quote)
        .find(|detail| !detail.is_empty());
    match detail {
        Some(detail) => format!("{summary}: {detail}"),
        None => summary.to_owned(),
    }
}

/// Returns `text` as one short line. Times are left out, or each retry would cost a status write.
pub(super) fn quote(text: &str) -> String {
    let words: Vec<&str> = text
        .split_whitespace()
        .map(|word| if holds_time(word) { "..." } else { word })
        .take(MAX_QUOTE)
        .collect();
    let mut line = words.join(" ");
    if let Some((end, _)) = line.char_indices().nth(MAX_QUOTE) {
        line.truncate(end);
        line.push_str("...");
    }
    line
}

fn holds_time(word: &str) -> bool {
    word.as_bytes().windows(8).any(|window| {
        window.iter().zip(b"00:00:00").all(|pair| match pair {
            (byte, b'0') => byte.is_ascii_digit(),
            (byte, colon) => byte == colon,
        })
    })
}
