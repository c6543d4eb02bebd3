use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use anyhow::{Result, ensure};
use pennant_lab::{Browser, Lab, wait};

const PAGE: &str = "<!doctype html><script src=/script.js></script><script>inline()</script><img src=/missing.png>";
const SCRIPT: &str = "throw new Error('was thrown')";

/// The dashboard's tests expect no errors, which proves nothing unless the browser reports them.
#[test]
fn exceptions_failed_requests_and_refused_scripts_are_reported() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            // A browser may open a connection and send nothing on it.
            thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let (status, kind, body) = match head.split(' ').nth(1) {
                    Some("/") => ("200 OK", "html", PAGE),
                    Some("/script.js") => ("200 OK", "javascript", SCRIPT),
                    _ => ("404 Not Found", "plain", "not found"),
                };
                let headers = format!(
                    "Content-Type: text/{kind}; charset=utf-8\r\nContent-Security-Policy: default-src 'self'"
                );
                write!(stream, "HTTP/1.0 {status}\r\n{headers}\r\n\r\n{body}")
            });
        }
    });

    let browser = Browser::start(&Lab::new()?)?;
    browser.open(&url)?;
    let mut errors = String::new();
    wait::holds("every error", || {
        errors += &browser.console_errors()?.join("\n");
        for part in ["was thrown", "missing.png", "inline"] {
            ensure!(errors.contains(part), "{part:?} is not in {errors}");
        }
        Ok(true)
    })
}
