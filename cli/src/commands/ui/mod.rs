//! `pennant ui`: the dashboard's server.
//!
//! The page asks for its view once a second, and gets only what it shows. It holds no connection
//! open, since a browser allows only six to one server, for all its tabs together.

mod access;
mod assets;
mod on_demand;
mod state;
mod views;

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result};
use axum::{middleware, response::Redirect, routing::get};
use clap::Args;
use tokio::net::TcpListener;

use self::{access::Token, state::Dashboard};
use crate::{client::ClusterClient, output};

#[derive(Args)]
pub struct UiArgs {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, env = "PENNANT_PORT", default_value = "8484")]
    pub port: u16,
}

pub async fn run(hub: ClusterClient, args: &UiArgs) -> Result<()> {
    let (token, port) = (Token::from_environment_or_new()?, args.port);
    let socket = (TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await)
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let dashboard = Arc::new(Dashboard::start(hub).await?);
    let root = format!("/{token}/");
    let router = (assets::router(&root))
        .route(&format!("/{token}"), get(Redirect::temporary(&root)))
        .route(
            &format!("{root}view"),
            get(views::respond).with_state(dashboard),
        )
        .fallback(axum::http::StatusCode::NOT_FOUND)
        .layer(middleware::from_fn_with_state(token, access::guard));
    let address = socket.local_addr()?;
    output::print(&format!(
        "The dashboard is at http://{address}{root}\nWhoever has that address can read it. Ctrl-C ends it."
    ))?;
    tokio::select! {
        outcome = axum::serve(socket, router) => Ok(outcome?),
        () = output::interrupted() => Ok(()),
    }
}
