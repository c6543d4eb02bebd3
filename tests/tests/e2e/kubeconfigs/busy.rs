//! An API server that answers 429.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    http::{Method, StatusCode},
    response::IntoResponse,
};
use parking_lot::Mutex;
use pennant_lab::block_on;
use pennant_runtime::client::{Client, Error, Request};

use super::*;
use crate::api_proxy::ApiProxy;

type Arrivals = Arc<Mutex<Vec<Instant>>>;

/// Refuses the first `times` requests with this method, and records when each such request came.
fn busy(
    workstation: &Workstation,
    method: Method,
    status: u16,
    retry_after: &'static str,
    times: usize,
) -> (ApiProxy, Arrivals) {
    let arrivals = Arrivals::default();
    let seen = arrivals.clone();
    let api_proxy = ApiProxy::start(&workstation.fleet.hub_api, move |head, _| {
        let mut seen = seen.lock();
        seen.extend((head.method == method).then(Instant::now));
        let status = StatusCode::from_u16(status).unwrap();
        let refusal = (status, [("retry-after", retry_after)], "Too many requests");
        (head.method == method && seen.len() <= times).then(|| refusal.into_response())
    });
    workstation.set_cluster(api_proxy.cluster());
    (api_proxy, arrivals)
}

#[test]
fn a_command_waits_as_long_as_it_is_asked_to_and_not_for_ever() {
    let workstation = Workstation::new("busy");
    let _api_proxy = busy(&workstation, Method::GET, 429, "1", 1);
    workstation.kubectl_works();
    let (_api_proxy, arrivals) = busy(&workstation, Method::GET, 429, "3", 1);
    workstation.pennant_works().expect(0, &["is busy; waiting"]);
    let arrivals = arrivals.lock().clone();
    assert!(arrivals[arrivals.len() - 1] - arrivals[0] >= Duration::from_secs(3));

    for (retry_after, tries) in [("0", 11), ("3600", 1)] {
        let (_api_proxy, arrivals) = busy(&workstation, Method::GET, 429, retry_after, usize::MAX);
        Ran::of(&mut workstation.pennant(&["why", "any", "--cluster", "edge-1"]))
            .expect(1, &["too busy", "Too many requests"]);
        assert!(arrivals.lock().len().is_multiple_of(tries) && arrivals.lock().len() <= 3 * tries);
    }
}

#[test]
fn a_command_sends_a_write_again_only_if_nothing_was_done() {
    let workstation = Workstation::new("busy-write");
    let posts = |status, refusals, code| {
        let (_api_proxy, arrivals) = busy(&workstation, Method::POST, status, "0", refusals);
        Ran::of(&mut workstation.pennant(&["token", "create", "busy"])).expect(code, &[]);
        arrivals.lock().len()
    };
    // The first run has more to create than those that follow.
    posts(429, 0, 0);
    assert_eq!(posts(429, 2, 0), posts(429, 0, 0) + 2);
    assert_eq!(posts(504, 1, 1), 1);
}

#[test]
fn a_server_never_sends_a_write_again_and_none_past_its_fence() {
    let workstation = Workstation::new("busy-server");
    let (_api_proxy, arrivals) = busy(&workstation, Method::POST, 429, "0", 1);
    let write = || Request::create("/api/v1/namespaces", &json!({}));
    block_on(async {
        let client = Client::connect("pennant-agent", Some(&workstation.kubeconfig), None).await?;
        assert!(client.run(write()).await.unwrap_err().is_transient());
        let fence = || Err(Error::Transport("no Lease".to_owned()));
        assert!(client.send_fenced::<Value>(write(), fence).await.is_err());
        Ok(())
    })
    .unwrap();
    assert_eq!(arrivals.lock().len(), 1);
}
