//! `pennant debug`: pauses a work, opens a shell on its cluster, and asks what to do with the edits.

mod ending;
mod shell;

use std::{env, ffi::OsString, process::ExitCode};

use anyhow::Result;
use clap::Args;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use pennant_api::{
    pause::Pause,
    session::{self, Access},
    text::{duration, printable},
};
use pennant_runtime::connect::OUTER_KUBECONFIG;
use rustix::process::Signal;
use tokio::process::Command;

use self::ending::Ending;
use crate::{
    client::ClusterClient,
    flags::{Connection, WorkArgs, lifetime},
    ops::{
        child::{self, Ended},
        pause::{
            set::{self, PauseOptions},
            subject::PauseSubject,
        },
        target::Target,
        tunnel::Tunnel,
    },
    output,
};

const LONGEST_WARNING: SignedDuration = SignedDuration::from_mins(5);

#[derive(Args)]
pub struct DebugArgs {
    #[command(flatten)]
    pub work: WorkArgs,

    /// End the access after this long, up to 12h. The pause and your edits stay
    #[arg(long = "for", default_value = "1h", value_parser = session_time, value_name = "TIME")]
    pub duration: SignedDuration,

    /// Why, for whoever finds the pause
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,

    /// How long to wait for the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "1m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,

    /// A command to run in place of your shell
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

fn session_time(text: &str) -> Result<SignedDuration, &'static str> {
    Some(lifetime(text)?)
        .filter(|time| *time <= session::LONGEST)
        .ok_or("a session lasts at most 12h")
}

pub async fn run(connection: &Connection, args: &DebugArgs) -> Result<ExitCode> {
    let hub = &ClusterClient::connect(connection).await?;
    let WorkArgs { name, cluster } = &args.work;
    // The tunnel comes first, so that someone who gets no access leaves no pause behind.
    let tunnel = Tunnel::open(hub, &args.work, args.duration, args.reason.as_deref()).await?;
    let until = clock(tunnel.until);
    let mut command = match args.command.split_first() {
        Some((program, arguments)) => {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        }
        None => shell::command(&format!("[{name}@{cluster} until {until}]"), &tunnel)?,
    };
    tunnel.configure(&mut command);
    keep_pennant_on_the_hub(&mut command, connection, cluster);

    if tunnel.access < Access::Debug {
        output::note(&format!(
            "You have read access, so {name} is not paused. kubectl can read it on {cluster} until {until}."
        ));
        return Ok(exit_code(&attend(&mut command, args, &tunnel).await?, args));
    }
    let subject = PauseSubject::Work(Target::Cluster(cluster.clone()), name.clone());
    let earlier = (subject.read(hub).await?.own).filter(|it| it.in_force(Timestamp::now()));
    let found_pause = pause(hub, &subject, earlier.clone(), args).await?;
    let leaving = if args.command.is_empty() {
        " Exit the shell to review your edits."
    } else {
        ""
    };
    let paused = match &found_pause {
        Some(pause) => printable(&format!(
            "{name} on {cluster} is already {}",
            pause.describe()
        )),
        None => format!("Paused {name} on {cluster}"),
    };
    output::note(&format!(
        "{paused}. kubectl works within it until {until}.{leaving}"
    ));
    let ended = attend(&mut command, args, &tunnel).await;
    drop(tunnel);
    // A shell that was killed has not given the terminal back, so reading it would stop this process.
    let has_left_terminal =
        |it: &Ended| !it.was_stopped && (!args.command.is_empty() || it.status.code().is_some());
    let ending = Ending {
        hub,
        args,
        subject,
        was_paused: earlier.is_some(),
        may_ask: output::has_terminal() && ended.as_ref().is_ok_and(has_left_terminal),
    };
    let reviewed = ending.run().await;
    let ended = ended?;
    reviewed.map(|()| exit_code(&ended, args))
}

/// A shell exits with the code of its last command, which says nothing of the session.
fn exit_code(ended: &Ended, args: &DebugArgs) -> ExitCode {
    match args.command.is_empty() && output::has_terminal() && !ended.was_stopped {
        true => ExitCode::SUCCESS,
        false => ended.exit_code(),
    }
}

/// `pennant diff` and the like work in the shell, although its KUBECONFIG leads elsewhere.
fn keep_pennant_on_the_hub(command: &mut Command, connection: &Connection, cluster: &str) {
    let outer = env::var_os(OUTER_KUBECONFIG).or_else(|| env::var_os("KUBECONFIG"));
    (command.env(OUTER_KUBECONFIG, outer.unwrap_or_default()))
        .env("PENNANT_CLUSTER", cluster)
        .env("PENNANT_HUB_NAMESPACE", &connection.hub_namespace)
        .envs(connection.context.iter().map(|it| ("PENNANT_CONTEXT", it)));
    let file = (connection.kubeconfig.as_ref()).and_then(|it| std::path::absolute(it).ok());
    command.envs(file.map(|it| ("PENNANT_KUBECONFIG", it)));
}

/// Returns the `earlier` pause, if that one is used. The pause has no end, since its
/// end would undo edits that nobody has decided on.
async fn pause(
    hub: &ClusterClient,
    subject: &PauseSubject,
    earlier: Option<Pause>,
    args: &DebugArgs,
) -> Result<Option<Pause>> {
    let is_enough = |it: &Pause| it.stops_writes(Timestamp::now()) && it.expiry().is_none();
    let found = earlier.filter(is_enough);
    let pause = match found.clone() {
        Some(pause) => pause,
        None => {
            let options = PauseOptions {
                duration: None,
                reason: Some(args.reason.as_deref().unwrap_or("pennant debug")),
                render_only: false,
            };
            set::annotate(hub, subject, &options).await?
        }
    };
    set::await_acknowledgement(hub, subject, &pause, args.timeout).await?;
    Ok(found)
}

/// Runs the command, and meanwhile warns of the session's end. That end leaves the command running.
async fn attend(command: &mut Command, args: &DebugArgs, tunnel: &Tunnel) -> Result<Ended> {
    let warning = async {
        let notice = LONGEST_WARNING.min(args.duration / 5);
        sleep_until(tunnel.until - notice).await;
        let (left, until) = (output::age(notice), clock(tunnel.until));
        output::interject(&format!("Your access ends in {left}, at {until}."));
        sleep_until(tunnel.until).await;
        output::interject(match tunnel.access {
            Access::Debug => {
                "Your access has ended. The pause and your edits stay; exit to review them."
            }
            _ => "Your access has ended.",
        });
        std::future::pending().await
    };
    // An interactive shell ignores SIGTERM.
    let stop = if args.command.is_empty() {
        Signal::HUP
    } else {
        Signal::TERM
    };
    tokio::select! {
        ended = child::run(command, stop) => ended,
        never = warning => never,
    }
}

/// Reads the clock again now and then, since a laptop's timers stop while it sleeps.
async fn sleep_until(time: Timestamp) {
    while let Ok(left) = std::time::Duration::try_from(time.duration_since(Timestamp::now())) {
        tokio::time::sleep(left.min(std::time::Duration::from_secs(10))).await;
    }
}

fn clock(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system())
        .strftime("%H:%M")
        .to_string()
}
