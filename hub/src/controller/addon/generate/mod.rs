//! Turns a revision into one cluster's work spec, and stores the objects that do not go inline.
//!
//! Clusters with the same inputs share a render, unless it contains generated, secret or looked-up
//! values.

mod apis;
mod chart;
mod context;
mod inline;
mod recover;
mod remote;
mod shared;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use parking_lot::Mutex;
use pennant_api::{
    Problem, Reason, addon::AddonTemplate, digest::Digest, instance::Instance, options::Options,
    version::ChartVersion, work::WorkSpec,
};
use pennant_render::{
    Facts, Inputs, Object, SourceOutput,
    layers::{self, Origin},
    pack::{self, Manifest, Sorted},
};
use pennant_runtime::content::{Content, ContentDigest, Owner};
use serde_json::Value;
use tokio::sync::{Notify, Semaphore};

pub use self::remote::render_for_leader;
use self::shared::SharedResults;
use super::{
    agent_access::AgentAccess,
    context::AddonContext,
    rollout::GeneratedWork,
    stored_render::{self, Manifests, RenderBasis, StoredRender},
};
use crate::model::{ReleaseState, RenderAnnotations, RenderedSource};

/// The limit on one Addon's concurrent chart renders, each of which holds several copies.
/// It keeps three replicas busy.
const CHARTS_AT_ONCE: usize = 16;

/// A spec that is ready to be written.
#[derive(Clone)]
pub struct PreparedSpec {
    pub spec: WorkSpec,
    pub instance: Instance,
    pub provenance: RenderAnnotations,
    pub warnings: Vec<String>,
}

/// A render whose large objects are stored.
struct PackedRender {
    inline: Vec<Value>,
    large: Vec<ContentDigest>,
    /// The Secrets are not stored yet, because each cluster gets its own copy.
    secrets: Vec<String>,
}

/// A packed chart render, with the other fields that a `StoredRender` needs.
struct PackedChart {
    packed: PackedRender,
    chart: Option<ChartVersion>,
    basis: RenderBasis,
    warnings: Vec<String>,
}

/// The digest of the inputs, the count of content losses, the number of copies, and any other input.
type SharedKey<T> = (Digest, u64, usize, T);

pub struct Generator {
    ctx: Arc<AddonContext>,
    addon: String,
    key: Vec<u8>,
    wake: Arc<Notify>,
    literals: SharedResults<SharedKey<()>, Arc<PackedRender>>,
    /// `None` means that the chart has to be rendered separately for each cluster.
    charts: SharedResults<SharedKey<pennant_render::Context>, Option<Arc<PackedChart>>>,
    /// The changes of context that are known to leave a render unchanged.
    noop_changes: SharedResults<(Digest, [pennant_render::Context; 2]), ()>,
    limit: Semaphore,
    /// How many clusters the Addon selects.
    clusters: AtomicUsize,
    /// What each cluster's render is waiting for, by cluster name.
    notices: Mutex<HashMap<String, String>>,
}

/// The state of one render for one cluster.
struct ClusterRender<'a> {
    generator: &'a Generator,
    ctx: &'a AddonContext,
    inputs: &'a Inputs<'a>,
    digest: Digest,
    provenance: &'a RenderAnnotations,
    work: Option<&'a GeneratedWork>,
    access: AgentAccess,
    /// How many clusters to pack the render for.
    copies: usize,
    /// Set when the work's content could not be read, so the cache of Secret names is suspect.
    skip_cache: bool,
}

impl Generator {
    pub fn new(ctx: Arc<AddonContext>, addon: &str, key: &[u8], wake: Arc<Notify>) -> Self {
        Self {
            ctx,
            addon: addon.to_owned(),
            key: key.to_vec(),
            wake,
            literals: SharedResults::default(),
            charts: SharedResults::default(),
            noop_changes: SharedResults::default(),
            limit: Semaphore::new(CHARTS_AT_ONCE),
            clusters: AtomicUsize::new(0),
            notices: Mutex::default(),
        }
    }

    /// Drops expired shared results, and returns whether any are left.
    pub fn evict_expired(&self) -> bool {
        // A shared render must expire before the content that it names can be collected.
        let max_age = self.ctx.content_retention / 4;
        self.literals.evict_expired(max_age)
            | self.charts.evict_expired(max_age)
            | self.noop_changes.evict_expired(max_age)
    }

    /// Later renders are packed for this many clusters. Works that exist stay as they are.
    pub fn set_clusters(&self, count: usize) {
        self.clusters.store(count, Ordering::Relaxed);
    }

    pub fn notice(&self, cluster: &str) -> Option<String> {
        self.notices.lock().get(cluster).cloned()
    }

