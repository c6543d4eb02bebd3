//! Downloads a chart with Helm, as a render does.

use pennant_api::{Problem, Reason, addon};
use pennant_render::helm::{Helm, repository};

use crate::{
    Access, Tools,
    step::{invalid, unavailable},
};

/// The version may be a range, of which Helm takes the highest.
pub(crate) async fn chart(
    tools: &Tools,
    spec: &addon::Helm,
    access: &Access,
) -> Result<Vec<u8>, Problem> {
    let repo = spec.repo.as_deref();
    let repo = repo.ok_or_else(|| invalid("a range of versions or a signature needs helm.repo"))?;
    let helm = Helm::new(tools.helm.clone());
    let access = repository::Access {
        login: access.login.clone(),
        ca: access.ca.clone(),
    };
    let download = Box::pin(repository::download(&helm, repo, spec, &access));
    let outcome = tools.downloads.run(repo, download).await;
    outcome.map_err(|problem| match problem.reason {
        Reason::ChartUnavailable => unavailable(problem.message),
        _ => problem,
    })
}
