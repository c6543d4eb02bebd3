//! Shortens kustomize's errors to their cause, and leaves out the data that they quote.

/// kustomize puts this before the error of each base that it passes on.
const NESTED: &str = "recursed accumulation of path ";

/// `root` is the checkout's folder, which means nothing to the reader and differs each time.
pub fn cause(printed: &str, root: &str) -> String {
    // Warnings come before the error.
    let error = printed.split_once("Error: ").map_or(printed, |it| it.1);
    let error = without_data(error)
        .replace(&format!("{root}/"), "")
        .replace(root, ".");
    let innermost = error.rsplit(NESTED).next().unwrap_or_default();
    Vec::from_iter(innermost.split_whitespace()).join(" ")
}

/// kustomize quotes objects, patches and literals, which may hold a Secret's values. An object's
/// ID, as in `[noNs]`, stays.
fn without_data(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some((before, rest)) = text.find(['`', '{', '[', '"']).map(|at| text.split_at(at)) {
        let (span, after) = rest.split_at(span_length(rest));
        let is_name = !span.starts_with(['`', '{']) && !span.contains(['=', ':', '\n', '\\']);
        kept.extend([before, if is_name { span } else { "(...)" }]);
        text = after;
    }
    kept + text
}

/// `text` starts with a bracket or a quote. If that is never closed, the span is all of it.
fn span_length(text: &str) -> usize {
    let (open, close) = match text.bytes().next() {
        // A quoted configuration can have backticks of its own.
        Some(b'`') => {
            return text
                .rfind('`')
                .filter(|at| *at > 0)
                .map_or(text.len(), |at| at + 1);
        }
        Some(b'{') => (b'{', b'}'),
        Some(b'[') => (b'[', b']'),
        _ => (b'"', b'"'),
    };
    let (mut depth, mut bytes) = (1, text.bytes().enumerate().skip(1));
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            _ if byte == close && depth == 1 => return at + 1,
            _ if byte == close => depth -= 1,
            _ if byte == open => depth += 1,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_stays_and_the_data_goes() {
        for (printed, expected) in [
            (
                "# Warning: old\nError: accumulating: recursed accumulation of path '/tmp/x/base': no A.v1.[noGrp]/a\n",
                "'base': no A.v1.[noGrp]/a",
            ),
            (
                "Error: config: `\npatch: a`secret\n`: bad",
                "config: (...): bad",
            ),
            (
                "Error: in object map[data:map[a:secret] b:c]",
                "in object map(...)",
            ),
            ("Error: sources [a=secret b]: bad", "sources (...): bad"),
            (
                r#"Error: patch "a: \"secret\"" of "a.yaml" {{x} secret"#,
                r#"patch (...) of "a.yaml" (...)"#,
            ),
        ] {
            assert_eq!(cause(printed, "/tmp/x"), expected);
        }
    }
}
