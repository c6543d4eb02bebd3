//! `pennant diff`.

pub mod show;

use std::process::ExitCode;

use anyhow::bail;
use jiff::Timestamp;
use pennant_api::text;
use pennant_manifest::diff::Diff;
use pennant_runtime::request::Query;

use self::show::{Line, Mark};
use crate::{
    args, ask,
    hub::{Hub, Work},
    output,
    place::Place,
};

pub async fn diff(hub: &Hub, args: &args::Diff) -> anyhow::Result<ExitCode> {
    let place = Place::of(&args.place)?;
    let work = place.work(hub, &args.name).await?;
    let diff = match args.discarded {
        true => sum(ask::ask(hub, &place, &args.name, &Query::Discarded).await?),
        false => fetch(hub, &place, &work).await?,
    };
    match args.output {
        Some(format) => output::data(format, &diff)?,
        None if args.discarded => {
            let sections = [
                ("Discarded by the last resume", &diff.edits),
                (
                    "Hand edits to the ManifestWork that its Addon last discarded",
                    &diff.work_edits,
                ),
            ];
            let lines = sections
                .into_iter()
                .flat_map(|(title, edits)| show::section(title, edits, Timestamp::now()));
            print(&Vec::from_iter(lines))?
        }
        None => print(&show::all(&diff, Timestamp::now()))?,
    }
    if !diff.errors.is_empty() {
        bail!("the diff is not whole: {}", text::first_of(&diff.errors));
    }
    Ok(ExitCode::from(u8::from(!diff.is_empty())))
}

/// The diff of at least this generation of the work.
pub async fn fetch(hub: &Hub, place: &Place, work: &Work) -> anyhow::Result<Diff> {
    let question = Query::Diff {
        known: work.known_on(place),
    };
    Ok(sum(ask::ask(hub, place, work.name(), &question).await?))
}

fn sum(parts: Vec<Diff>) -> Diff {
    let mut all = Diff::default();
    parts.into_iter().for_each(|part| all.absorb(part));
    all
}

pub fn print(lines: &[Line]) -> anyhow::Result<()> {
    use anstyle::{AnsiColor, Style};
    let paint = |line: &Line| {
        let style = match line.mark {
            Mark::Heading => Style::new().bold().underline(),
            Mark::Object => Style::new().bold(),
            Mark::Field => AnsiColor::Cyan.on_default(),
            Mark::Removed => AnsiColor::Red.on_default(),
            Mark::Added => AnsiColor::Green.on_default(),
            Mark::Plain => Style::new(),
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
