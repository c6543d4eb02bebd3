//! The dashboard, in a headless browser.

use std::{net::SocketAddr, thread};

use pennant_lab::{Browser, Fleet, Process, http, http_get, wait};
use serde_json::{Value, json};

use super::{
    command::{invent_session, let_lapse, viewer_without_sessions},
    fleet_with, run,
};
use crate::support::{Work, make_namespace, manifest};

const MARKUP: &str = r#"<img src=x onerror="document.title='ran'"><b>bold</b>"#;

fn serve(fleet: &Fleet) -> (Process, SocketAddr) {
    serve_as(fleet, fleet.hub_api.kubeconfig().to_str().unwrap())
}

fn serve_as(fleet: &Fleet, kubeconfig: &str) -> (Process, SocketAddr) {
    let args = ["ui", "--port", "0", "--kubeconfig", kubeconfig];
    let ui = fleet.spawn("ui", "pennant", &args).unwrap();
    ui.wait_log("Ctrl-C").unwrap();
    let addr = ui.log().split(['/', ';']).nth(2).unwrap().parse().unwrap();
    (ui, addr)
}

#[test]
fn every_view_loads_and_follows_the_fleet_and_markup_stays_text() {
    let fleet = fleet_with(true);
    let work = Work::on(&fleet, "edge-1", "logging");
    let stages = json!([{"name": "canary", "clusterSelector": {"matchLabels": {"pennant.dev/name": "edge-1"}}, "soak": "1h"}]);
    run(&fleet, &["token", "create", "edge-2"]).expect(0, &[]);
    work.addon(
        &[work.map("a", "1")],
        json!({"rollout": {"stages": stages}}),
    );
    let (ui, addr) = serve(&fleet);
    let browser = Browser::start(fleet.lab()).unwrap();
    let sees = |selector, parts: &[&str]| browser.wait_text(selector, parts).unwrap();
    let stays_text = || {
        assert_eq!(
            browser
                .evaluate("[document.title, document.querySelectorAll('main img, main b').length]")
                .unwrap(),
            json!(["Pennant", 0])
        )
    };

    browser.open(&format!("http://{addr}")).unwrap();
    sees(".matrix tbody tr", &["edge-1", "✓ Ready"]);
    sees(
        ".causes li",
        &["1 cluster", "The agent is offline", "edge-2"],
    );
    browser.evaluate("window.loadedOnce = true").unwrap();
    work.run("pause", &["--for", "3h", "--reason", MARKUP])
        .expect(0, &[]);
    work.edit("a", json!({"k": MARKUP}));
    sees(".matrix tbody tr", &["edge-1", "‖ Paused"]);
    let broken = work.sibling("broken");
    broken.apply(&[manifest("example.com/v1", "Unknown", "u", json!({}))]);
    sees(
        ".causes li",
        &["logging-broken: ", "does not serve this kind", "edge-1"],
    );
    browser.screenshot("fleet").unwrap();

    browser.click(".matrix a[href$='/logging']").unwrap();
    sees(".diff", &["data.k", "by kubectl-patch", MARKUP]);
    sees("tbody tr", &["Paused", "True", MARKUP]);
    sees("tbody tr", &["ConfigMap", "≠ Drifted"]);
    stays_text();
    browser.screenshot("work").unwrap();

    browser.follow("Pauses").unwrap();
    sees("tbody tr", &["edge-1", "logging", "admin", "in 2h", MARKUP]);
    stays_text();
    browser.screenshot("pauses").unwrap();
    work.run("resume", &[]).expect(0, &[]);
    sees("main", &["No pause, patch or session"]);

    browser.follow("Rollouts").unwrap();
    sees(".stages li[aria-current]", &["canary", "1 of 1"]);
    sees(".stages li", &["rest", "0 of 1", "1 Offline"]);
    browser.screenshot("rollouts").unwrap();

    browser.follow("Agents").unwrap();
    sees(
        "tbody tr",
        &["edge-1", "Connected", "now", pennant_api::VERSION],
    );
    sees("tbody tr", &["edge-2", "Offline", "never"]);
    work.member.agent.stop().unwrap();
    sees("tbody tr", &["edge-1", "Offline", "s ago"]);
    let background = || {
        browser
            .evaluate("getComputedStyle(document.body).backgroundColor")
            .unwrap()
    };
    let light = background();
    browser.click("#theme").unwrap();
    assert_ne!(background(), light);
    browser.screenshot("agents").unwrap();

    fleet.hub.stop().unwrap();
    browser.follow("Pauses").unwrap();
    let session = invent_session(&fleet, "logging", MARKUP);
    let row = ["Session", "read access", "admin", "s ago", "in 89m", MARKUP];
    sees("tbody tr", &row);
    stays_text();
    browser.follow("logging").unwrap();
    sees("h1", &["logging on edge-1"]);
    sees("tbody tr", &row);
    stays_text();
    browser.follow("Fleet").unwrap();
    browser.click("#tabs a[href='#/pauses']").unwrap();
    let_lapse(&fleet, &session);
    sees("main", &["No pause, patch or session"]);

    let outside = "performance.getEntriesByType('resource').filter((r) => !r.name.startsWith(location.origin)).length";
    assert_eq!(
        browser
            .evaluate(&format!("[window.loadedOnce, {outside}]"))
            .unwrap(),
        json!([true, 0])
    );
    assert_eq!(browser.console_errors().unwrap(), [""; 0]);
    for path in ["/", "/api/events", "/api/work/edge-1/logging"] {
        assert_eq!(
            http(addr, "example.com", &format!("GET {path}"), "")
                .unwrap()
                .0,
            403
        );
        assert_eq!(
            http(addr, "localhost", &format!("POST {path}"), "")
                .unwrap()
                .0,
            405
        );
    }
    assert_eq!(
        (
            addr.ip().to_string(),
            http_get(addr, "/api/work/edge-1/logging").unwrap().0
        ),
        ("127.0.0.1".into(), 200)
    );
    assert!(ui.stop().unwrap().success());
    sees("#problem", &["out of date"]);

    work.annotate(json!({"pennant.dev/paused": "true"}));
    let (_ui, addr) = serve_as(&fleet, &viewer_without_sessions(&work));
    browser.open(&format!("http://{addr}/#/pauses")).unwrap();
    sees("main", &["logging", "may not list debugsessions"]);
    sees("#link", &["Live"]);
}

