//! Prints each finding as it is made, and counts the faults.

use std::process::ExitCode;

use anstyle::AnsiColor;
use anyhow::Result;
use pennant_api::text::{count, printable};
use pennant_runtime::client;

use crate::{ops::install::Installation, output};

#[derive(Debug, PartialEq)]
pub enum Finding {
    Fine(String),
    /// Something that is worth knowing, and may be intended.
    Note(String),
    /// The check was skipped for this reason.
    Unchecked(String),
    Fault {
        what: String,
        fix: String,
    },
}

pub fn fault(what: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding::Fault {
        what: what.into(),
        fix: fix.into(),
    }
}

#[derive(Default)]
pub struct DoctorReport {
    faults: usize,
    unchecked: usize,
}

impl DoctorReport {
    pub fn begin(&self, server: &Installation) -> Result<()> {
        let (side, url) = (server.side.name(), server.api.url());
        output::print(&format!("The {side} at {url}, in {}", server.namespace))
    }

    /// A check that failed to run counts as a fault, or as skipped if the user lacks the right.
    pub fn add(&mut self, topic: &str, outcome: Result<Finding>) -> Result<()> {
        let finding = outcome.unwrap_or_else(|error| {
            match error
                .downcast_ref::<client::Error>()
                .and_then(client::Error::code)
            {
                Some(403) => Finding::Unchecked(format!("{error:#}")),
                _ => fault(
                    format!("cannot check: {error:#}"),
                    "clear that, and run this again",
                ),
            }
        });
        let (colour, mark, text, fix) = match finding {
            Finding::Fine(text) => (AnsiColor::Green, "ok", text, None),
            Finding::Note(text) => (AnsiColor::Yellow, "note", text, None),
            Finding::Unchecked(why) => {
                self.unchecked += 1;
                (AnsiColor::Yellow, "skip", why, None)
            }
            Finding::Fault { what, fix } => {
                self.faults += 1;
                (AnsiColor::Red, "FAULT", what, Some(fix))
            }
        };
        let mark = output::paint(colour.on_default(), &format!("{mark:5}"));
        let fix = fix.map(|fix| format!("\n{:19}Fix: {}", "", printable(&fix)));
        let (text, fix) = (printable(&text), fix.unwrap_or_default());
        output::print(&format!("  {mark}  {topic:8}  {text}{fix}"))
    }

    pub fn end(self) -> Result<ExitCode> {
        let skipped = match self.unchecked {
            0 => String::new(),
            some => format!(", and {} skipped", count(some, "check")),
        };
        output::print(&format!("{} found{skipped}.", count(self.faults, "fault")))?;
        Ok(ExitCode::from(u8::from(self.faults > 0)))
    }
}
