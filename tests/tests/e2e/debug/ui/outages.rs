//! What the screens say when the hub, or the way to it, is lost.

use pennant_lab::{Browser, Relay};

use super::{serve, serve_as};
use crate::support::{Work, assert_has, own_fleet, run, wait_cluster};

#[test]
fn without_a_hub_nothing_is_green_and_every_screen_says_as_of_when() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "logging");
    work.deliver(&[work.map("a", "1")]);
    let (ui, browser) = (serve(&fleet), Browser::start(fleet.lab()).unwrap());
    let sees = |selector, parts: &[&str]| browser.wait_text(selector, parts).unwrap();
    browser.open(&ui.url("")).unwrap();
    sees(".matrix tbody tr", &["✓ Ready"]);

    fleet.hub.kill().unwrap();
    work.member.agent.kill().unwrap();
    let notice = "No hub is running, so every status is as of 20";
    sees("#problem", &[notice]);
    sees("#link", &["No hub"]);
    sees(".matrix tbody tr", &["? Unknown"]);
    browser.screenshot("no-hub").unwrap();
    browser.follow("Agents").unwrap();
    sees("h1", &["none known to be connected"]);
    let status = fleet.pennant(&["status"]).unwrap();
    assert_has(&status, &[notice, "edge-1    unknown", "logging   Unknown"]);
    for command in ["status", "why"] {
        assert_has(work.pennant(command, &[]).unwrap(), &[notice]);
    }
    let data = run(&fleet, &["status", "-o", "json"]).json();
    let states = [
        &data["hub"]["state"],
        &data["works"][0]["state"],
        &data["works"][0]["reportedState"],
    ];
    assert_eq!(states, ["Stopped", "Unknown", "Ready"]);

    fleet.hub.start().unwrap();
    sees("#link", &["Live"]);
    let elsewhere = fleet
        .pennant(&["status", "--hub-namespace=default"])
        .unwrap();
    assert!(!elsewhere.contains("No hub"), "{elsewhere}");
    wait_cluster(&fleet, "edge-1", "Connected", "False");
    sees(
        "tbody tr",
        &["edge-1", "Offline", "pennant doctor --context edge-1"],
    );
}

#[test]
fn a_connection_that_goes_silent_is_noticed_and_one_that_comes_back_catches_up() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "logging");
    work.deliver(&[work.map("a", "1")]);
    let (to_api, kubeconfig) = work.relayed(fleet.hub_api.kubeconfig());
    let ui = serve_as(&fleet, kubeconfig.as_ref());
    let to_ui = Relay::start(fleet.lab(), ui.addr).unwrap();
    let browser = Browser::start(fleet.lab()).unwrap();
    let sees = |selector, parts: &[&str]| browser.wait_text(selector, parts).unwrap();
    browser
        .open(&format!("http://{}{}", to_ui.addr(), ui.root))
        .unwrap();
    sees(".matrix tbody tr", &["✓ Ready"]);

    to_api.silence(true);
    sees("#problem", &["Every status is as of 20"]);
    sees(".matrix tbody tr", &["? Unknown"]);
    work.pause();
    to_api.silence(false);
    sees(".matrix tbody tr", &["‖ Paused"]);
    sees("#link", &["Live"]);

    // Only the open watches hang, as when a NAT has forgotten them.
    to_api.hold_back(true);
    work.resume();
    sees(".matrix tbody tr", &["✓ Ready"]);

    to_ui.silence(true);
    sees("#problem", &["pennant ui does not answer", "as of 20"]);
    to_ui.silence(false);
    sees("#link", &["Live"]);
}
