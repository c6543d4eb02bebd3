//! Turns an Addon's template into a revision's: fetches its sources, and copies its shared values.

use std::{collections::HashSet, sync::Arc, time::Duration};

use pennant_api::{
    Problem, Reason,
    addon::{AddonTemplate, Helm, Pin, Source},
    version,
};
use pennant_fetch::{Resolved, build::Built, git::MAX_HISTORY};
use pennant_render::{
    layers,
    pack::{self, Sorted},
};
use pennant_runtime::{
    content::{Content, ContentDigest, Owner},
    request::plan::Push,
};
use tokio::time::Instant;

use super::team;
use crate::controller::addon::{
    context::AddonContext,
    fetch::remote::{self, Remote},
    rollout::History,
};

/// Each revision's pins are in the Addon's status.
const MAX_REMOTES: usize = 20;
/// After a change of the spec, only a poll this recent is used, since a push may belong with it.
const RECENT: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub struct Resolution {
    pub template: AddonTemplate,
    pub pins: Vec<Pin>,
    pub description: String,
}

impl Resolution {
    /// For a template that leaves nothing open.
    pub fn of(template: &AddonTemplate) -> Self {
        Self {
            template: template.clone(),
            pins: Vec::new(),
            description: layers::describe(template),
        }
    }
}

/// For a plan, a resolver stores nothing.
struct DryRun {
    pushes: Vec<Push>,
    contents: Vec<Content>,
}

pub struct Resolver {
    ctx: Arc<AddonContext>,
    addon: String,
    digest_key: Vec<u8>,
    /// Content that needs no fetch: the stored revisions', and what was last resolved.
    stored: Vec<Pin>,
    last: Vec<Pin>,
    is_first: bool,
    /// The commits that may be taken after a forced push, in their short form.
    approved: HashSet<String>,
    dry_run: Option<DryRun>,
    /// When the earliest of the last polls expires.
    pub next_poll: Option<Instant>,
}

impl Resolver {
    pub fn new(ctx: Arc<AddonContext>, addon: &str, digest_key: &[u8], history: &History) -> Self {
        Self {
            ctx,
            addon: addon.to_owned(),
            digest_key: digest_key.to_vec(),
            stored: history
                .revisions
                .iter()
                .rev()
                .flat_map(|it| it.pins.clone())
                .collect(),
            last: history.last_fetched.clone(),
            is_first: true,
            approved: HashSet::new(),
            dry_run: None,
            next_poll: None,
        }
    }

    /// `approval` is the value of `pennant.dev/approve`.
    pub async fn resolve(
        &mut self,
        spec: &AddonTemplate,
        approval: &str,
    ) -> Result<Resolution, Problem> {
        self.next_poll = None;
        self.approved.insert(version::short(approval).to_owned());
        let resolution = Box::pin(self.resolve_all(spec)).await;
        self.is_first = false;
        resolution.inspect(|it| {
            self.last.clone_from(&it.pins);
            self.approved.clear();
        })
    }

    /// Also returns the fetched content, which is not stored.
    pub async fn dry_run(
        mut self,
        spec: &AddonTemplate,
        approval: &str,
        pushes: Vec<Push>,
    ) -> Result<(Resolution, Vec<Content>), Problem> {
        self.dry_run = Some(DryRun {
            pushes,
            contents: Vec::new(),
        });
        let resolution = self.resolve(spec, approval).await?;
        Ok((
            resolution,
            self.dry_run.map(|it| it.contents).unwrap_or_default(),
        ))
    }

    async fn resolve_all(&mut self, spec: &AddonTemplate) -> Result<Resolution, Problem> {
        let (ctx, cache) = (&*self.ctx, &self.ctx.cache);
        let mut resolution = match self.dry_run {
            // A plan confines the template itself, by the Teams and Addons that it brings.
            Some(_) => Resolution::of(spec),
            None => Resolution::of(
                &team::confine(ctx, spec, |it| cache.team(it), |it| cache.addon(it)).await?,
            ),
        };
        let remotes: Vec<_> = spec
            .sources()
            .filter_map(|(at, it)| Some((at, Remote::of(it)?)))
            .collect();
        if remotes.len() > MAX_REMOTES {
            let message = format!("it has more than {MAX_REMOTES} sources to fetch; split it");
            return Err(Problem::clipped(Reason::InvalidSource, message));
        }
        for (at, remote) in remotes {
            let explain = |error: Problem| {
                let place = at.map(|n| format!("overrides[{n}]: ")).unwrap_or_default();
                Problem::clipped(error.reason, format!("{place}{}", error.message))
            };
            let found = self.find(remote).await.map_err(explain)?;
            let source = remote.pinned(&found);
            let content = self
                .content(remote, &found, &source)
                .await
                .map_err(explain)?;
            if at.is_none() {
                resolution.description = remote.describe(&found);
            }
            resolution.template.set_source(at, content.clone());
            let pin = Pin {
                in_override: at,
                followed: found
                    .name
                    .clone()
                    .filter(|_| !matches!(remote, Remote::Chart(_))),
                source,
                content,
            };
            self.check_history(remote, &found.id, &pin)
                .await
                .map_err(explain)?;
            resolution.pins.push(pin);
        }
        for from in &mut resolution.template.values_from {
            from.pinned = match self.dry_run {
                Some(_) => self.ctx.renderer.shared_values_for_plan(from).await?,
                None => self.ctx.renderer.shared_values(from).await?,
            };
        }
        Ok(resolution)
    }