    /// Returns `None` if `work` is up to date, or the revision has no source for this cluster.
    pub async fn prepare(
        &self,
        revision: &str,
        template: &AddonTemplate,
        facts: &Facts,
        work: Option<&GeneratedWork>,
    ) -> Result<Option<PreparedSpec>, Problem> {
        let renderer = &self.ctx.renderer;
        let Some(inputs) = renderer.inputs(&self.addon, template, facts).await? else {
            return Ok(None);
        };
        let digest = inputs.digest();
        let provenance = RenderAnnotations::of(&self.key, revision, &inputs, digest);
        let instance = layers::instance(template, &facts.labels);
        let identity = |it: &RenderAnnotations| {
            [&it.revision, &it.inputs, &it.capabilities].map(String::clone)
        };
        let current = work.filter(|work| {
            work.is_intact()
                && work.instance == instance
                && work.release != ReleaseState::Missing
                && identity(&work.provenance) == identity(&provenance)
        });
        if current.is_some_and(|work| self.is_stored(work, &inputs)) {
            return Ok(None);
        }
        let job = ClusterRender {
            generator: self,
            ctx: &self.ctx,
            inputs: &inputs,
            digest,
            provenance: &provenance,
            work,
            access: AgentAccess::new(&self.ctx, &inputs),
            // It is rounded up, so that a fleet that grows still shares its renders.
            copies: self.clusters.load(Ordering::Relaxed).next_power_of_two(),
            skip_cache: work.is_some_and(|work| work.lacks_content),
        };
        let StoredRender {
            manifests,
            release,
            chart,
            warnings,
            ..
        } = job.run().await?;
        let refs = manifests.refs();
        if current.is_some_and(|work| work.spec.refs() == refs) {
            return Ok(None);
        }
        let spec = WorkSpec {
            workload: pack::workload(manifests.inline, refs),
            options: Options {
                release,
                ..options(template)
            },
        };
        Ok(Some(PreparedSpec {
            spec,
            instance,
            provenance: RenderAnnotations {
                source: Some(RenderedSource::of(&inputs.choice, chart)),
                ..provenance
            },
            warnings,
        }))
    }

    /// Whether the work's content and stored render are all known to exist.
    fn is_stored(&self, work: &GeneratedWork, inputs: &Inputs<'_>) -> bool {
        let store = &self.ctx.content_store;
        // A chart's work that names no release may have a stored render that lacks its basis.
        let has_render = !matches!(inputs.choice.origin, Origin::Chart(_))
            || (work.spec.release.is_some()
                && store.has(&stored_render::secret_name(&work.provenance.inputs)));
        has_render && self.has_content(work)
    }

    /// Whether all the content that the work names is known to exist.
    pub fn has_content(&self, work: &GeneratedWork) -> bool {
        let store = &self.ctx.content_store;
        !work.lacks_content && work.spec.refs().iter().all(|it| store.has_content(it))
    }
}

impl ClusterRender<'_> {
    async fn run(&self) -> Result<StoredRender, Problem> {
        let renderer = &self.ctx.renderer;
        let packed = match self.inputs.choice.origin {
            Origin::Literal(workload) if !self.skip_cache => {
                let building = async {
                    let rendered = renderer.literal(self.inputs, workload).await?;
                    self.pack_and_store(&rendered.objects).await.map(Arc::new)
                };
                let shared = &self.generator.literals;
                shared.get_or(self.shared_key(()), building).await?
            }
            _ => match renderer.render(self.inputs, &self.access.agent).await? {
                SourceOutput::Chart(chart) => return self.chart(chart).await,
                SourceOutput::Rendered(it) => Arc::new(self.pack_and_store(&it.objects).await?),
            },
        };
        Ok(StoredRender {
            manifests: self.store_for_cluster(&packed).await?,
            ..StoredRender::default()
        })
    }

    fn shared_key<T>(&self, more: T) -> SharedKey<T> {
        (
            self.digest,
            self.ctx.content_store.losses(),
            self.copies,
            more,
        )
    }

    async fn pack_and_store(&self, objects: &[Object]) -> Result<PackedRender, Problem> {
        let sort = |room| sort(objects.iter().map(Object::value), room);
        let mut sorted = sort(pack::GENERATED_INLINE_BYTES)?;
        if sorted.inline_bytes() * self.copies > pack::FLEET_INLINE_BYTES {
            sorted = sort(0)?;
        }
        let Sorted {
            inline,
            large,
            secrets,
        } = sorted;
        Ok(PackedRender {
            inline,
            large: self.store(pack::plain(&large)).await?,
            secrets,
        })
    }

    /// Stores the render's Secrets as content that only this cluster can read.
    async fn store_for_cluster(&self, packed: &PackedRender) -> Result<Manifests, Problem> {
        let secrets = pack::keyed(&packed.secrets, &self.owner(), &self.generator.key);
        Ok(Manifests {
            inline: packed.inline.clone(),
            large: packed.large.clone(),
            secrets: self.store(secrets).await?,
            ..Manifests::default()
        })
    }

    async fn objects(&self, manifests: &Manifests) -> Result<Vec<Object>, Problem> {
        manifests.objects(self.ctx, &self.inputs.facts.name).await
    }

    fn owner(&self) -> Owner {
        Owner::Cluster(self.inputs.facts.name.clone())
    }

    async fn store(&self, contents: Vec<Content>) -> Result<Vec<ContentDigest>, Problem> {
        let (store, mut addresses) = (&self.ctx.content_store, Vec::new());
        for content in &contents {
            addresses.push(store.store(content, self.skip_cache).await?);
        }
        Ok(addresses)
    }
}

/// Decides which objects go inline, given `room` bytes for them.
fn sort(objects: impl ExactSizeIterator<Item = Value>, room: usize) -> Result<Sorted, Problem> {
    let manifests = objects.enumerate().map(|(n, object)| Manifest {
        place: format!("object {}", n + 1),
        object,
    });
    let sorted = tokio::task::block_in_place(|| Sorted::new(manifests, room));
    sorted.map_err(|error| Problem::clipped(Reason::InvalidManifest, error))
}

pub fn options(template: &AddonTemplate) -> Options {
    Options {
        namespace: template.namespace.clone(),
        patches: Vec::new(),
        depends_on: template.depends_on.clone(),
        delete_option: template.work.delete_option.clone(),
        manifest_configs: template.work.manifest_configs.clone(),
        executor: template.work.executor.clone(),
        drain: template.work.drain.clone(),
        drain_policy: template.work.drain_policy,
        adopt: template.work.adopt,
        release: None,
        team: template.team.clone(),
    }
}
