//! Makes the hooks that run those of the install or the upgrade that a chart was rendered as.

use pennant_common::client::{self, Call, Meta};

use super::{pass::Pass, place::Placed};

/// Returns false for an upgrade of a release that is not here, as on a cluster that was built anew.
/// The hub then renders it as an install.
pub async fn follow(pass: &Pass<'_>, objects: &[Placed<'_>]) -> Result<bool, client::Error> {
    let Some(helm) = &pass.order.options.release else {
        return Ok(true);
    };
    let recorded = pass.state().memory.release.clone();
    let mut installed =
        recorded.installed && (recorded.name.is_empty() || recorded.name == helm.id());
    if helm.is_upgrade() && !installed {
        // Helm, or an Addon of another name, may have installed it.
        installed = any_exists(pass, objects).await?;
        if !installed {
            return Ok(false);
        }
    }
    let release = &mut pass.state().memory.release;
    (release.name, release.installed) = (helm.id(), installed);
    Ok(true)
}

/// What holds data outlives a release, so it proves nothing.
async fn any_exists(pass: &Pass<'_>, objects: &[Placed<'_>]) -> Result<bool, client::Error> {
    for placed in objects
        .iter()
        .filter(|it| !it.key.holds_data() && !it.is_read_only())
    {
        let read = Call::get(placed.served.path(&placed.key)).metadata();
        if pass.agent.client.find::<Meta>(read).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
