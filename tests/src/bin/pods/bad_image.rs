//! The kubelet's failure to pull an image has to reach every screen.

use anyhow::{Result, ensure};
use pennant_lab::{Browser, Dashboard};

use crate::{
    step,
    tunnel::person::Person,
    workload::{self, NAME},
    world::{EDGE, TIMEOUT, World},
};

/// Nothing listens on this port, so the pull fails without leaving the node.
pub const IMAGE: &str = "127.0.0.1:1/missing:1";

pub fn reaches_the_dashboard(world: &World) -> Result<()> {
    step("Rolling out an image that cannot be pulled");
    let viewer = Person::new(world, "viewer")?;
    let pennant = world.release.program("pennant");
    let ui = Dashboard::start(&world.lab, pennant.as_ref(), viewer.kubeconfig())?;
    let browser = Browser::start(&world.lab)?;
    browser.open(&ui.url(""))?;
    browser.wait_text("#link", &["Live"])?;
    browser.wait_text(".matrix tbody tr", &[EDGE, "Ready", "1.0.0, rev"])?;

    let values = format!(r#"{{"spec": {{"values": {{"image": "{IMAGE}"}}}}}}"#);
    (world.hub.api).kubectl(&["patch", "addon", NAME, "--type=merge", "-p", &values])?;
    let cause = format!("ImagePullBackOff: the container {NAME} cannot pull {IMAGE}");
    let next = format!("pennant why {NAME} --cluster {EDGE}");
    browser.wait_text(".causes li", &[&cause, &next])?;
    browser.wait_text(".matrix tbody tr", &[EDGE, "Failing"])?;
    let status = world.pennant(&["status"])?;
    ensure!(
        status.contains(&cause) && status.contains(&next),
        "{status}"
    );
    browser.follow("Timeline")?;
    browser.wait_text("tbody tr", &["NewRevision", "changes values.image"])?;

    world.pennant(&["rollout", "undo", NAME])?;
    world.pennant(&["rollout", "status", NAME, TIMEOUT])?;
    workload::wait_logging(world, "hello")?;
    viewer.check_never_forbidden()
}
