//! Stores an Addon's history and revisions in Secrets in the hub's namespace.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::ByteString;
use pennant_api::{
    Problem, Reason,
    addon::{AddonSpec, AddonTemplate},
    names::prefix,
};
use pennant_runtime::{
    client::{self, Request},
    content::{self, Content, Owner},
};
use serde_json::json;

use super::{
    context::AddonContext,
    digest_key,
    rollout::{History, Removals, SpecChanges, changed},
    sources::Resolution,
    versioned_secret::{HISTORY_KEY, VersionedSecret},
};
use crate::model::Addon;

pub struct HistoryStore {
    addon: String,
    secret: VersionedSecret,
    pub history: History,
    templates: HashMap<String, Arc<AddonTemplate>>,
}

impl HistoryStore {
    pub async fn open(ctx: &AddonContext, addon: &str) -> Result<Self, Problem> {
        let name = format!("{}{addon}", prefix::HISTORY);
        let (secret, bytes) = VersionedSecret::open(ctx, name.clone(), HISTORY_KEY).await?;
        // An empty history would forget a halt, and let a bad revision continue.
        let damaged = |_| {
            Problem::clipped(
                Reason::HistoryDamaged,
                format!(
                    "cannot read the Secret {}/{name}; delete it to start a new history",
                    ctx.namespace
                ),
            )
        };
        let history = bytes
            .map(|bytes| serde_json::from_slice(&bytes))
            .transpose()
            .map_err(damaged)?;
        Ok(Self {
            addon: addon.to_owned(),
            secret,
            history: history.unwrap_or_default(),
            templates: HashMap::new(),
        })
    }

    /// Rebuilds a history that was deleted while no hub led, as far as the status shows it.
    pub fn rebuild_from_status(&mut self, addon: &Addon, now: Timestamp) {
        if self.secret.version.is_some() || addon.status.revisions.is_empty() {
            return;
        }
        tracing::warn!("its history is gone; rebuilding it from the status");
        let limit = addon.spec.as_ref().and_then(|it| it.removal_limit.clone());
        self.history = History {
            removals: Removals::from_status(&addon.status, limit, &addon.approve),
            ..History::from_status(&addon.status, now)
        };
    }

    /// Stores the digest key and the history again if they have been deleted. The history backs up
    /// the key, so each must be restored before the other is lost too.
    pub async fn restore_records(&mut self, ctx: &AddonContext) -> Result<(), Problem> {
        if self.secret.is_deleted(ctx).await? {
            tracing::warn!("its history has been deleted; storing it again");
            self.save(ctx, self.history.clone()).await?;
        }
        self.share_key(ctx).await
    }

    /// Stores deleted revisions again from memory. The last good revision is always loaded, because
    /// a rollback needs it and no spec contains it any more.
    pub async fn restore_revisions(&mut self, ctx: &AddonContext) -> Result<(), Problem> {
        if let Some(good) = self.history.good.clone() {
            // If the revision is lost already, the code that needs it reports the error.
            drop(self.template(ctx, &good).await);
        }
        for (digest, template) in &self.templates {
            if !digest
                .parse()
                .is_ok_and(|it| ctx.content_store.has_content(&it))
            {
                ctx.content_store
                    .store(&self.content_of(template), false)
                    .await?;
            }
        }
        Ok(())
    }

    pub fn content_of(&self, template: &AddonTemplate) -> Content {
        let mut json = json!(template);
        json.sort_all_objects();
        let owner = Owner::Addon(self.addon.clone());
        Content::keyed(json.to_string().into_bytes(), owner, self.key())
    }

    /// Copies the digest key into the history, or restores the key's Secret from that copy.
    pub async fn share_key(&mut self, ctx: &AddonContext) -> Result<(), Problem> {
        if let Some(key) = &self.history.key {
            content::key_or(&ctx.client, &ctx.namespace, key.0.clone()).await?;
            return Ok(());
        }
        self.history.key = Some(ByteString(digest_key::obtain(ctx).await?));
        if self.secret.version.is_some() {
            self.save(ctx, self.history.clone()).await?;
        }
        Ok(())
    }

