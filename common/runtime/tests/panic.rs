//! The panic hook is the process's, so this test has a process of its own.

use std::{future, process::ExitCode, sync::mpsc};

use pennant_runtime::{panic, process};

async fn fail() -> u8 {
    tokio::task::yield_now().await;
    let none: Vec<u8> = Vec::new();
    assert!(!none.is_empty(), "hunter2");
    none[0]
}

#[test]
fn a_panic_in_any_task_ends_the_server_unless_it_recovers() {
    let (sender, reports) = mpsc::channel();
    let recovered = process::run(Some(1), async move {
        let panic = tokio::spawn(panic::recover(fail())).await?.err();
        Ok(sender.send(panic.map(|panic| panic.to_string()))?)
    });
    let uncaught = process::run(Some(1), async {
        tokio::spawn(fail());
        future::pending().await
    });
    drop(std::panic::take_hook());
    assert_eq!(
        [recovered, uncaught],
        [ExitCode::SUCCESS, ExitCode::FAILURE]
    );
    let report = reports.recv().unwrap().unwrap();
    assert!(
        report.contains("tests/panic.rs:") && !report.contains("hunter2"),
        "{report}"
    );
}
