//! `pennant import ocm`: Open Cluster Management's objects as Pennant's.
//!
//! Only this file and `live` do I/O. The rest reads its input through `fields`, which reports
//! whatever nobody took, so that a field cannot be dropped in silence.

mod addon;
mod catalog;
mod config;
mod convert;
mod decorate;
mod fields;
mod live;
mod metadata;
mod placement;
mod report;
mod rollout;
mod schema;
mod template;
mod terms;
#[cfg(test)]
mod tests;
mod work;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use pennant_api::text::{count, printable};

use self::report::Level;
use crate::{
    args::{Connection, ImportOcm},
    input, output,
};

/// 1 is an error, and 2 is a wrong flag.
const INCOMPLETE: u8 = 3;

pub async fn ocm(connection: &Connection, args: &ImportOcm) -> Result<ExitCode> {
    let input = match args.filename.is_empty() {
        true => live::read(connection).await?,
        false => input::read_files(&args.filename, args.recursive)?,
    };
    ensure!(!input.is_empty(), "the input has no objects");
    let (objects, remarks) = convert::all(input, args.paused)?;

    if !objects.is_empty() {
        let mut text = String::new();
        for object in &objects {
            text += &format!("---\n{}", output::to_yaml(object)?);
        }
        // Printing trims the end, which would otherwise be part of the last value.
        output::print(&format!("{text}# Converted by `pennant import ocm`."))?;
    }
    for remark in &remarks {
        output::note(&printable(&remark.to_string()));
    }
    let listed = remarks.iter().filter(|r| r.level > Level::Note).count();
    let printed = count(objects.len(), "object");
    if listed == 0 {
        output::note(&format!("{printed} printed; all is carried over"));
        return Ok(ExitCode::SUCCESS);
    }
    let listed = count(listed, "item");
    output::note(&format!("{printed} printed; {listed} not carried over"));
    Ok(ExitCode::from(INCOMPLETE))
}