    /// Empty until [`Self::share_key`] has run for this Addon.
    pub fn key(&self) -> &[u8] {
        self.history.key.as_ref().map_or(&[], |key| &key.0)
    }

    pub async fn save(
        &mut self,
        ctx: &AddonContext,
        history: History,
    ) -> Result<(), client::Error> {
        self.secret
            .put(ctx, &self.addon, json!(history).to_string().into_bytes())
            .await?;
        self.templates
            .retain(|digest, _| history.find(digest).is_some());
        self.history = history;
        Ok(())
    }

    /// Whether the latest revision was resolved from this template.
    pub fn has_revision_of(&self, template: &AddonTemplate) -> bool {
        self.history.resolved_from == self.content_of(template).address.to_string()
    }

    /// Records a change to the spec or to its source. A `resolution` becomes the latest revision.
    pub async fn record_change(
        &mut self,
        ctx: &AddonContext,
        addon: &Addon,
        spec: &AddonSpec,
        resolution: Option<&Resolution>,
        now: Timestamp,
    ) -> Result<(), Problem> {
        let written = &spec.addon_template;
        let content = self.content_of(resolution.map_or(written, |it| &it.template));
        let digest = match resolution.is_none() && self.has_revision_of(written) {
            true => self.history.latest().to_owned(),
            false => content.address.to_string(),
        };
        let mut history = self.history.clone();
        history.owner = (addon.meta.uid.clone(), written.team.clone());
        let is_held = history.removals.holds_any();
        match &mut history.changes {
            Some(changes) => changes.record_change(spec.settings(), digest.clone(), is_held),
            None => history.changes = Some(SpecChanges::new(spec.settings(), digest.clone())),
        }
        let begins = resolution.is_some() && digest != history.latest();
        if let Some(resolution) = resolution {
            let from = written
                .needs_resolving()
                .then(|| self.content_of(written).address.to_string());
            let from = from.unwrap_or_default();
            if begins {
                let changed = self
                    .describe_change(ctx, &digest, &resolution.template)
                    .await;
                history.begin(digest.clone(), resolution.description.clone(), now);
                history
                    .revisions
                    .last_mut()
                    .into_iter()
                    .for_each(|it| it.changed.clone_from(&changed));
            }
            history.note_cause(&addon.change_cause);
            // A later commit with the same content leaves the revision at the commit that made it.
            if let Some(latest) = history
                .revisions
                .last_mut()
                .filter(|_| begins || from != history.resolved_from)
            {
                latest.pins.clone_from(&resolution.pins);
                latest.source.clone_from(&resolution.description);
            }
            history.resolved_from = from;
            history.last_fetched.clone_from(&resolution.pins);
            ctx.content_store.store(&content, false).await?;
            self.templates
                .insert(digest, Arc::new(resolution.template.clone()));
        }
        if history != self.history {
            self.save(ctx, history).await?;
        }
        if begins {
            tracing::info!(revision = self.history.number(), "rollout started");
        }
        Ok(())
    }

    async fn describe_change(
        &mut self,
        ctx: &AddonContext,
        digest: &str,
        next: &AddonTemplate,
    ) -> String {
        if let Some(earlier) = self.history.find(digest) {
            return format!("returns to revision {}", earlier.number);
        }
        let latest = self.history.latest().to_owned();
        let before = self.template(ctx, &latest).await;
        before.map_or(String::new(), |before| changed::describe(&before, next))
    }

    pub async fn template(
        &mut self,
        ctx: &AddonContext,
        digest: &str,
    ) -> Result<Arc<AddonTemplate>, Problem> {
        if let Some(template) = self.templates.get(digest) {
            return Ok(template.clone());
        }
        let template = Arc::new(ctx.renderer.revision(&self.addon, digest).await?);
        self.templates
            .insert(digest.to_owned(), Arc::clone(&template));
        Ok(template)
    }

    pub async fn discard(&self, ctx: &AddonContext) -> Result<(), client::Error> {
        let call = Request::delete(ctx.secret_path(&self.secret.name), &json!({}));
        ctx.client.find::<serde::de::IgnoredAny>(call).await?;
        Ok(())
    }
}
