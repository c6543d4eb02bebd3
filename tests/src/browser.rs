//! Headless Chromium, driven through ChromeDriver.

use std::{env, fs, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{Lab, Process, http, http_get, wait};

/// A browser window. It ends with the lab.
pub struct Browser {
    addr: SocketAddr,
    session: String,
    _driver: Process,
    lab: Arc<Lab>,
}

impl Browser {
    /// Starts one that can reach nothing but loopback.
    pub fn start(lab: &Arc<Lab>) -> Result<Self> {
        let addr = lab.free_addr()?;
        let program = env::var_os("PENNANT_LAB_CHROMEDRIVER").unwrap_or("chromedriver".into());
        let driver = Process::new(
            lab,
            "chromedriver",
            program,
            [format!("--port={}", addr.port())],
        )?;
        driver.start().context("the dashboard's tests need Chromium and ChromeDriver; on Debian, install chromium-driver")?;
        driver.wait_for("ChromeDriver", || Ok(http_get(addr, "/status")?.0 == 200))?;

        let profile = format!(
            "--user-data-dir={}/chromium-{}",
            lab.dir().display(),
            addr.port()
        );
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-first-run",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,900",
            &profile,
        ];
        // As root, Chromium does not start with its sandbox.
        args.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let wishes = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let session = call(
            addr,
            "POST /session",
            &json!({"capabilities": {"alwaysMatch": wishes}}),
        )?;
        Ok(Self {
            addr,
            session: session["sessionId"]
                .as_str()
                .context("ChromeDriver gave no session")?
                .to_owned(),
            _driver: driver,
            lab: lab.clone(),
        })
    }

    fn command(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        call(
            self.addr,
            &format!("{method} /session/{}{path}", self.session),
            &body,
        )
    }

    /// Goes to an address.
    pub fn open(&self, url: &str) -> Result<()> {
        self.command("POST", "/url", json!({"url": url})).map(drop)
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.command(
            "POST",
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// The text of each element that a CSS selector finds, with single spaces.
    pub fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        Ok(serde_json::from_value(self.evaluate(&format!(
            r"{all}.map((e) => e.innerText.replace(/\s+/g, ' ').trim())"
        ))?)?)
    }

    /// Waits until one of those elements has all these texts.
    pub fn wait_text(&self, selector: &str, parts: &[&str]) -> Result<()> {
        let has = |text: &String| parts.iter().all(|part| text.contains(part));
        wait::holds(&format!("{parts:?} in {selector}"), || {
            Ok(self.texts(selector)?.iter().any(has))
        })
        .with_context(|| format!("the page reads {:?}", self.texts("body")))
    }

    /// Clicks the link that has this text in it.
    pub fn follow(&self, text: &str) -> Result<()> {
        self.act(
            json!({"using": "partial link text", "value": text}),
            "click",
            json!({}),
        )
    }

    /// Clicks an element.
    pub fn click(&self, selector: &str) -> Result<()> {
        self.act(
            json!({"using": "css selector", "value": selector}),
            "click",
            json!({}),
        )
    }

    /// Types into an element.
    pub fn type_into(&self, selector: &str, text: &str) -> Result<()> {
        self.act(
            json!({"using": "css selector", "value": selector}),
            "value",
            json!({"text": text}),
        )
    }

    /// Tries again if the page changes under it.
    fn act(&self, finder: Value, action: &str, body: Value) -> Result<()> {
        wait::holds(&format!("the element {finder}"), || {
            let found = self.command("POST", "/element", finder.clone())?;
            let id = found
                .as_object()
                .and_then(|map| map.values().next()?.as_str());
            self.command(
                "POST",
                &format!("/element/{}/{action}", id.context("no element")?),
                body.clone(),
            )?;
            Ok(true)
        })
    }

    /// The warnings and errors in the console since the last call.
    pub fn complaints(&self) -> Result<Value> {
        self.command("POST", "/se/log", json!({"type": "browser"}))
    }

    /// Saves what the window shows as `<name>.png`, beside the lab's logs.
    pub fn screenshot(&self, name: &str) -> Result<()> {
        let image = self.command("GET", "/screenshot", Value::Null)?;
        let bytes = STANDARD.decode(image.as_str().context("no screenshot")?)?;
        Ok(fs::write(
            self.lab.logs().join(format!("{name}.png")),
            bytes,
        )?)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.command("DELETE", "", Value::Null));
    }
}

fn call(addr: SocketAddr, request: &str, body: &Value) -> Result<Value> {
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    let (code, text) = http(addr, &addr.to_string(), request, &body)?;
    let mut answer: Value = serde_json::from_str(&text)?;
    ensure!(code == 200, "{request}: {}", answer["value"]["message"]);
    Ok(answer["value"].take())
}
