//! Serves `/healthz`, `/readyz` and `/metrics` on the admin address.

use std::net::SocketAddr;

use anyhow::Context;
use axum::{Router, extract::State, http::StatusCode, routing::get, serve::ListenerExt};
use tokio::{net::TcpListener, sync::watch};

use crate::metrics::Metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// This holds what a server is still waiting for, if anything.
#[derive(Clone, Default)]
pub struct Readiness(watch::Sender<Option<String>>);

impl Readiness {
    pub fn waiting_for(&self, what: impl Into<String>) {
        self.0.send_replace(Some(what.into()));
    }

    pub fn ready(&self) {
        self.0.send_replace(None);
    }
}

/// Serves the admin address in the background, with the server's own `routes`. The server starts
/// out not ready. Also returns the address, which has a port even if `address` has none.
pub async fn serve(
    address: SocketAddr,
    routes: Router,
) -> anyhow::Result<(Readiness, Metrics, SocketAddr)> {
    let listener = (TcpListener::bind(address).await)
        .with_context(|| format!("cannot listen on {address}; choose another --admin-listen"))?;
    let address = listener.local_addr()?;
    tracing::info!(%address, "serving health and metrics");
    let metrics = Metrics::default();
    let readiness = Readiness(watch::Sender::new(Some("start-up".to_owned())));
    let router = routes
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readyz).with_state(readiness.clone()))
        .route("/metrics", get(scrape).with_state(metrics.clone()));
    let listener = listener.tap_io(|tcp| drop(tcp.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok((readiness, metrics, address))
}

async fn readyz(State(readiness): State<Readiness>) -> (StatusCode, String) {
    match &*readiness.0.borrow() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(what) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("waiting for {what}\n"),
        ),
    }
}

async fn scrape(
    State(metrics): State<Metrics>,
) -> Result<([(&'static str, &'static str); 1], String), StatusCode> {
    let text = metrics
        .scrape()
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([("content-type", OPEN_METRICS)], text))
}
