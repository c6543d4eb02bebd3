//! Checks at start that the cluster is new enough, and has the CRDs and the namespace.

use anyhow::bail;
use pennant_api::Side;

use crate::{
    client::{self, Client, Request},
    kubernetes, paths,
};

pub async fn check(client: &Client, side: Side, namespace: &str) -> anyhow::Result<()> {
    let explain = |error: client::Error| {
        let (url, advice) = match error.code() {
            Some(401) => (client.url(), "check the kubeconfig's credentials"),
            Some(403) => (client.url(), "check the RBAC rules of this user"),
            _ => (
                client.url(),
                "check that it is up and that the kubeconfig is right",
            ),
        };
        anyhow::anyhow!("cannot use the cluster at {url}: {error}; {advice}")
    };
    if let Some(refusal) = kubernetes::version_error(client, side)
        .await
        .map_err(explain)?
    {
        bail!("{refusal}");
    }
    for plural in side.plurals() {
        let request = Request::get(format!("/apis/pennant.dev/v1/{plural}")).query("limit", "1");
        match client.run(request.metadata_list()).await {
            Err(error) if error.is_not_found() => bail!("{}", side.missing_crds()),
            other => other.map_err(explain)?,
        }
    }
    if side == Side::Hub {
        // Team is the newest kind, so it shows whether the CRDs are current. Older CRDs
        // would also drop fields that the hub writes.
        let request = Request::get(paths::TEAMS).query("limit", "1");
        match client.run(request.metadata_list()).await {
            Err(error) if error.is_not_found() => bail!(
                "Pennant's CRDs on this cluster are older than the hub; run \
                 `pennant crds hub | kubectl apply --server-side --force-conflicts -f -`"
            ),
            other => other.map_err(explain)?,
        }
    }
    match client
        .run(Request::get(paths::namespace_path(namespace)))
        .await
    {
        Err(error) if error.is_not_found() => bail!(
            "the namespace {namespace} does not exist; run `kubectl create namespace {namespace}`"
        ),
        other => other.map_err(explain),
    }
}