    async fn find(&mut self, remote: Remote<'_>) -> Result<Resolved, Problem> {
        let interval = remote.interval()?;
        if let Some(found) = remote.fixed().or_else(|| self.stored_version(remote)) {
            return Ok(found);
        }
        let max_age = if self.is_first {
            interval.min(RECENT)
        } else {
            interval
        };
        let polled = self.ctx.fetcher.poll(remote, max_age).await?;
        self.next_poll = self.next_poll.into_iter().chain([polled.expires]).min();
        let mut found = polled.result?;
        let mut pushes = self.dry_run.iter().flat_map(|it| &it.pushes);
        if let Some(push) =
            pushes.find(|it| it.url == remote.url() && found.name.as_ref() == Some(&it.branch))
        {
            found.id.clone_from(&push.commit);
        }
        Ok(found)
    }

    /// A forced push can drop other people's commits, and with them objects that clusters run.
    async fn check_history(
        &self,
        remote: Remote<'_>,
        commit: &str,
        pin: &Pin,
    ) -> Result<(), Problem> {
        let old = self
            .last
            .iter()
            .find(|old| old.in_override == pin.in_override);
        let Some(ancestor) = old.and_then(|old| remote::required_ancestor(old, pin)) else {
            return Ok(());
        };
        let short = version::short(commit);
        if self.approved.contains(short)
            || self.ctx.fetcher.descends(remote, commit, ancestor).await?
        {
            return Ok(());
        }
        let message = format!(
            "{} was force-pushed, since its last {MAX_HISTORY} commits lack {}; push that back, or accept the change with `pennant rollout approve {} --commit {short}`",
            pin.followed.as_deref().unwrap_or_default(),
            version::short(ancestor),
            self.addon
        );
        Err(Problem::clipped(Reason::ForcePushed, message))
    }

    /// An exact version of a chart that a revision has is not looked for again.
    fn stored_version(&self, remote: Remote<'_>) -> Option<Resolved> {
        let Remote::Chart(chart) = remote else {
            return None;
        };
        let found = Resolved {
            id: String::new(),
            name: chart.version.clone(),
        };
        self.known(&remote.pinned(&found)).map(|_| found)
    }

    fn known(&self, source: &Source) -> Option<&Pin> {
        (self.last.iter().chain(&self.stored))
            .find(|pin| remote::gives_the_same(&pin.source, source))
    }

    /// Returns a source that names stored content alone.
    async fn content(
        &mut self,
        remote: Remote<'_>,
        found: &Resolved,
        pinned: &Source,
    ) -> Result<Source, Problem> {
        let store = &self.ctx.content_store;
        if let Some(pin) = self.known(pinned) {
            let addresses: Vec<ContentDigest> =
                pin.digests().filter_map(|it| it.parse().ok()).collect();
            if self.dry_run.is_some() || store.keep(&addresses, false).await? {
                return Ok(pin.content.clone());
            }
        }
        let built = self.ctx.fetcher.fetch(remote, found).await?;
        let (source, contents) = tokio::task::block_in_place(|| self.pack(remote, built))?;
        match &mut self.dry_run {
            Some(dry_run) => dry_run.contents.extend(contents),
            None => {
                for content in &contents {
                    store.store(content, false).await?;
                }
            }
        }
        Ok(source)
    }

    fn pack(&self, remote: Remote<'_>, built: Built) -> Result<(Source, Vec<Content>), Problem> {
        let (owner, mut source) = (Owner::Addon(self.addon.clone()), Source::default());
        let contents = match built {
            Built::Manifests(manifests) => {
                let sorted = Sorted::new(manifests, 0)
                    .map_err(|it| Problem::clipped(Reason::InvalidSource, it))?;
                let mut contents = pack::plain(&sorted.large);
                contents.extend(pack::keyed(&sorted.secrets, &owner, &self.digest_key));
                source.workload = pack::workload(Vec::new(), contents.iter().map(|it| it.address));
                contents
            }
            Built::Chart(archive) => {
                let (content, options) = (
                    Content::keyed(archive, owner, &self.digest_key),
                    remote.options(),
                );
                source.helm = Some(Helm {
                    chart: content.address.to_string(),
                    release_name: options.release_name,
                    crds: options.crds,
                    ..Helm::default()
                });
                vec![content]
            }
        };
        Ok((source, contents))
    }
}
