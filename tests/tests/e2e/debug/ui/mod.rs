//! The dashboard, in a headless browser.

mod large;
mod outages;

use std::path::Path;

use pennant_lab::{Browser, Dashboard, Fleet, binary, http, http_get, wait};
use serde_json::json;

use super::{
    command::{invent_session, let_lapse, viewer_without_sessions},
    fleet_with, run,
};
use crate::support::{Work, manifest};

const MARKUP: &str = r#"<img src=x onerror="document.title='ran'"><b>bold</b>"#;

fn serve(fleet: &Fleet) -> Dashboard {
    serve_as(fleet, fleet.hub_api.kubeconfig())
}

fn serve_as(fleet: &Fleet, kubeconfig: &Path) -> Dashboard {
    Dashboard::start(fleet.lab(), &binary("pennant").unwrap(), kubeconfig).unwrap()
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
    let ui = serve(&fleet);
    let browser = Browser::start(fleet.lab()).unwrap();
    let sees = |selector, parts: &[&str]| browser.wait_text(selector, parts).unwrap();
    let stays_text = || {
        assert_eq!(
            browser
                .evaluate("[document.title.endsWith(' · Pennant'), document.querySelectorAll('main img, main b').length]")
                .unwrap(),
            json!([true, 0])
        )
    };

    browser.open(&ui.url("")).unwrap();
    sees(".matrix tbody tr", &["edge-1", "✓ Ready"]);
    sees(".matrix tbody tr:last-child", &["edge-2", "NotJoined"]);
    browser.evaluate("window.loadedOnce = true").unwrap();
    work.run("pause", &["--for", "3h", "--reason", MARKUP])
        .expect(0, &[]);
    work.edit("a", json!({"k": MARKUP}));
    sees(".matrix tbody tr", &["edge-1", "‖ Paused"]);
    let broken = work.sibling("broken");
    broken.apply(&[manifest("example.com/v1", "Unknown", "u", json!({}))]);
    sees(
        ".causes li",
        &[
            "logging-broken: ",
            "does not serve this kind",
            "pennant why logging-broken --cluster edge-1",
        ],
    );
    browser.screenshot("fleet").unwrap();

    browser.click(".matrix a[href$='/logging']").unwrap();
    sees(".diff", &["data.k", "by kubectl-patch", MARKUP]);
    sees("tbody tr", &["Paused", "True", MARKUP]);
    sees("tbody tr", &["ConfigMap", "≠ Drifted"]);
    stays_text();
    browser.screenshot("work").unwrap();
    work.edit("a", json!({"k": "a second edit"}));
    sees(".diff", &["a second edit"]);
    assert_eq!(
        browser.evaluate("document.title").unwrap(),
        "logging on edge-1 · Pennant"
    );

    browser.follow("Timeline").unwrap();
    sees("tbody tr", &["logging on edge-1", "Paused", MARKUP]);
    stays_text();

    browser.follow("Pauses").unwrap();
    sees("tbody tr", &["edge-1", "logging", "admin", "in 2h", MARKUP]);
    stays_text();
    browser.screenshot("pauses").unwrap();
    sees("#tabs a[href='#/pauses']", &["Pauses", "1"]);
    browser.click(".command").unwrap();
    let selected = browser.evaluate("getSelection().toString()").unwrap();
    let kubeconfig = fleet.hub_api.kubeconfig().display();
    assert_eq!(
        selected,
        format!("pennant resume logging --cluster edge-1 --kubeconfig {kubeconfig}")
    );
    work.run("resume", &["--keep"]).expect(0, &[]);
    sees("tbody tr", &["Patch", "kubectl edit manifestwork logging"]);
    wait::holds("the count to go", || {
        Ok(browser.texts("#tabs a[href='#/pauses']")? == ["Pauses"])
    })
    .unwrap();
    (fleet
        .hub_api
        .merge_patch(&work.path(), &json!({"spec": {"patches": null}})))
    .unwrap();
    sees("main", &["No pause, patch or session"]);

    browser.follow("Rollouts").unwrap();
    sees(".stages li[aria-current]", &["canary", "1 of 1"]);
    sees(".stages li", &["rest", "0 of 1", "1 NotJoined"]);
    browser.screenshot("rollouts").unwrap();

    browser.follow("Agents").unwrap();
    sees("tbody tr", &["edge-1", "Connected", pennant_api::VERSION]);
    sees(
        "tbody tr",
        &["edge-2", "NotJoined", "pennant cluster join edge-2"],
    );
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
    assert!(ui.process.stop().unwrap().success());
    sees("#problem", &["does not answer", "as of"]);

    work.annotate(json!({"pennant.dev/paused": "true"}));
    let ui = serve_as(&fleet, viewer_without_sessions(&work).as_ref());
    browser.open(&ui.url("pauses")).unwrap();
    sees("main", &["logging", "may not list debugsessions"]);
    sees("#problem", &["it takes `get` on the Lease"]);
    browser.follow("Timeline").unwrap();
    sees("main", &["takes `list` on Events"]);
}

#[test]
fn every_path_needs_the_token_and_eight_tabs_stay_live() {
    let work = super::work("tabs");
    work.deliver(&[work.map("a", "1")]);
    let (ui, other) = (serve(work.fleet), serve(work.fleet));
    assert_eq!(ui.addr.ip().to_string(), "127.0.0.1");
    for file in [
        "",
        "main.js",
        "icon.svg",
        "view?view=work&cluster=edge-1&addon=tabs",
    ] {
        let own = format!("{}{file}", ui.root);
        let code = |host, method, path: &str| {
            http(ui.addr, host, &format!("{method} {path}"), "")
                .unwrap()
                .0
        };
        assert_eq!(code("localhost", "GET", &own), 200);
        assert_eq!(code("example.com", "GET", &own), 403);
        assert_eq!(code("localhost", "POST", &own), 405);
        for root in ["/", "/x/", &other.root] {
            assert_eq!(code("localhost", "GET", &format!("{root}{file}")), 401);
        }
    }
    assert!(!http_get(ui.addr, "/").unwrap().1.contains(&ui.root[1..9]));

    let browser = Browser::start(work.fleet.lab()).unwrap();
    let open = |_| {
        let tab = browser.new_tab().unwrap();
        browser.open(&ui.url("work/edge-1/tabs")).unwrap();
        browser
            .wait_text("main .bar", &["tabs on edge-1", "Ready"])
            .unwrap();
        tab
    };
    let tabs = [(); 8].map(open);
    work.pause();
    for tab in &tabs {
        browser.switch_to(tab).unwrap();
        browser
            .wait_text("main .bar", &["tabs on edge-1", "Paused"])
            .unwrap();
    }
    work.resume();
}
