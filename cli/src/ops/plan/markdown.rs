//! Formats a plan as a pull request comment. It does no I/O.
//!
//! Everything that a user wrote goes into code, where it can be no link, mention or HTML.

use pennant_api::text::{clip_error, count};

use super::show::Section;

/// GitHub takes 65,536 characters. This counts bytes, and leaves room for the summary and the end.
const ROOM: usize = 64_000;
const LINE_BYTES: usize = 1_200;
/// A smaller share would show too little of a section, so later sections are left out instead.
const LEAST_SHARE: usize = 2_000;

pub fn comment(summary: &str, sections: &[Section]) -> String {
    // Each section gets an equal share, and what the short ones leave goes to the others.
    let mut sizes: Vec<usize> = sections.iter().map(|it| format(it, ROOM).len()).collect();
    sizes.sort_unstable();
    let (mut left, mut share) = (ROOM, ROOM);
    for (n, size) in sizes.iter().enumerate() {
        share = left / (sizes.len() - n);
        if *size > share {
            break;
        }
        (left, share) = (left - size, ROOM);
    }
    let mut text = format!("### {summary}\n");
    for (n, section) in sections.iter().enumerate() {
        let next = format(section, share.max(LEAST_SHARE));
        if text.len() + next.len() > ROOM + 500 {
            let rest = count(sections.len() - n, "more section");
            return format!("{text}\nLeft out: {rest}. Run `pennant plan` to see everything.\n");
        }
        text += &next;
    }
    text
}

fn format(section: &Section, room: usize) -> String {
    let title = clip_error(&section.title, 300).replace('`', "'");
    let mut body = String::new();
    for (n, line) in section.lines.iter().enumerate() {
        // A sign in the first column colours the line. No line may begin with a fence.
        let line = clip_error(line, LINE_BYTES);
        let line = match line
            .strip_prefix("    ")
            .and_then(|it| it.split_at_checked(1))
        {
            Some((sign @ ("+" | "-"), rest)) => format!("{sign}    {rest}"),
            _ if line.trim_start().starts_with('`') => format!("    {line}"),
            _ => line,
        };
        if title.len() + body.len() + line.len() + 80 > room {
            body += &format!("... and {}\n", count(section.lines.len() - n, "more line"));
            break;
        }
        body += &line;
        body.push('\n');
    }
    format!("\n**`{title}`**\n\n```diff\n{body}```\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn section(title: &str, lines: Vec<String>) -> Section {
        Section {
            title: title.to_owned(),
            lines,
        }
    }

    #[test]
    fn any_plan_fits_a_comment_and_says_what_is_left_out() {
        for (sections, lines, end) in [
            (5, 5_000, "more lines"),
            (500, 50, "more sections"),
            (1, 1, "é"),
        ] {
            let all = Vec::from_iter(
                (0..sections).map(|n| section(&format!("s{n}"), vec!["é".repeat(40); lines])),
            );
            let text = comment("Plan", &all);
            assert!(text.len() <= 65_536 && text.contains(end), "{}", text.len());
            assert!(sections > 5 || text.contains(&format!("s{}", sections - 1)));
        }
    }

    #[test]
    fn no_text_leaves_its_code_block() {
        let lines = ["```", "  ````", "@all <img src=x>"]
            .map(str::to_owned)
            .to_vec();
        let text = comment("Plan", &[section("a` @all `", lines)]);
        let is_fence =
            |line: &&str| line.trim_start().starts_with("```") && !line.starts_with("    ");
        assert_eq!(text.lines().filter(is_fence).count(), 2);
        assert!(text.contains("**`a' @all '`**"));
    }
}
