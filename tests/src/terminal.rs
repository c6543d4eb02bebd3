//! Runs a program on a pseudo-terminal, and types into it as a person would.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Command},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustix::{fs::OFlags, pty};

use crate::wait;

/// It is not the program's controlling terminal, so Ctrl-C sends no signal.
pub struct Terminal {
    keyboard: File,
    /// What has been shown and not yet read.
    screen: Arc<Mutex<String>>,
    child: Child,
}

impl Terminal {
    /// Opens a pseudo-terminal, and returns the person's end and the program's.
    pub fn open_ends() -> Result<(File, File)> {
        let master = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY)?;
        pty::grantpt(&master)?;
        pty::unlockpt(&master)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY;
        let terminal = rustix::fs::open(pty::ptsname(&master, [])?, flags, 0.into())?;
        Ok((master.into(), terminal.into()))
    }

    pub fn start(mut command: Command) -> Result<Self> {
        let (keyboard, terminal) = Self::open_ends()?;
        let child = command
            .stdin(terminal.try_clone()?)
            .stdout(terminal.try_clone()?)
            .stderr(terminal)
            .spawn()?;
        let (mut output, screen) = (keyboard.try_clone()?, Arc::<Mutex<String>>::default());
        let shown = screen.clone();
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(n @ 1..) = output.read(&mut buffer) {
                *shown.lock() += &String::from_utf8_lossy(&buffer[..n]).replace('\r', "");
            }
        });
        Ok(Self {
            keyboard,
            screen,
            child,
        })
    }

    /// Waits for `text`, and returns what has been shown up to its end.
    pub fn read_until(&mut self, text: &str) -> Result<String> {
        let found = wait::until(text, || Ok(self.screen.lock().find(text)));
        let at = found.with_context(|| format!("the terminal shows: {}", self.screen.lock()))?;
        Ok(self.screen.lock().drain(..at + text.len()).collect())
    }

    pub fn expect(&mut self, text: &str) -> Result<&mut Self> {
        self.read_until(text)?;
        Ok(self)
    }

    pub fn enter(&mut self, line: &str) -> Result<&mut Self> {
        writeln!(self.keyboard, "{line}")?;
        Ok(self)
    }

    /// Waits for the program to exit, and fails unless it does so with 0.
    pub fn succeeds(&mut self) -> Result<()> {
        let status = wait::until("the exit", || Ok(self.child.try_wait()?))?;
        ensure!(status.success(), "{status}: {}", self.screen.lock());
        Ok(())
    }
}
