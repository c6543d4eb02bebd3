//! Stores rendered content, and notices when someone deletes it. It caches only the Secrets' names.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use pennant_api::names::prefix;
use pennant_runtime::{
    client::{Client, name_selector},
    content::{self, Content, ContentDigest, UNUSED_SINCE},
    watch::{self, Change, Relist},
};

#[derive(Default)]
struct StoredNames {
    /// The Secrets that exist and are not marked for garbage collection.
    names: HashSet<String>,
    is_synced: bool,
    losses: u64,
    record_losses: u64,
    relist: Relist<String>,
    /// During a list, the new names that it has shown. They count only once it is complete.
    listed: Option<Vec<String>>,
}

impl StoredNames {
    fn apply(&mut self, change: Change<PartialObjectMeta<Secret>>) {
        match change {
            Change::Init => {
                let cached = self.names.iter().map(|name| (name.clone(), ()));
                self.relist.start(cached);
                self.listed = Some(Vec::new());
            }
            Change::InitDone => {
                let gone = self.relist.finish();
                self.names.retain(|name| !gone.contains_key(name));
                self.names.extend(self.listed.take().unwrap_or_default());
                self.losses += u64::from(!gone.is_empty());
                self.is_synced = true;
            }
            Change::Present(secret) => {
                let name = secret.name_any();
                let is_usable = !secret.annotations().contains_key(UNUSED_SINCE)
                    && !name.starts_with(prefix::HISTORY);
                match (&mut self.listed, is_usable) {
                    (Some(new), true) if self.relist.confirm(&name).is_none() => new.push(name),
                    (Some(_), _) => {}
                    (None, true) => drop(self.names.insert(name)),
                    (None, false) => drop(self.names.remove(&name)),
                }
            }
            Change::Deleted(secret) => {
                let name = secret.name_any();
                // Content that has lost any of its parts has to be stored again.
                let had = [&name, content::first_part_name(&name)].map(|it| self.names.remove(it));
                self.losses += u64::from(had.contains(&true));
            }
            Change::Broken { .. } => {}
        }
    }
}

pub struct ContentStore {
    client: Client,
    namespace: String,
    cache: tokio::sync::watch::Sender<StoredNames>,
}

impl ContentStore {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            cache: Default::default(),
        }
    }

    /// Keeps the cache up to date, and calls `on_loss` when something in use may be gone.
    pub async fn watch(&self, on_loss: impl Fn()) {
        let api: Api<PartialObjectMeta<Secret>> =
            Api::namespaced(self.client.kube(), &self.namespace);
        let note_lost_record = || {
            self.cache.send_modify(|cache| cache.record_losses += 1);
            on_loss();
        };
        // A relist counts as a loss, because it may hide a deletion.
        let is_record_lost = |change: &Change<PartialObjectMeta<Secret>>| match change {
            Change::Deleted(secret) => {
                let name = secret.name_any();
                name == content::KEY_SECRET || name.starts_with(prefix::HISTORY)
            }
            other => matches!(other, Change::InitDone),
        };
        let only_key = Config::default().fields(&name_selector(content::KEY_SECRET));
        let key = watch::run("the digest key", api.clone(), only_key, |change| {
            if is_record_lost(&change) {
                note_lost_record();
            }
        });
        let handle = |change: Change<PartialObjectMeta<Secret>>| {
            if is_record_lost(&change) {
                note_lost_record();
            }
            let before = self.losses();
            self.cache.send_modify(|cache| cache.apply(change));
            if self.losses() != before {
                on_loss();
            }
        };
        let labelled = Config::default().labels(content::LABEL);
        tokio::join!(key, watch::run("stored content", api, labelled, handle));
    }

    pub async fn synced(&self) {
        let mut cache = self.cache.subscribe();
        drop(cache.wait_for(|cache| cache.is_synced).await);
    }

    /// Grows whenever something in use may have been deleted.
    pub fn losses(&self) -> u64 {
        self.cache.borrow().losses
    }

    /// Grows whenever the digest key or an Addon's history may have been deleted.
    pub fn record_losses(&self) -> u64 {
        self.cache.borrow().record_losses
    }

    /// Also returns false for a new Secret that the watch has not shown yet.
    pub fn has(&self, secret: &str) -> bool {
        self.cache.borrow().names.contains(secret)
    }

    pub fn has_content(&self, address: &ContentDigest) -> bool {
        self.has(&address.secret_name(0))
    }

    /// With `skip_cache`, stores the content even if the cache says that it exists.
    pub async fn store(
        &self,
        content: &Content,
        skip_cache: bool,
    ) -> Result<ContentDigest, content::Error> {
        if skip_cache || !self.has_content(&content.address) {
            content.store(&self.client, &self.namespace).await?;
        }
        Ok(content.address)
    }

    /// Returns `None` if the content is missing.
    pub async fn read(&self, address: ContentDigest) -> Result<Option<Content>, content::Error> {
        match Content::read(&self.client, &self.namespace, address).await {
            Err(content::Error::Missing(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Returns whether all the content exists, and clears its marks for garbage collection.
    pub async fn keep(
        &self,
        addresses: &[ContentDigest],
        skip_cache: bool,
    ) -> Result<bool, content::Error> {
        for address in addresses
            .iter()
            .filter(|it| skip_cache || !self.has_content(it))
        {
            match self.read(*address).await? {
                Some(content) => self.store(&content, true).await?,
                None => return Ok(false),
            };
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// In `events`, brackets enclose a list, and `?` marks a Secret as unused.
    fn after(events: &str) -> (String, u64) {
        let mut stored = StoredNames::default();
        for event in events.split(' ') {
            let marks = event.ends_with('?').then(|| json!({UNUSED_SINCE: ""}));
            let secret = json!({"metadata": {"name": &event[..1], "annotations": marks}});
            stored.apply(match event {
                "[" => Change::Init,
                "]" => Change::InitDone,
                _ => Change::Present(serde_json::from_value(secret).unwrap()),
            });
        }
        let names = std::collections::BTreeSet::from_iter(stored.names);
        (String::from_iter(names), stored.losses)
    }

    #[test]
    fn a_list_takes_effect_at_its_end_and_what_it_lacks_is_one_loss() {
        for (events, names, losses) in [
            ("[ a b ] [ b a c ]", "abc", 0),
            ("[ a b ] [ c ]", "c", 1),
            ("[ a b ] [ c", "ab", 0),
            ("[ a ] [ a c [ a ]", "a", 0),
            ("[ a b ] a?", "b", 0),
            ("[ a b ] [ a? b ]", "b", 1),
        ] {
            assert_eq!(after(events), (names.to_owned(), losses), "{events}");
        }
    }
}
