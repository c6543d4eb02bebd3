//! Who may read the dashboard, which holds the user's credentials.
//!
//! Every path starts with a token. A cookie would not do, since a browser sends it to every port of
//! the host, and other users of the machine can listen on those.

use std::fmt;

use anyhow::{Result, ensure};
use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use pennant_api::digest::Digest;

/// It is no flag, since other users can read a command line.
const VARIABLE: &str = "PENNANT_UI_TOKEN";
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn from_environment_or_new() -> Result<Self> {
        let Some(given) = std::env::var(VARIABLE).ok().filter(|it| !it.is_empty()) else {
            return Ok(Self(format!("{:032x}", rand::random::<u128>())));
        };
        ensure!(
            (20..=128).contains(&given.len()) && given.bytes().all(|it| it.is_ascii_alphanumeric()),
            "{VARIABLE} must be 20 to 128 letters and digits; `openssl rand -hex 16` makes one"
        );
        Ok(Self(given))
    }

    /// Compares digests, so that the time it takes says nothing of the token.
    fn starts(&self, path: &str) -> bool {
        let given = path.split('/').nth(1).unwrap_or_default();
        Digest::of(given.as_bytes()) == Digest::of(self.0.as_bytes())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub async fn guard(State(token): State<Token>, request: Request, next: Next) -> Response {
    let refuse = |code| (code, "Open the address that `pennant ui` printed.\n").into_response();
    let mut response = if !token.starts(request.uri().path()) {
        refuse(StatusCode::UNAUTHORIZED)
    } else if !names_loopback(request.headers()) {
        refuse(StatusCode::FORBIDDEN)
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Allows any port, since an SSH tunnel may change it.
fn names_loopback(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|it| it.to_str().ok());
    let host = host.unwrap_or_default();
    let with_port = host
        .rsplit_once(':')
        .filter(|it| it.1.parse::<u16>().is_ok());
    let name = with_port.map_or(host, |(name, _)| name);
    (["127.0.0.1", "localhost", "[::1]"].iter()).any(|known| name.eq_ignore_ascii_case(known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_are_answered() {
        let is_allowed = |host| {
            names_loopback(&HeaderMap::from_iter([(
                header::HOST,
                HeaderValue::from_static(host),
            )]))
        };
        let good = [
            "127.0.0.1:8484",
            "LOCALHOST:9",
            "localhost",
            "[::1]:8484",
            "[::1]",
        ];
        let bad = [
            "",
            "example.com",
            "localhost.example.com:8484",
            "localhost:1@example.com",
        ];
        assert_eq!(
            (good.map(is_allowed), bad.map(is_allowed)),
            ([true; 5], [false; 4])
        );
    }

    #[test]
    fn the_token_is_the_whole_first_segment() {
        let starts = |path| Token("abc".into()).starts(path);
        assert_eq!(["/abc", "/abc/", "/abc/view"].map(starts), [true; 3]);
        assert_eq!(
            ["/", "/ab/", "/abcd/", "//abc", "/x/abc", "*"].map(starts),
            [false; 6]
        );
    }
}
