//! `pennant pause`.

use anyhow::Result;
use clap::Args;
use jiff::SignedDuration;

use crate::{
    flags::{Connection, lifetime},
    ops::{
        pause::{
            set::{self, PauseOptions},
            subject::{PauseSubject, SubjectArgs},
        },
        target::Target,
    },
    output,
};

#[derive(Args)]
pub struct PauseArgs {
    #[command(flatten)]
    pub subject: SubjectArgs,

    /// End the pause after this long, such as 30m, 2h or 1d
    #[arg(long = "for", value_parser = lifetime, value_name = "TIME")]
    pub duration: Option<SignedDuration>,

    /// Why, for whoever finds the pause
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,

    /// Stop only the Addon from regenerating the work, so that edits to the work are delivered
    #[arg(long, conflicts_with = "local")]
    pub render_only: bool,
}

pub async fn run(connection: &Connection, args: &PauseArgs) -> Result<()> {
    let client = &args.subject.target.connect(connection).await?;
    let options = PauseOptions {
        duration: args.duration,
        reason: args.reason.as_deref(),
        render_only: args.render_only,
    };
    // Set every pause before waiting for any, so that an offline agent leaves no work unpaused.
    let mut pauses = Vec::new();
    for subject in PauseSubject::all(client, &args.subject).await? {
        pauses.push((set::annotate(client, &subject, &options).await?, subject));
    }
    for (pause, subject) in &pauses {
        set::await_acknowledgement(client, subject, pause, args.subject.timeout).await?;
        if let (true, PauseSubject::Work(Target::Cluster(cluster), name)) =
            (args.render_only, subject)
        {
            set::await_inline(client, cluster, name).await;
        }
        let label = subject.label();
        let end = pause.until.as_deref().unwrap_or("you resume");
        output::print(&match subject {
            _ if args.render_only => format!(
                "Paused the rendering of {label} until {end}. Edits to the ManifestWork are delivered; edits to live objects are still undone."
            ),
            PauseSubject::Addon(_) => {
                format!("Paused {label}. The agents write nothing of it until {end}.")
            }
            _ => format!("Paused {label}. The agent writes nothing until {end}."),
        })?;
    }
    Ok(())
}
