//! Checks Pennant's own charts without a cluster.

use std::fs;

use pennant_lab::Lab;

use super::{charts_dir, command, objects, run};
use crate::support::assert_has;

#[test]
fn the_charts_have_this_builds_crds_and_version() {
    let lab = Lab::new().unwrap();
    for side in ["hub", "agent"] {
        let read = |file| fs::read_to_string(charts_dir().join(format!("pennant-{side}/{file}")));
        let current = run(command(&lab, &format!("pennant crds {side}"))).unwrap();
        assert!(
            read("files/crds.yaml").unwrap() == current,
            "the CRDs in the chart pennant-{side} are stale; run `make generate`"
        );
        let version = pennant_api::VERSION;
        assert_has(
            read("Chart.yaml").unwrap(),
            &[
                &format!("\nversion: {version}\n"),
                &format!("\nappVersion: {version}\n"),
            ],
        );
    }
}

#[test]
fn bad_values_are_refused_by_name_and_no_secret_is_shown() {
    let lab = Lab::new().unwrap();
    let render = |chart: &str, set: &str| {
        run(command(
            &lab,
            &format!("helm template x {chart} --set {set}"),
        ))
    };
    let (hub, agent) = ("pennant-hub", "pennant-agent --set hub.url=https://hub:1");
    let enrolled = format!("{agent},hub.existingSecret=token");
    for (chart, set, cause) in [
        (hub, "replica=3", "replica"),
        (hub, "replicas=two", "/replicas"),
        (hub, "service.type=Ingress", "/service/type"),
        (hub, "service.port=70000", "/service/port"),
        (hub, "service.nodePort=30443", "needs a service.type"),
        (hub, "image.pullPolicy=Sometimes", "/image/pullPolicy"),
        ("pennant-agent", "hub.existingSecret=token", "/hub/url"),
        (&enrolled, "hub.url=http://hub:1", "/hub/url"),
        (&enrolled, "allowLogs=yes", "/allowLogs"),
        (&enrolled, "hub.token=hush", "not both"),
        (
            &enrolled,
            "httpsProxy=socks5://me:hush@proxy:1",
            "httpsProxy must be",
        ),
        (agent, "hub.token=pnt1.hush", "not a join token"),
        (
            agent,
            "allowLogs=true",
            "set hub.token or hub.existingSecret",
        ),
    ] {
        let error = render(chart, set).unwrap_err().to_string();
        assert!(
            error.contains(cause) && !error.contains("hush"),
            "{set}: {error}"
        );
    }
    for chart in [hub, &enrolled] {
        let all = objects(&render(chart, "podMonitor.enabled=true").unwrap());
        assert!(all.iter().any(|it| it["kind"] == "PodMonitor"));
        run(command(&lab, &format!("helm lint --strict {chart}"))).unwrap();
    }
}
