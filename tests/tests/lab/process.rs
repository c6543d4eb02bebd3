use std::{
    collections::HashSet,
    net::{TcpListener, UdpSocket},
    os::unix::process::ExitStatusExt,
    time::Duration,
};

use anyhow::Result;
use pennant_lab::{Lab, Process, binary};

use crate::failure;

fn shell(script: &str) -> Result<Process> {
    let process = Process::new(&Lab::new()?, "shell", "sh", ["-c", script])?;
    process.start()?;
    Ok(process)
}

#[test]
fn stops_starts_again_and_is_killed() -> Result<()> {
    let process = shell("trap 'exit 7' TERM; echo up $$; while :; do sleep 0.05; done")?;
    let first = process.pid()?;
    process.wait_log("up")?;
    assert!(failure(process.start())?.contains("already running"));
    assert!(failure(process.wait_exit(Duration::ZERO))?.contains("timed out"));
    assert_eq!(process.stop()?.code(), Some(7));

    process.start()?;
    process.wait_log("up")?;
    assert_eq!(
        process.log(),
        format!("up {first}\nup {}\n", process.pid()?)
    );
    process.kill()?;
    assert_eq!(process.wait_exit(Duration::ZERO)?.signal(), Some(9));
    Ok(())
}

#[test]
fn a_wait_ends_with_the_process_and_quotes_its_log() -> Result<()> {
    let process = shell("echo bad flag >&2; exit 2")?;
    let message = failure(process.wait_log("ready"))?;
    assert!(message.contains("exit status: 2"), "{message}");
    assert!(message.contains("bad flag"), "{message}");
    process.wait_log("bad flag")
}

#[test]
fn processes_with_one_label_have_their_own_logs() -> Result<()> {
    let lab = Lab::new()?;
    for word in ["one", "two"] {
        let process = Process::new(&lab, "echo", "echo", [word])?;
        process.start()?;
        process.wait_log(word)?;
        assert_eq!(process.log().trim(), word);
    }
    Ok(())
}

#[test]
fn ports_are_free_and_never_handed_out_twice() -> Result<()> {
    let labs = [Lab::new()?, Lab::new()?];
    let mut seen = HashSet::new();
    for lab in labs.iter().cycle().take(100) {
        let addr = lab.free_addr()?;
        assert!(addr.ip().is_loopback() && seen.insert(addr));
        TcpListener::bind(addr)?;
        assert!(UdpSocket::bind(addr).is_err(), "{addr} is not claimed");
    }
    Ok(())
}

#[test]
fn a_missing_binary_says_how_to_build_it() -> Result<()> {
    assert!(failure(binary("pennant-absent"))?.contains("make test"));
    Ok(())
}
