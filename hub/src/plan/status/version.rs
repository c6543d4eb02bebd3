//! Which version a generated work's cluster has applied.

use pennant_api::{
    addon::{Pin, Revision},
    condition::{self, APPLIED},
    status::WorkStatus,
    version::{self, AppliedVersion},
};

use crate::model::Work;

/// `status` is the work's next status, and `revisions` are its Addon's. The last applied version
/// stays until the cluster has applied another in full.
pub fn applied(
    work: &Work,
    status: &WorkStatus,
    revisions: &[Revision],
) -> Option<Box<AppliedVersion>> {
    let provenance = work.provenance.as_ref()?;
    let find = |digest: &str| revisions.iter().find(|it| it.digest == digest);
    let mut last = work.status.applied.clone();
    if let Some(last) = &mut last {
        last.revision = find(&last.revision_digest).map_or(last.revision, |it| it.number);
    }
    let done = condition::find_true(&status.conditions, APPLIED).filter(|_| work.is_intact());
    let Some(done) = done else { return last };
    if provenance.is_emptied() {
        return None;
    }
    let source = provenance.source.as_ref();
    let chart = source.and_then(|it| it.chart.clone());
    let is_same = last
        .as_ref()
        .is_some_and(|it| it.revision_digest == provenance.revision);
    let Some(revision) = find(&provenance.revision) else {
        // The revision is older than the history, or so new that the cache lacks it.
        return last.filter(|_| is_same);
    };
    let pin = source.and_then(|source| {
        (revision.pins.iter()).find(|pin| pin.in_override == source.in_override)
    });
    let commit = pin.and_then(commit_of).unwrap_or_default();
    let updated = Some(format!("{:.0}", provenance.updated));
    let since = match last.filter(|it| {
        is_same && it.chart == chart && (it.commit == commit || updated <= Some(it.since.clone()))
    }) {
        Some(last) => last.since,
        // Applied stays True through an update that the agent finishes at once.
        None => updated.max(done.last_transition_time.clone())?,
    };
    Some(Box::new(AppliedVersion {
        revision: revision.number,
        revision_digest: revision.digest.clone(),
        version: version::describe(chart.as_ref(), &commit),
        chart,
        commit,
        since,
    }))
}

fn commit_of(pin: &Pin) -> Option<String> {
    match (&pin.source.git, &pin.source.oci) {
        (Some(git), _) => git.reference.commit.clone(),
        (None, oci) => oci.as_ref()?.reference.digest.clone(),
    }
}

#[cfg(test)]
mod tests {
    use pennant_api::{Reason, condition::Condition, version::ChartVersion};
    use serde_json::json;

    use super::*;
    use crate::model::{
        RenderAnnotations, RenderedSource,
        fixtures::{app, cluster},
    };

    fn revision(number: i64, digest: &str) -> Revision {
        let git =
            |commit| json!({"git": {"url": "https://example.com/a", "ref": {"commit": commit}}});
        let pins = json!([
            {"from": git("main"), "content": {}},
            {"override": 0, "from": git("pinned"), "content": {}},
        ]);
        let all = json!({"number": number, "digest": digest, "created": "", "source": "", "outcome": "Good", "pins": pins});
        serde_json::from_value(all).unwrap()
    }

    fn give(work: &mut Work, revision: &str, in_override: Option<usize>, at: &str) {
        let chart = Some(ChartVersion::new("dns", revision, ""));
        work.provenance = Some(RenderAnnotations {
            revision: revision.into(),
            spec: work.generated(),
            updated: format!("2030-01-01T{at}:00Z").parse().unwrap(),
            source: Some(RenderedSource { in_override, chart }),
            ..RenderAnnotations::default()
        });
    }

    fn report(work: &mut Work, is_applied: bool, revisions: &[Revision]) -> String {
        let status = WorkStatus {
            conditions: vec![Condition::new(APPLIED, is_applied, Reason::Applied, "")],
            ..WorkStatus::default()
        };
        work.status.applied = applied(work, &status, revisions);
        let words = |it: &AppliedVersion| {
            format!("{} {} since {}", it.revision, it.version, &it.since[11..16])
        };
        work.status
            .applied
            .as_deref()
            .map(words)
            .unwrap_or_default()
    }

    #[test]
    fn the_version_is_the_last_that_was_applied_in_full() {
        let (mut cluster, both) = (cluster(), [revision(1, "a"), revision(2, "b")]);
        let work = app(&mut cluster);
        give(work, "a", None, "01:00");
        assert_eq!(report(work, false, &both), "");
        assert_eq!(report(work, true, &both), "1 dns a at main since 01:00");

        give(work, "b", None, "02:00");
        assert_eq!(report(work, false, &both), "1 dns a at main since 01:00");
        give(work, "a", None, "03:00");
        assert_eq!(report(work, true, &both), "1 dns a at main since 01:00");
        let undone = [revision(2, "b"), revision(3, "a")];
        assert_eq!(report(work, true, &undone), "3 dns a at main since 01:00");
        assert_eq!(report(work, true, &[]), "3 dns a at main since 01:00");

        give(work, "b", Some(0), "04:00");
        assert_eq!(report(work, true, &both), "2 dns b at pinned since 04:00");
        work.provenance.as_mut().unwrap().inputs = RenderAnnotations::EMPTIED.into();
        assert_eq!(report(work, true, &both), "");
    }
}
