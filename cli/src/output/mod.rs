//! Writes to the terminal, and asks questions at it.

mod data;
mod table;

use std::{
    io::{ErrorKind, IsTerminal, Write},
    sync::LazyLock,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use pennant_api::text::printable;
use tokio::signal::unix::{SignalKind, signal};

pub use self::{
    data::{Format, data, encode, to_yaml, yaml},
    table::{Table, table},
};

/// Writes to standard output, and returns whether its reader is still there.
pub fn try_print(text: &str) -> Result<bool> {
    match writeln!(std::io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

/// Writes to standard output. A closed pipe, as after `head`, is not an error.
pub fn print(text: &str) -> Result<()> {
    try_print(text).map(drop)
}

/// Writes to standard error, which is where progress goes.
pub fn note(text: &str) {
    drop(writeln!(std::io::stderr(), "{text}"));
}

/// Writes a note while another program has the terminal, which may be in raw mode.
pub fn interject(text: &str) {
    match std::io::stderr().is_terminal() {
        true => note(&format!("\r\npennant: {text}\r")),
        false => note(&format!("pennant: {text}")),
    }
}

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Returns the answer in lower case, or `None` at the end of the input.
pub async fn ask(question: &str) -> Option<String> {
    drop(write!(std::io::stderr(), "{question} "));
    let (sender, line) = tokio::sync::oneshot::channel();
    // The runtime would wait for a blocking task of its own, even after Ctrl-C.
    std::thread::spawn(|| sender.send(std::io::stdin().lines().next()));
    Some(line.await.ok()??.ok()?.trim().to_lowercase())
}

/// Writes to standard output, or to standard error if standard output is reserved for data.
pub fn print_or_note(to_stderr: bool, text: &str) -> Result<()> {
    if !to_stderr {
        return print(text);
    }
    note(text);
    Ok(())
}

/// Fails if the person at a terminal says no. `yes` skips the question.
pub fn confirm_unless(yes: bool, question: &str) -> Result<()> {
    anyhow::ensure!(yes || confirm(question)?, "nothing was changed");
    Ok(())
}

/// Asks for confirmation. Without a terminal, the answer is yes.
fn confirm(question: &str) -> Result<bool> {
    if !std::io::stdin().is_terminal() {
        return Ok(true);
    }
    write!(std::io::stderr(), "{} [y/N] ", printable(question))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Like [`confirm_unless`], but without a terminal it fails unless `yes` is set.
pub fn require_consent(yes: bool, question: &str) -> Result<()> {
    anyhow::ensure!(
        yes || std::io::stdin().is_terminal(),
        "there is no terminal to ask at; --yes answers this: {question}"
    );
    confirm_unless(yes, question)
}

/// Waits for Ctrl-C or SIGTERM.
pub async fn interrupted() {
    let Ok(mut terminate) = signal(SignalKind::terminate()) else {
        return std::future::pending().await;
    };
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        _ = terminate.recv() => {}
    }
}

/// Styles `text` if standard output is a terminal, as NO_COLOR and CLICOLOR_FORCE allow.
pub fn paint(style: anstyle::Style, text: &str) -> String {
    static COLOUR: LazyLock<bool> = LazyLock::new(|| {
        anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never
    });
    if *COLOUR {
        format!("{style}{text}{style:#}")
    } else {
        text.to_owned()
    }
}

/// Formats a duration briefly, as in `90s`, `2h05m` or `3d`.
pub fn age(time: SignedDuration) -> String {
    match time.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h{:02}m", seconds / 3_600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Returns how long ago an RFC 3339 time was.
pub fn since(time: Option<&str>, now: Timestamp) -> Option<String> {
    Some(age(now.duration_since(time?.parse().ok()?)))
}
