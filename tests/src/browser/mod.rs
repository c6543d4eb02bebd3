//! A headless browser, driven through WebDriver.

mod chromium;
mod firefox;

use std::{fs, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{Lab, Process, http, http_get, tools::WebDriver, wait};

/// A browser window. The browser ends when the lab does.
pub struct Browser {
    kind: WebDriver,
    addr: SocketAddr,
    session: String,
    _driver: Process,
    lab: Arc<Lab>,
}

impl Browser {
    /// Starts a browser that can reach only loopback.
    pub fn start(lab: &Arc<Lab>) -> Result<Self> {
        let (kind, addr) = (WebDriver::obtain()?, lab.free_addr()?);
        let (driver, capabilities) = match &kind {
            WebDriver::Chromium { driver } => chromium::prepare(lab, driver, addr)?,
            WebDriver::Firefox { prefix } => firefox::prepare(lab, prefix, addr)?,
        };
        driver.start()?;
        driver.wait_for("the browser's driver", || {
            Ok(http_get(addr, "/status")?.0 == 200)
        })?;
        let session = call(
            addr,
            "POST /session",
            &json!({"capabilities": {"alwaysMatch": capabilities}}),
        )
        .with_context(|| driver.log_tail())?;
        Ok(Self {
            kind,
            addr,
            session: session["sessionId"]
                .as_str()
                .context("the driver gave no session")?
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

    /// Loads a URL.
    pub fn open(&self, url: &str) -> Result<()> {
        self.command("POST", "/url", json!({"url": url})).map(drop)
    }

    /// Opens a tab in a window of its own, so that it stays visible, and makes it the one that the
    /// other methods act on. Returns its handle.
    pub fn new_tab(&self) -> Result<Value> {
        let tab = self.command("POST", "/window/new", json!({"type": "window"}))?;
        self.switch_to(&tab["handle"])?;
        Ok(tab["handle"].clone())
    }

    pub fn switch_to(&self, tab: &Value) -> Result<()> {
        (self.command("POST", "/window", json!({"handle": tab}))).map(drop)
    }

    pub fn resize(&self, width: u32, height: u32) -> Result<()> {
        let size = json!({"width": width, "height": height});
        self.command("POST", "/window/rect", size).map(drop)
    }

    /// Returns the value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.command(
            "POST",
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// Returns the text of each element that matches a CSS selector, with whitespace collapsed.
    pub fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        Ok(serde_json::from_value(self.evaluate(&format!(
            r"{all}.map((e) => e.innerText.replace(/\s+/g, ' ').trim())"
        ))?)?)
    }

    /// Waits until one element that matches the selector contains all of `parts`.
    pub fn wait_text(&self, selector: &str, parts: &[&str]) -> Result<()> {
        let has = |text: &String| parts.iter().all(|part| text.contains(part));
        wait::holds(&format!("{parts:?} in {selector}"), || {
            Ok(self.texts(selector)?.iter().any(has))
        })
        .with_context(|| format!("the page reads {:?}", self.texts("body")))
    }

    /// Clicks the link whose text contains `text`.
    pub fn follow(&self, text: &str) -> Result<()> {
        self.act(
            json!({"using": "partial link text", "value": text}),
            "click",
            json!({}),
        )
    }

    /// Clicks the first element that matches a CSS selector.
    pub fn click(&self, selector: &str) -> Result<()> {
        self.act(
            json!({"using": "css selector", "value": selector}),
            "click",
            json!({}),
        )
    }

    /// Types into the first element that matches a CSS selector.
    pub fn type_into(&self, selector: &str, text: &str) -> Result<()> {
        self.act(
            json!({"using": "css selector", "value": selector}),
            "value",
            json!({"text": text}),
        )
    }

    /// Finds an element and acts on it. Retries on failure, since the page may change in between.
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

    /// Returns the page's warnings and errors. A later call may or may not repeat them.
    pub fn console_errors(&self) -> Result<Vec<String>> {
        match self.kind {
            WebDriver::Chromium { .. } => chromium::console_errors(self),
            WebDriver::Firefox { .. } => firefox::console_errors(self),
        }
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
