//! Uncached checks before any removal. They tell a deliberate deletion from one caused by deleting
//! a cluster, namespace or CRD. The latter only detaches: the deployed objects stay in place.

use kube::api::ObjectMeta;
use pennant_api::{Side, cluster::ManagedCluster};
use pennant_runtime::{
    client::{self, Client, Meta, Request},
    paths,
};

/// Deleting a namespace or a CRD marks its works as deleted too. The cache may show the works'
/// deletion first, so this reads from the API server.
pub async fn is_work_detaching(
    client: &Client,
    cluster: &str,
    work_path: &str,
) -> Result<bool, client::Error> {
    let managed: Option<ManagedCluster> = client
        .find(Request::get(paths::cluster_path(cluster)))
        .await?;
    if managed
        .is_none_or(|r| r.metadata.deletion_timestamp.is_some() || r.spec.enrolled_keys.is_empty())
    {
        return Ok(true);
    }
    let Some(work) = read_metadata(client, work_path).await? else {
        return Ok(true);
    };
    if !crds_are_intact(client, "manifestworks", &work).await? {
        return Ok(true);
    }
    let namespace = read_metadata(client, &paths::namespace_path(cluster)).await?;
    Ok(!namespace.is_some_and(|namespace| {
        is_intact_container(&namespace, &work)
            && pennant_api::cluster::is_cluster_namespace(&namespace)
    }))
}

/// Whether the Addon is gone, or may be marked as deleted only because a CRD is.
pub async fn is_addon_detaching(client: &Client, name: &str) -> Result<bool, client::Error> {
    match read_metadata(client, &paths::addon_path(name)).await? {
        Some(addon) => Ok(!crds_are_intact(client, "addons", &addon).await?),
        None => Ok(true),
    }
}

async fn read_metadata(client: &Client, path: &str) -> Result<Option<ObjectMeta>, client::Error> {
    Ok(client
        .find::<Meta>(Request::get(path).metadata())
        .await?
        .map(|found| found.metadata))
}

/// Whether a namespace or CRD is intact. One that is newer than `object` was force-deleted and
/// created again, which left `object` marked as deleted.
fn is_intact_container(container: &ObjectMeta, object: &ObjectMeta) -> bool {
    container.deletion_timestamp.is_none()
        && container.creation_timestamp <= object.creation_timestamp
}

/// Whether the deletion of `object`, one of `own_plural`, cannot be due to that of a CRD.
async fn crds_are_intact(
    client: &Client,
    own_plural: &str,
    object: &ObjectMeta,
) -> Result<bool, client::Error> {
    for plural in Side::Hub.plurals() {
        let crd = read_metadata(client, &paths::crd_path(&format!("{plural}.pennant.dev"))).await?;
        if !crd.is_some_and(|crd| {
            crd.deletion_timestamp.is_none()
                && (*plural != own_plural || is_intact_container(&crd, object))
        }) {
            return Ok(false);
        }
    }
    Ok(true)
}
