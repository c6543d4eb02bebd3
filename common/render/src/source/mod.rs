//! The kinds of source that an Addon can have, with one module for each.
//!
//! To add a kind, such as Git:
//!
//! 1. Give it a field in `pennant_api::addon::Source` and a variant in [`Origin`].
//! 2. Write a module here that fetches it and feeds its objects to a `Collector`. `manifests` is
//!    the smallest example.
//! 3. Add an arm to [`Sources::render`].

mod helm;
mod manifests;
mod template;

use std::path::PathBuf;

use pennant_api::{Problem, addon};
use tokio::sync::Semaphore;

use self::helm::Charts;
use crate::{Inputs, Rendered, agent::Agent, layers::Origin, store::Store};

/// Each kind of source has this limit to itself, so that a slow kind holds up no other.
const RENDERS_AT_ONCE: usize = 4;

pub enum SourceOutput<'a> {
    Rendered(Rendered),
    /// A chart also depends on its release, so the caller goes on with `Renderer::chart`.
    Chart(&'a addon::Helm),
}

pub struct Sources {
    pub store: Store,
    pub charts: Charts,
    template_renders: Semaphore,
    manifest_renders: Semaphore,
}

impl Sources {
    pub fn new(store: Store, helm: PathBuf) -> Self {
        Self {
            store,
            charts: Charts::new(helm),
            template_renders: Semaphore::new(RENDERS_AT_ONCE),
            manifest_renders: Semaphore::new(RENDERS_AT_ONCE),
        }
    }

    pub async fn render<'a>(
        &self,
        inputs: &Inputs<'a>,
        agent: &Agent,
    ) -> Result<SourceOutput<'a>, Problem> {
        Ok(SourceOutput::Rendered(match inputs.choice.origin {
            Origin::Literal(workload) => self.manifests(inputs, workload).await?,
            Origin::Template(text) => self.template(inputs, text, agent).await?,
            Origin::Chart(chart) => return Ok(SourceOutput::Chart(chart)),
        }))
    }
}
