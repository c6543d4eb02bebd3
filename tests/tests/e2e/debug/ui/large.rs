//! The dashboard with 2,000 clusters, whose statuses are invented.

use std::thread;

use pennant_lab::{Browser, Fleet, wait};
use serde_json::{Value, json};

use super::serve;
use crate::support::{make_namespace, manifest};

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
    cluster["metadata"]["labels"] = json!({"zone": format!("z{}", n % 20)});
    for long in 0..5 {
        cluster["metadata"]["labels"][format!("topology.example.com/long-label-{long}")] =
            json!("a".repeat(40));
    }
    put(
        "managedclusters",
        cluster,
        json!([condition("Connected", true, "")]),
        json!({"agentVersion": "0.2.0"}),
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

/// Long labels must leave room for the cells, and the column names must stay in sight.
fn check_narrow_window(browser: &Browser) {
    browser.resize(800, 700).unwrap();
    let measure = "(() => {
        const matrix = document.querySelector('.matrix');
        matrix.scrollTop = 2000;
        scrollTo(0, 10000);
        const box = (selector) => matrix.querySelector(selector).getBoundingClientRect();
        return [document.documentElement.scrollWidth <= innerWidth, box('tbody th').width < innerWidth / 2,
            box('tbody td .badge').right < innerWidth, matrix.scrollTop > 0 && box('thead th').top >= 0];
    })()";
    assert_eq!(
        browser.evaluate(measure).unwrap(),
        json!([true, true, true, true])
    );
    browser.screenshot("narrow").unwrap();
    browser.resize(1280, 900).unwrap();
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
    let spec = json!({"spec": {"holderIdentity": "invented", "leaseDurationSeconds": 3600}});
    let lease = manifest("coordination.k8s.io/v1", "Lease", "pennant-hub", spec);
    let path = "/apis/coordination.k8s.io/v1/namespaces/pennant-system/leases/pennant-hub";
    fleet.hub_api.apply_as("test", path, &lease).unwrap();
    let ui = serve(&fleet);
    let browser = Browser::start(fleet.lab()).unwrap();
    let sees = |selector, parts: &[&str]| browser.wait_text(selector, parts).unwrap();
    let rows = || browser.texts(".matrix tbody tr").unwrap();
    browser.open(&ui.url("")).unwrap();
    sees("h1", &["2,000 clusters"]);
    assert_eq!(rows().len(), 100);
    sees(".matrix tbody tr:first-child", &["edge-8 ", "✕ Stalled"]);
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

    check_narrow_window(&browser);
    let search = |text: &str| browser.open(&ui.url(&format!("?q={text}"))).unwrap();
    search("edge-1");
    sees("h1", &["1,111 clusters"]);
    sees(".matrix tbody tr:first-child", &["edge-1 "]);
    search("zone=z1");
    sees("h1", &["100 clusters"]);
    search("zone in (z0, z4) stalled");
    sees("h1", &["100 clusters"]);
    sees(".chips", &["100 Stalled"]);
    search("");
    sees("h1", &["2,000 clusters"]);

    // The key is Enter.
    browser
        .type_into("[data-key='state Stalled']", "\u{e007}")
        .unwrap();
    sees("h1", &["250 clusters"]);
    let focused = browser
        .evaluate("document.activeElement.dataset.key")
        .unwrap();
    assert_eq!(focused, "state Stalled");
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
