//! Trades a refresh token for new tokens. Errors quote no response, since it may hold a token.

use anyhow::{Context, anyhow, bail, ensure};
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::config::Cluster;
use pennant_api::text;
use serde_json::Value;

use super::{REFRESH_TOKEN, Settings};
use crate::{
    connect::{credential, endpoint::Endpoint, proxy},
    paths::escape,
};

const LARGEST_ANSWER: usize = 1 << 20;

/// Either token may be empty.
pub struct Tokens {
    pub id_token: String,
    pub refresh_token: String,
}

pub async fn refresh(settings: &Settings) -> anyhow::Result<Tokens> {
    let need = |key: &str| {
        settings
            .get(key)
            .with_context(|| format!("the user has no {key}"))
    };
    let (token, client) = (need(REFRESH_TOKEN)?, escape(need("client-id")?).to_string());
    let secret = settings
        .get("client-secret")
        .map(|it| escape(it).to_string());
    let issuer = need("idp-issuer-url")?.trim_end_matches('/');

    let url = format!("{issuer}/.well-known/openid-configuration");
    let (status, discovery) = send(settings, Request::get(url).body(String::new())?).await?;
    let url = (discovery["token_endpoint"].as_str())
        .with_context(|| format!("the issuer names no token endpoint ({status})"))?;

    let post =
        || Request::post(url).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    let mut form = format!("grant_type=refresh_token&refresh_token={}", escape(token));
    let login = credential::basic(&client, secret.as_deref().unwrap_or_default())?;
    let request = post()
        .header(header::AUTHORIZATION, login)
        .body(form.clone())?;
    let (mut status, mut answer) = send(settings, request).await?;
    // Some issuers want the client named in the form. kubectl tries the two in this order.
    if status.is_client_error() {
        form += &format!("&client_id={client}");
        form.extend(secret.map(|secret| format!("&client_secret={secret}")));
        (status, answer) = send(settings, post().body(form)?).await?;
    }
    match answer["error"].as_str() {
        Some("invalid_grant") => bail!("the issuer refuses the refresh-token; sign in again"),
        Some("invalid_client") => bail!("the issuer refuses the client-id or the client-secret"),
        _ => ensure!(status.is_success(), "the issuer answered {status}"),
    }
    let field = |name: &str| answer[name].as_str().unwrap_or_default().to_owned();
    Ok(Tokens {
        id_token: field("id_token"),
        refresh_token: field("refresh_token"),
    })
}

async fn send(
    settings: &Settings,
    request: Request<String>,
) -> anyhow::Result<(StatusCode, Value)> {
    let url = request.uri();
    ensure!(
        url.scheme_str() == Some("https") || proxy::is_loopback(url),
        "the issuer must use https"
    );
    let endpoint = Endpoint::of(&Cluster {
        server: Some(url.to_string()),
        certificate_authority: settings.get("idp-certificate-authority").cloned(),
        certificate_authority_data: settings.get("idp-certificate-authority-data").cloned(),
        ..Cluster::default()
    });
    let endpoint = endpoint.context("the issuer's settings are wrong")?;
    let unreachable = |error: &(dyn std::error::Error + 'static)| {
        anyhow!("cannot reach {}: {}", endpoint.url, text::root_cause(error))
    };
    let sending = (endpoint.http(None)?).request(request.map(|body| body.into_bytes().into()));
    let (head, body) = (sending.await.map_err(|error| unreachable(&error))?).into_parts();
    let body = Limited::new(body, LARGEST_ANSWER).collect().await;
    let body = body.map_err(|error| unreachable(&*error))?.to_bytes();
    Ok((
        head.status,
        serde_json::from_slice(&body).unwrap_or_default(),
    ))
}
