//! `pennant completion`.

use anyhow::Result;
use clap::Args;

use crate::output;

#[derive(Args)]
pub struct CompletionArgs {
    shell: clap_complete::Shell,
}

pub fn run(mut cli: clap::Command, args: &CompletionArgs) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "pennant", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}
