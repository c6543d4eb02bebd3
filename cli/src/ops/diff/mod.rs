//! Fetches a work's diff from its agent, and prints it.

pub mod show;

use anyhow::Result;
use pennant_manifest::diff::Diff;
use pennant_runtime::request::Query;

use self::show::{DiffLine, LineKind};
use crate::{
    client::{ClusterClient, Work},
    ops::{query, target::Target},
    output,
};

/// Returns the diff, once the agent has at least this generation of the work.
pub async fn fetch(client: &ClusterClient, target: &Target, work: &Work) -> Result<Diff> {
    let query = Query::Diff {
        known: target.min_generation(work),
    };
    Ok(combine(
        query::send(client, target, work.name(), &query).await?,
    ))
}

pub fn combine(parts: Vec<Diff>) -> Diff {
    let mut all = Diff::default();
    parts.into_iter().for_each(|part| all.absorb(part));
    all
}

pub fn print(lines: &[DiffLine]) -> Result<()> {
    use anstyle::{AnsiColor, Style};
    let paint = |line: &DiffLine| {
        let style = match line.mark {
            LineKind::Heading => Style::new().bold().underline(),
            LineKind::Object => Style::new().bold(),
            LineKind::Field => AnsiColor::Cyan.on_default(),
            LineKind::Removed => AnsiColor::Red.on_default(),
            LineKind::Added => AnsiColor::Green.on_default(),
            LineKind::Plain => Style::new(),
        };
        output::paint(style, &line.text)
    };
    if lines.is_empty() {
        return Ok(());
    }
    output::print(
        lines
            .iter()
            .map(paint)
            .collect::<Vec<_>>()
            .join("\n")
            .trim_start_matches('\n'),
    )
}
