//! Carries out `spec.adopt`, so that removing the tool that installed the objects deletes nothing.

use std::collections::BTreeMap;

use futures::FutureExt;
use pennant_api::{Reason, options::Tool};
use pennant_runtime::client::Request;

use super::{
    error::Failure,
    mapping::MappedObject,
    object::ObjectReconciler,
    run::{self, ReconcileRun},
    status::ObjectResult,
};
use crate::{cluster::ApiResult, drift::foreign_owner, live_object::LiveObject};

/// Prepares the adoption, and returns whether the run can go on. It must come before any write,
/// since a write removes the annotations that lead to Helm's release records.
pub async fn prepare(run: &ReconcileRun<'_>, objects: &[MappedObject<'_>]) -> ApiResult<bool> {
    let tool = run.desired.options.adopt;
    if tool.is_some() && run.state().release.adopted != tool {
        // An implied namespace may belong to another release, so it is not adopted.
        let own: Vec<&MappedObject<'_>> = (objects.iter())
            .filter(|it| !it.is_read_only() && !it.item.implied)
            .collect();
        if tool == Some(Tool::Helm) && !retire_release(run, &own).await? {
            return Ok(false);
        }
        run.state().inventory.invalidate(|_| true);
    }
    run.state().release.adopted = tool;
    Ok(true)
}

async fn retire_release(run: &ReconcileRun<'_>, objects: &[&MappedObject<'_>]) -> ApiResult<bool> {
    let found = run::concurrently(objects, |mapped| {
        let read = Request::get(mapped.served.path(&mapped.key));
        async move {
            match run.client().send::<LiveObject>(read).await {
                Err(error) if error.is_not_found() => Ok(None),
                other => Ok(foreign_owner::helm_release(&other?)),
            }
        }
        .boxed()
    });
    let mut releases = BTreeMap::new();
    for (mapped, release) in objects.iter().zip(found.await) {
        let release: ApiResult<Option<(String, String)>> = release;
        releases.extend(release?.map(|it| (it, mapped)));
    }
    let is_single = check_single(releases.keys());
    let Some(((namespace, name), mapped)) = releases.pop_first() else {
        return Ok(true);
    };
    // Helm has installed the release, so the hooks to run are those of an upgrade.
    run.state().release.installed = true;
    run.save().await?;
    let mut object = ObjectReconciler::begin(run, &mapped.key, mapped.served);
    let outcome = match is_single {
        Ok(()) => object.move_records(&namespace, &name).await,
        Err(failure) => Err(failure.into()),
    };
    let state = outcome.err().map(|error| object.handle_error(error));
    object.end();
    let result = state.map(|state| ObjectResult::new(mapped.key.clone(), false, state));
    let is_done = result.is_none();
    run.report(result);
    Ok(is_done)
}

/// Fails if there is more than one release. Each is given by its namespace and name.
fn check_single<'a>(releases: impl Iterator<Item = &'a (String, String)>) -> Result<(), Failure> {
    let all = Vec::from_iter(releases.map(|(namespace, name)| format!("{namespace}/{name}")));
    if all.len() <= 1 {
        return Ok(());
    }
    let message = format!(
        "the work's objects are of several Helm releases ({}); adopt each into a work of its own",
        all.join(", ")
    );
    Err(Failure::permanent(Reason::SeveralReleases, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_of_several_releases_are_refused() {
        let releases = ["a", "b"].map(|name| ("ns".to_owned(), name.to_owned()));
        assert_eq!(check_single(releases[..0].iter()), Ok(()));
        assert_eq!(check_single(releases[..1].iter()), Ok(()));
        let failure = check_single(releases.iter()).unwrap_err();
        assert!(!failure.transient && failure.problem.message.contains("(ns/a, ns/b)"));
    }
}
