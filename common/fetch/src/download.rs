//! Downloads a chart with Helm, as a render does.

use std::path::Path;

use pennant_api::{Problem, Reason, addon};
use pennant_render::helm::{Helm, repository};

use crate::{
    Access,
    step::{invalid, unavailable},
};

/// The version may be a range, of which Helm takes the highest.
pub(crate) async fn chart(
    helm: &Path,
    spec: &addon::Helm,
    access: &Access,
) -> Result<Vec<u8>, Problem> {
    let repo = spec.repo.as_deref();
    let repo = repo.ok_or_else(|| invalid("a range of versions or a signature needs helm.repo"))?;
    let helm = Helm::new(helm.to_owned());
    let access = repository::Access {
        login: access.login.clone(),
        ca: access.ca.clone(),
    };
    let outcome = Box::pin(repository::download(&helm, repo, spec, &access)).await;
    outcome.map_err(|problem| match problem.reason {
        Reason::ChartUnavailable => unavailable(problem.message),
        _ => problem,
    })
}
