//! Chooses between install and upgrade hooks, to match how the hub rendered the chart.

use pennant_api::{
    applied::{Prune, Release},
    options::HelmRelease,
};
use pennant_runtime::client::{Meta, Request};

use super::{mapping::MappedObject, run::ReconcileRun};
use crate::cluster::ApiResult;

/// Records whether the release is installed. Returns false for an upgrade of a release that is not
/// here, as on a rebuilt cluster. The hub then renders the chart as an install.
pub async fn sync_installed(
    run: &ReconcileRun<'_>,
    digest: &str,
    objects: &[MappedObject<'_>],
) -> ApiResult<bool> {
    let Some(helm) = &run.desired.options.release else {
        return Ok(true);
    };
    let mut installed = is_recorded_as_installed(helm, &run.state().release, digest);
    if helm.is_upgrade() && !installed {
        // Helm, or an Addon of another name, may have installed it.
        installed = any_exists(run, objects).await?;
        if !installed {
            return Ok(false);
        }
    }
    let release = &mut run.state().release;
    (release.name, release.installed) = (helm.id(), installed);
    Ok(true)
}

/// Whether another work has taken over this work's release, as after a rename. If so, removing this
/// work is not an uninstall.
pub fn is_taken_over(run: &ReconcileRun<'_>) -> bool {
    let id = run.state().release.name.clone();
    !id.is_empty() && run.registry(|works| works.has_release(&id, run.work))
}

/// Whether any of the objects exists, not counting those that can outlive an uninstall.
async fn any_exists(run: &ReconcileRun<'_>, objects: &[MappedObject<'_>]) -> ApiResult<bool> {
    let may_stay = |it: &MappedObject<'_>| {
        it.key.holds_data() || it.key.is_secret() || it.prune.is_some_and(|it| it != Prune::Always)
    };
    for mapped in objects.iter().filter(|it| !may_stay(it)) {
        let read = Request::get(mapped.served.path(&mapped.key)).metadata();
        if run.client().find::<Meta>(read).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_recorded_as_installed(helm: &HelmRelease, recorded: &Release, digest: &str) -> bool {
    // The name is empty if an older agent wrote the record, or if the work had no chart.
    let is_same = match recorded.name.is_empty() {
        true => helm.is_upgrade() || recorded.digest == digest,
        false => recorded.name == helm.id(),
    };
    recorded.installed && is_same
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_counts_as_installed_only_if_it_is_the_recorded_one() {
        let helm = |revision| HelmRelease {
            name: "app".into(),
            namespace: "ns".into(),
            revision,
        };
        let id = helm(1).id();
        for (name, installed, revision, digest, wanted) in [
            (&*id, true, 1, "v2", true),
            (&*id, false, 2, "v1", false),
            ("other", true, 2, "v1", false),
            ("", true, 2, "v2", true),
            ("", true, 1, "v1", true),
            ("", true, 1, "v2", false),
        ] {
            let recorded = Release {
                name: name.into(),
                digest: "v1".into(),
                installed,
                ..Release::default()
            };
            assert_eq!(
                is_recorded_as_installed(&helm(revision), &recorded, digest),
                wanted,
                "{name} {revision} {digest}"
            );
        }
    }
}