/// Writes a ManagedCluster and its work, with the statuses that a real agent would lead to.
fn invent(fleet: &Fleet, n: usize) {
    let (api, name) = (&fleet.hub_api, format!("edge-{n}"));
    let put = |collection: &str, object: Value, conditions: Value, mut status: Value| {
        (status["observedGeneration"], status["conditions"]) = (json!(1), conditions);
        let path = format!("/apis/pennant.dev/v1/{collection}");
        api.create(&path, &object).unwrap();
        api.merge_patch(
            &format!(
                "{path}/{}/status",
                object["metadata"]["name"].as_str().unwrap()
            ),
            &json!({"status": status}),
        )
        .unwrap();
    };
    let condition = |kind: &str, holds: bool, message: &str| json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": kind, "message": message});
    make_namespace(api, &name);
    let mut cluster = manifest("pennant.dev/v1", "ManagedCluster", &name, json!({}));
    cluster["metadata"]["labels"] = json!({"zone": format!("z{}", n % 10)});
    put(
        "managedclusters",
        cluster,
        json!([condition("Connected", true, "")]),
        json!({"agentVersion": "0.1.0"}),
    );
    let stalled = n.is_multiple_of(8);
    let why = if stalled {
        format!("Deployment dns/{name}: it is past its deadline")
    } else {
        String::new()
    };
    let conditions = json!([
        condition("Ready", !stalled, &why),
        condition("Stalled", stalled, &why),
        condition("Paused", false, "")
    ]);
    put(
        &format!("namespaces/{name}/manifestworks"),
        manifest("pennant.dev/v1", "ManifestWork", "dns", json!({})),
        conditions,
        json!({}),
    );
}

#[test]
fn two_thousand_clusters_can_be_searched_filtered_and_paged() {
    let fleet = Fleet::start(&[]).unwrap();
    // A running hub would mark the invented agents as offline.
    fleet.hub.stop().unwrap();
    thread::scope(|scope| {
        for first in 1..=4 {
            let fleet = &fleet;
            scope.spawn(move || (first..=2000).step_by(4).for_each(|n| invent(fleet, n)));
        }
    });
    let (_ui, addr) = serve(&fleet);
    let browser = Browser::start(fleet.lab()).unwrap();
    let sees = |selector, parts: &[&str]| browser.wait_text(selector, parts).unwrap();
    let rows = || browser.texts(".matrix tbody tr").unwrap();
    browser.open(&format!("http://{addr}")).unwrap();
    sees("h1", &["2,000 clusters"]);
    assert_eq!(
        (rows().len(), &*rows()[0]),
        (100, "edge-8 zone=z8 ✕ Stalled")
    );
    assert_eq!(browser.texts(".causes li").unwrap().len(), 1);
    sees(
        ".causes li",
        &[
            "250 clusters",
            "dns: Deployment dns/CLUSTER: it is past its deadline",
            "and 245 more",
        ],
    );
    browser.screenshot("large").unwrap();

    browser.follow("250 Stalled").unwrap();
    browser.follow("Next").unwrap();
    sees(".pager", &["101 to 200 of 250"]);
    browser.type_into("#search", "zone=z0").unwrap();
    sees("h1", &["50 clusters"]);
    fleet
        .hub_api
        .delete("/apis/pennant.dev/v1/namespaces/edge-40/manifestworks/dns")
        .unwrap();
    wait::holds("the row to go", || Ok(rows().len() == 49)).unwrap();
    assert_eq!(
        browser.evaluate("document.activeElement.id").unwrap(),
        "search"
    );
    assert_eq!(browser.console_errors().unwrap(), [""; 0]);
}
