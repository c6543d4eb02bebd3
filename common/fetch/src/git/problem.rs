//! Makes problems from text that may come from a server.

use std::{error::Error, iter};

use pennant_api::{Problem, Reason, text};

const QUOTED_BYTES: usize = 300;

/// Reports a fault of the server, the credentials or the trust, or a missing reference.
pub(super) fn unavailable(message: impl AsRef<str>) -> Problem {
    Problem::clipped(Reason::SourceUnavailable, text::printable(message.as_ref()))
}

/// Reports a fault of the Addon or of the repository's contents.
pub(super) fn invalid(message: impl AsRef<str>) -> Problem {
    Problem::clipped(Reason::InvalidSource, text::printable(message.as_ref()))
}

/// Returns a server's words on one short line, so that the advice after them is never cut off.
pub(super) fn quote(said: &str) -> String {
    let words: Vec<_> = said.split_whitespace().collect();
    text::clip(&text::printable(&words.join(" ")), QUOTED_BYTES)
}

/// Returns the innermost error, since those around it say only that a request failed.
pub(super) fn cause(error: &(dyn Error + 'static)) -> String {
    let innermost = iter::successors(Some(error), |&error| error.source()).last();
    quote(&innermost.unwrap_or(error).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_short_and_printable() {
        assert_eq!(quote("no\r\n \x1b[2Jway\n"), "no \\u{1b}[2Jway");
        assert_eq!(quote(&"\0".repeat(9_000)).len(), QUOTED_BYTES);
    }
}
