//! Makes `kubectl pennant` work: it runs the `pennant` that is installed beside it.

use std::{
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

fn main() -> ExitCode {
    let own = std::env::current_exe().and_then(std::fs::canonicalize);
    let beside = own
        .ok()
        .map(|own| own.with_file_name("pennant"))
        .filter(|path| path.exists());
    let mut command = Command::new(beside.unwrap_or("pennant".into()));
    let error = command
        .arg0("kubectl pennant")
        .args(std::env::args_os().skip(1))
        .exec();
    eprintln!("error: cannot run pennant: {error}; install it beside kubectl-pennant");
    ExitCode::from(2)
}
