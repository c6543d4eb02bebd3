//! Reads objects by name, and suggests another name for one that is mistyped.

use anyhow::{Result, bail};
use pennant_api::{addon::Addon, cluster::ManagedCluster};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde::de::DeserializeOwned;

use super::{ClusterClient, work::Work};

impl ClusterClient {
    /// Returns a "did you mean" hint, if the collection has a similar name.
    pub async fn suggest(&self, collection: &str, name: &str) -> Option<String> {
        let all: Vec<Meta> = self
            .api
            .list(Request::get(collection).metadata_list())
            .await
            .ok()?;
        let found = closest_name(
            name,
            all.iter().filter_map(|it| it.metadata.name.as_deref()),
        )?;
        Some(format!("did you mean {found}?"))
    }

    /// Reads one object, or fails with a suggestion or else with `advice`.
    pub async fn named<T: DeserializeOwned>(
        &self,
        collection: &str,
        name: &str,
        what: &str,
        advice: &str,
    ) -> Result<T> {
        let path = format!("{collection}/{}", paths::escape(name));
        if let Some(found) = self.find(path).await? {
            return Ok(found);
        }
        let hint = self.suggest(collection, name).await;
        bail!("there is no {what}; {}", hint.as_deref().unwrap_or(advice))
    }

    pub async fn clusters(&self) -> Result<Vec<ManagedCluster>> {
        self.list(Request::get(paths::CLUSTERS)).await
    }

    pub async fn find_cluster(&self, name: &str) -> Result<Option<ManagedCluster>> {
        self.find(paths::cluster_path(name)).await
    }

    pub async fn cluster(&self, name: &str) -> Result<ManagedCluster> {
        let advice =
            format!("`pennant cluster list` lists them, and `pennant token create {name}` adds it");
        let what = format!("cluster {name}");
        self.named(paths::CLUSTERS, name, &what, &advice).await
    }

    pub async fn works(&self, cluster: &str) -> Result<Vec<Work>> {
        self.list(Request::get(paths::works_path(cluster))).await
    }

    pub async fn work(&self, cluster: &str, name: &str) -> Result<Work> {
        let advice = format!("`pennant status --cluster {cluster}` lists them");
        let (works, what) = (
            paths::works_path(cluster),
            format!("work {name} on {cluster}"),
        );
        let found = self.named(&works, name, &what, &advice).await;
        // The mistyped name may be the cluster's.
        if found.is_err()
            && matches!(
                self.find::<Meta>(paths::cluster_path(cluster)).await,
                Ok(None)
            )
        {
            self.cluster(cluster).await?;
        }
        found
    }

    pub async fn addon(&self, name: &str) -> Result<Addon> {
        let (what, advice) = (format!("Addon {name}"), "`pennant status` lists them");
        self.named(paths::ADDONS, name, &what, advice).await
    }
}

/// Lists the works of this name on every cluster.
pub fn works_named(name: &str) -> Request {
    Request::get(paths::ALL_WORKS).named(name)
}

/// Returns the name that `typed` most likely misspells or abbreviates.
fn closest_name<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = names.map(|name| (strsim::damerau_levenshtein(typed, name), name));
    let close = scored.filter(|(distance, name)| {
        *distance <= typed.len().div_ceil(3) || (typed.len() >= 3 && name.starts_with(typed))
    });
    close.min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_typo_or_a_prefix_gets_a_suggestion_and_another_word_does_not() {
        let closest_name = |typed| {
            super::closest_name(
                typed,
                ["cert-manager", "logging", "edge-1", "edge-12"].into_iter(),
            )
        };
        assert_eq!(
            ["loggign", "cert", "egde-1", "dns"].map(closest_name),
            [Some("logging"), Some("cert-manager"), Some("edge-1"), None]
        );
    }
}
