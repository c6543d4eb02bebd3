//! Shortens text that comes from a server, for a problem to quote.

use std::{error::Error, iter};

use pennant_api::text;

const QUOTED_BYTES: usize = 300;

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
