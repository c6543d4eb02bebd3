//! `pennant ui`: the dashboard's server.
//!
//! The server holds the user's credentials and has no login. So it listens on loopback, and answers
//! only requests that name a loopback host and come from its own pages.

mod events;

use std::{convert::Infallible, net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::{Path, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
    routing::get,
};
use clap::Args;
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

use crate::{
    client::ClusterClient,
    ops::{
        diff::{self, show},
        fleet::{
            live::{self, LiveFleet},
            rows::WorkDetails,
            sessions::{self, OpenSessions},
        },
        target::Target,
    },
    output,
};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 9] = [
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("assets/index.html"),
    ),
    (
        "/icon.svg",
        "image/svg+xml",
        include_str!("assets/icon.svg"),
    ),
    (
        "/style.css",
        "text/css; charset=utf-8",
        include_str!("assets/style.css"),
    ),
    ("/app.js", SCRIPT, include_str!("assets/app.js")),
    ("/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/fleet.js", SCRIPT, include_str!("assets/fleet.js")),
    ("/lists.js", SCRIPT, include_str!("assets/lists.js")),
    ("/matrix.js", SCRIPT, include_str!("assets/matrix.js")),
    ("/work.js", SCRIPT, include_str!("assets/work.js")),
];
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

#[derive(Args)]
pub struct UiArgs {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, env = "PENNANT_PORT", default_value = "8484")]
    pub port: u16,
}

#[derive(Clone)]
struct Dashboard {
    hub: Arc<ClusterClient>,
    live: watch::Receiver<LiveFleet>,
    sessions: watch::Receiver<OpenSessions>,
}

pub async fn run(hub: ClusterClient, args: &UiArgs) -> Result<()> {
    let socket =
        (TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await).with_context(|| {
            format!(
                "cannot listen on port {}; choose another with --port",
                args.port
            )
        })?;
    let hub = Arc::new(hub);
    let dashboard = Dashboard {
        sessions: sessions::follow(hub.clone()),
        live: live::start(hub.clone()).await?,
        hub,
    };
    let api = Router::new()
        .route("/api/events", get(stream))
        .route("/api/work/{cluster}/{name}", get(work))
        .route("/api/diff/{cluster}/{name}", get(work_diff));
    let router = (ASSETS.into_iter())
        .fold(api, |router, (path, kind, body)| {
            router.route(path, get(([(header::CONTENT_TYPE, kind)], body)))
        })
        .layer(middleware::from_fn(guard))
        .with_state(dashboard);
    output::print(&format!(
        "The dashboard is at http://{}; Ctrl-C ends it.",
        socket.local_addr()?
    ))?;
    tokio::select! {
        outcome = axum::serve(socket, router) => Ok(outcome?),
        () = output::interrupted() => Ok(()),
    }
}

async fn guard(request: Request, next: Next) -> Response {
    let mut response = match is_allowed(request.headers(), request.uri().path()) {
        true => next.run(request).await,
        false => (
            StatusCode::FORBIDDEN,
            "Open the address that `pennant ui` printed.\n",
        )
            .into_response(),
    };
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Allows any port, since an SSH tunnel may change it. Other sites may only link to the page.
fn is_allowed(headers: &HeaderMap, path: &str) -> bool {
    let host = headers
        .get(header::HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    let is_port = |port: &str| port.parse::<u16>().is_ok();
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| is_port(port))
        .map_or(host, |(name, _)| name);
    let is_own = headers
        .get("sec-fetch-site")
        .is_none_or(|site| site == "same-origin" || site == "none");
    ["127.0.0.1", "localhost", "[::1]"]
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known))
        && (is_own || path == "/")
}

async fn stream(
    State(Dashboard {
        hub,
        live,
        sessions,
    }): State<Dashboard>,
) -> impl IntoResponse {
    let events = events::stream(live, sessions, hub.api.url().to_owned())
        .map(|data| Ok::<_, Infallible>(Event::default().data(data)));
    Sse::new(events).keep_alive(KeepAlive::default())
}

async fn work(
    State(dashboard): State<Dashboard>,
    Path((cluster, name)): Path<(String, String)>,
) -> Response {
    reply(
        dashboard
            .hub
            .work(&cluster, &name)
            .await
            .map(|work| json!(WorkDetails::of(work))),
    )
}

async fn work_diff(
    State(Dashboard { hub, .. }): State<Dashboard>,
    Path((cluster, name)): Path<(String, String)>,
) -> Response {
    // A separate task deletes the request object even if the browser disconnects.
    let asking = tokio::spawn(async move {
        let target = Target::Cluster(cluster);
        let diff = diff::fetch(&hub, &target, &target.work(&hub, &name).await?).await?;
        Ok(json!({"lines": show::all(&diff, Timestamp::now()), "errors": diff.errors}))
    });
    reply(asking.await.unwrap_or_else(|error| Err(error.into())))
}

/// Sends an error as JSON with status 200, so that the page can show it.
fn reply(outcome: Result<Value>) -> Response {
    let body = outcome.unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
    (
        [(header::CONTENT_TYPE, "application/json")],
        body.to_string(),
    )
        .into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_and_its_own_pages_are_answered() {
        let allowed = |host: &'static str, site: Option<&'static str>, path| {
            let mut headers =
                HeaderMap::from_iter([(header::HOST, HeaderValue::from_static(host))]);
            site.map(|site| headers.insert("sec-fetch-site", HeaderValue::from_static(site)));
            is_allowed(&headers, path)
        };
        for host in [
            "127.0.0.1:8484",
            "LOCALHOST:9",
            "localhost",
            "[::1]:8484",
            "[::1]",
        ] {
            assert!(allowed(host, Some("same-origin"), "/api/events"), "{host}");
        }
        for host in [
            "",
            "example.com",
            "localhost.example.com:8484",
            "localhost:1@example.com",
            "127.0.0.1.example.com",
        ] {
            assert!(!allowed(host, None, "/"), "{host}");
        }
        assert!(allowed("localhost", Some("cross-site"), "/"));
        assert!(!allowed("localhost", Some("same-site"), "/api/diff/a/b"));
    }
}
