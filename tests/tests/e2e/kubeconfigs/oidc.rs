//! The `oidc` auth-provider. A service account's token stands in for an ID token: it is a JWT with
//! an expiry, and the API server takes it.

use std::{os::unix::fs::symlink, sync::Arc};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use pennant_lab::in_parallel;

use super::*;
use crate::api_proxy::ApiProxy;

/// An expired ID token, whose claims are `{"exp":1}`.
const EXPIRED: &str = "hush.eyJleHAiOjF9.hush";

/// An OIDC issuer that accepts each refresh token once, and requires `client_id` in the form.
struct Issuer {
    api_proxy: ApiProxy,
    refreshes: Arc<Mutex<usize>>,
}

impl Issuer {
    fn start(workstation: &Workstation, account: &str) -> Self {
        let api = &workstation.fleet.hub_api;
        for line in [
            format!("create serviceaccount {account}"),
            format!(
                "create clusterrolebinding {account} --clusterrole cluster-admin --serviceaccount default:{account}"
            ),
        ] {
            api.kubectl(&line.split(' ').collect::<Vec<_>>()).unwrap();
        }
        let id_token = api.kubectl(&["create", "token", account]).unwrap();
        let refreshes = Arc::new(Mutex::new(0));
        let count = refreshes.clone();
        let api_proxy = ApiProxy::start(api, move |head, body| {
            if head.uri.path() == "/.well-known/openid-configuration" {
                let url = format!("https://{}/token", head.headers["host"].to_str().unwrap());
                return reply(StatusCode::OK, json!({"token_endpoint": url}));
            }
            let form = String::from_utf8_lossy(body);
            let (has, mut count) = (
                |pair: &str| form.split('&').any(|it| it == pair),
                count.lock(),
            );
            if !has("client_id=cli") {
                return reply(StatusCode::UNAUTHORIZED, json!({"error": "invalid_client"}));
            }
            if !has("grant_type=refresh_token") || !has(&format!("refresh_token=hush%2B{count}")) {
                let refusal = json!({"error": "invalid_grant", "error_description": form});
                return reply(StatusCode::BAD_REQUEST, refusal);
            }
            *count += 1;
            reply(
                StatusCode::OK,
                json!({
                    "access_token": "hush", "id_token": id_token.trim(), "refresh_token": format!("hush+{count}"),
                }),
            )
        });
        let issuer = Self {
            api_proxy,
            refreshes,
        };
        workstation.set_user(issuer.user());
        issuer
    }

    fn user(&self) -> Value {
        json!({"auth-provider": {"name": "oidc", "config": {
            "idp-issuer-url": self.api_proxy.url, "idp-certificate-authority-data": self.api_proxy.ca_data,
            "client-id": "cli", "id-token": EXPIRED, "refresh-token": "hush+0",
        }}})
    }

    fn refreshes(&self) -> usize {
        *self.refreshes.lock()
    }
}

fn reply(status: StatusCode, body: Value) -> Option<Response> {
    Some(
        (
            status,
            [("content-type", "application/json")],
            body.to_string(),
        )
            .into_response(),
    )
}

fn expire(workstation: &Workstation) {
    let mut command = workstation.fleet.hub_api.kubectl_command();
    command.env("KUBECONFIG", &workstation.kubeconfig);
    let argument = format!("--auth-provider-arg=id-token={EXPIRED}");
    Ran::of(command.args(["config", "set-credentials", "me", &argument])).expect(0, &[]);
}

#[test]
fn kubectl_and_pennant_take_turns_with_a_refresh_token_that_rotates() {
    let workstation = Workstation::new("oidc");
    let issuer = Issuer::start(&workstation, "oidc-turns");
    let real = workstation.dir.join("real");
    fs::rename(&workstation.kubeconfig, &real).unwrap();
    symlink(&real, &workstation.kubeconfig).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();

    workstation.pennant_works();
    workstation.both_work();
    assert_eq!(issuer.refreshes(), 1);
    assert!(workstation.kubeconfig.is_symlink());
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);

    expire(&workstation);
    workstation.both_work();
    assert_eq!(issuer.refreshes(), 2);

    expire(&workstation);
    in_parallel(0..4, |_| Ok(workstation.pennant_works())).unwrap();
    workstation.kubectl_works();
    assert_eq!(issuer.refreshes(), 3);
}

#[test]
fn a_refresh_that_fails_or_cannot_be_saved_says_so_and_shows_no_token() {
    let workstation = Workstation::new("oidc-fails");
    let issuer = Issuer::start(&workstation, "oidc-fails");
    let other_ca = &workstation.cluster["certificate-authority-data"];
    for (change, words) in [
        (json!({"refresh-token": "hush-spent"}), "sign in again"),
        (json!({"refresh-token": null}), "has no refresh-token"),
        (
            json!({"client-id": "other", "client-secret": "hush"}),
            "refuses the client-id",
        ),
        (
            json!({"idp-certificate-authority-data": other_ca}),
            "UnknownIssuer",
        ),
    ] {
        workstation.set_user(with(
            issuer.user(),
            json!({"auth-provider": {"config": change}}),
        ));
        workstation.both_fail(&["OIDC", words]);
    }

    workstation.set_user(issuer.user());
    let (lock, before) = (
        workstation.dir.join("config.lock"),
        fs::read(&workstation.kubeconfig).unwrap(),
    );
    fs::write(&lock, "").unwrap();
    let said = workstation
        .pennant_works()
        .expect(0, &["warning: cannot save the refreshed OIDC tokens"]);
    assert!(!said.all.contains("hush"));
    assert!(lock.exists() && fs::read(&workstation.kubeconfig).unwrap() == before);
}
