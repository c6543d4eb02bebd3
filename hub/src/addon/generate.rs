//! From a revision and a cluster to a work's spec: rendering, and storing what does not go inline.
//!
//! A chart's render is shared if a second one comes out the same. If not, it has something random
//! or secret in it: each cluster then gets its own, which is kept in a Secret until its inputs change.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use pennant_common::{
    api::{addon::Recipe, condition, options::Options, work::WorkSpec},
    content::{self, Address, Content, Owner},
    digest::Digest,
    instance::Instance,
};
use pennant_render::{
    Error, Facts, Inputs, Rendered,
    pack::{self, Manifest, Sorted},
    recipe::{self, Origin},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{sync::OnceCell, time::Instant};

use super::{
    member::Generated,
    record::Stamp,
    shelf::{self, Drawer},
};
use crate::run::Hub;

/// How long a failure answers for the next cluster with the same inputs.
const FAILURE_LASTS: Duration = Duration::from_secs(1);
/// How long a render stays in memory, and content is taken to be stored still.
const MEMORY_LASTS: Duration = Duration::from_secs(600);

/// A spec that is ready to be written.
#[derive(Clone)]
pub struct Prepared {
    pub spec: WorkSpec,
    pub instance: Instance,
    pub stamp: Stamp,
}

/// A render whose large objects are stored.
struct Built {
    inline: Vec<Value>,
    large: Vec<Address>,
    secrets: Vec<String>,
    random: Vec<String>,
    skeleton: String,
}

/// One cluster's own render. Stored as JSON, compressed with zstd, in `pennant-render-<inputs>`.
#[derive(Serialize, Deserialize)]
struct Kept {
    capabilities: String,
    skeleton: String,
    inline: Vec<Value>,
    large: Vec<Address>,
    secrets: Vec<Address>,
    random: Vec<Address>,
}

/// `None` says that each cluster needs its own.
type Shared = OnceCell<(Instant, Result<Option<Arc<Built>>, Error>)>;

pub struct Generator {
    hub: Arc<Hub>,
    addon: String,
    key: Arc<[u8]>,
    shared: Mutex<HashMap<(Digest, String), Arc<Shared>>>,
    stored: Mutex<HashMap<Address, Arc<OnceCell<Instant>>>>,
}

impl Generator {
    pub fn new(hub: Arc<Hub>, addon: &str, key: Arc<[u8]>) -> Self {
        Self {
            hub,
            addon: addon.to_owned(),
            key,
            shared: Mutex::default(),
            stored: Mutex::default(),
        }
    }

    /// Drops what is too old to rely on, and returns whether anything is left.
    pub fn tidy(&self) -> bool {
        let lasts = MEMORY_LASTS.min(self.hub.content_retention / 4);
        let (mut shared, mut stored) = (self.shared.lock(), self.stored.lock());
        shared.retain(|_, cell| match cell.get() {
            Some((at, result)) => at.elapsed() < if result.is_ok() { lasts } else { FAILURE_LASTS },
            None => Arc::strong_count(cell) > 1,
        });
        stored.retain(|_, cell| {
            cell.get()
                .map_or(Arc::strong_count(cell) > 1, |at| at.elapsed() < lasts)
        });
        !shared.is_empty() || !stored.is_empty()
    }

    /// `None` if `work` is right already, or the revision has no source for this cluster.
    pub async fn prepare(
        &self,
        revision: &str,
        recipe: &Recipe,
        facts: &Facts,
        work: Option<&Generated>,
    ) -> Result<Option<Prepared>, Error> {
        let Some(inputs) = self.hub.renderer.inputs(&self.addon, recipe, facts).await? else {
            return Ok(None);
        };
        let digest = inputs.digest();
        let stamp = Stamp::of(&self.key, revision, &inputs, digest);
        let identity = |stamp: &Stamp| {
            [&stamp.revision, &stamp.inputs, &stamp.capabilities].map(String::clone)
        };
        let instance = recipe::instance(recipe, &facts.labels);
        if work.is_some_and(|work| {
            work.is_intact()
                && work.instance == instance
                && identity(&work.stamp) == identity(&stamp)
        }) {
            return Ok(None);
        }
        let Kept {
            inline,
            large,
            secrets,
            random,
            ..
        } = match inputs.choice.origin {
            Origin::Template(_) => {
                self.own(
                    &self.build(self.hub.renderer.render(&inputs).await?).await?,
                    facts,
                    &stamp,
                )
                .await?
            }
            Origin::Literal(_) | Origin::Chart(_) => self.share(&inputs, digest, &stamp).await?,
        };
        let spec = WorkSpec {
            workload: pack::workload(inline, large.into_iter().chain(secrets).chain(random)),
            options: options(recipe),
        };
        Ok(Some(Prepared {
            spec,
            instance,
            stamp,
        }))
    }

    async fn share(
        &self,
        inputs: &Inputs<'_>,
        digest: Digest,
        stamp: &Stamp,
    ) -> Result<Kept, Error> {
        let cell = self
            .shared
            .lock()
            .entry((digest, stamp.capabilities.clone()))
            .or_default()
            .clone();
        let is_shared = matches!(cell.get(), Some((_, Ok(Some(_)))))
            || matches!(inputs.choice.origin, Origin::Literal(_));
        let (drawer, kept) = match is_shared {
            true => (None, None),
            false => self
                .recall(stamp)
                .await
                .map(|(drawer, kept)| (Some(drawer), kept))?,
        };
        let kept = match kept {
            Some(kept) if kept.capabilities == stamp.capabilities => return Ok(kept),
            other => other,
        };

        let mut private = None;
        let first = async {
            let rendered = self.hub.renderer.render(inputs).await?;
            if rendered.private {
                private = Some(rendered);
                return Ok(None);
            }
            self.build(rendered)
                .await
                .map(|built| Some(Arc::new(built)))
        };
        let (_, shared) = cell
            .get_or_init(|| async {
                let result = first.await;
                (Instant::now(), result)
            })
            .await;
        let built = match (shared.clone()?, private) {
            (Some(built), _) => return self.own(&built, inputs.facts, stamp).await,
            (None, Some(rendered)) => self.build(rendered).await?,
            (None, None) => self.build(self.hub.renderer.render(inputs).await?).await?,
        };
        // A chart's own CRDs change the cluster's APIs, and that must not change its passwords.
        let own = match kept.filter(|kept| kept.skeleton == built.skeleton) {
            Some(Kept { random, .. }) => Kept {
                random,
                ..self
                    .own(
                        &Built {
                            random: Vec::new(),
                            ..built
                        },
                        inputs.facts,
                        stamp,
                    )
                    .await?
            },
            None => self.own(&built, inputs.facts, stamp).await?,
        };
        if let Some(mut drawer) = drawer {
            drawer
                .put(&self.hub, &self.addon, shelf::pack(&own)?)
                .await?;
        }
        Ok(own)
    }

    /// The cluster's kept render, if all its content is still there.
    async fn recall(&self, stamp: &Stamp) -> Result<(Drawer, Option<Kept>), Error> {
        let (drawer, bytes) =
            Drawer::open(&self.hub, shelf::render_name(&stamp.inputs), "render").await?;
        let kept: Option<Kept> = bytes.and_then(|bytes| shelf::unpack(&bytes));
        for address in kept
            .as_ref()
            .map(|kept| [&kept.large[..], &kept.secrets, &kept.random].concat())
            .unwrap_or_default()
        {
            match content::touch(
                &self.hub.client,
                &self.hub.namespace,
                &address.secret_name(0),
            )
            .await
            {
                Err(error) if error.is_not_found() => return Ok((drawer, None)),
                other => other?,
            }
        }
        Ok((drawer, kept))
    }

    async fn build(&self, rendered: Rendered) -> Result<Built, Error> {
        let sort = |manifests: Vec<(Manifest, bool)>| {
            let manifests = manifests
                .into_iter()
                .map(|(manifest, _)| manifest)
                .collect();
            let sorted = tokio::task::block_in_place(|| {
                Sorted::new(manifests, pack::GENERATED_INLINE_BYTES)
            });
            sorted.map_err(|error| Error::new(condition::INVALID_MANIFEST, error))
        };
        let (random, steady) = rendered
            .manifests
            .into_iter()
            .partition(|(_, random)| *random);
        let (
            Sorted {
                inline,
                large,
                secrets,
            },
            random,
        ) = (sort(steady)?, sort(random)?.secrets);
        let skeleton = Digest::keyed(&self.key, &rendered.skeleton.0).to_string();
        Ok(Built {
            inline,
            large: self.store(pack::plain(&large)).await?,
            secrets,
            random,
            skeleton,
        })
    }

    /// Stores the secrets for this cluster alone.
    async fn own(&self, built: &Built, facts: &Facts, stamp: &Stamp) -> Result<Kept, Error> {
        let owner = Owner::Cluster(facts.name.clone());
        Ok(Kept {
            capabilities: stamp.capabilities.clone(),
            skeleton: built.skeleton.clone(),
            inline: built.inline.clone(),
            large: built.large.clone(),
            secrets: self
                .store(pack::keyed(&built.secrets, &owner, &self.key))
                .await?,
            random: self
                .store(pack::keyed(&built.random, &owner, &self.key))
                .await?,
        })
    }

    async fn store(&self, contents: Vec<Content>) -> Result<Vec<Address>, Error> {
        for content in &contents {
            let cell = self
                .stored
                .lock()
                .entry(content.address)
                .or_default()
                .clone();
            let storing = async || {
                content
                    .store(&self.hub.client, &self.hub.namespace)
                    .await
                    .map(|()| Instant::now())
            };
            cell.get_or_try_init(storing).await?;
        }
        Ok(contents.iter().map(|content| content.address).collect())
    }
}

pub fn options(recipe: &Recipe) -> Options {
    Options {
        namespace: recipe.namespace.clone(),
        patches: Vec::new(),
        depends_on: recipe.depends_on.clone(),
        delete_option: recipe.work.delete_option.clone(),
        manifest_configs: recipe.work.manifest_configs.clone(),
        executor: recipe.work.executor.clone(),
        drain: recipe.work.drain.clone(),
        drain_policy: recipe.work.drain_policy,
        adopt: recipe.work.adopt,
    }
}
