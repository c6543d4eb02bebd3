//! The kinds of source that an Addon can have, with one module for each.
//!
//! A source that has to be fetched, such as Git, never gets here. The hub turns it into stored
//! manifests or a stored chart first.

mod agent;
mod helm;
mod manifests;
mod template;

use std::path::PathBuf;

use pennant_api::{Problem, addon};
use tokio::sync::Semaphore;

use self::helm::Charts;
use crate::{Inputs, Rendered, agent::Agent, layers::Origin, problem, store::Store};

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
            Origin::Agent(spec) => agent::render(inputs, spec)?,
            Origin::Unresolved => {
                return Err(problem::failed(
                    "only the hub can fetch this source; `pennant plan` shows what it gives",
                ));
            }
            Origin::Chart(chart) => return Ok(SourceOutput::Chart(chart)),
        }))
    }
}
