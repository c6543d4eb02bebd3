//! Formats one work for `pennant status`. It does no I/O.

use pennant_api::text::printable;

use crate::{
    ops::{
        fleet::{versions, work_details::WorkDetails},
        target::Target,
    },
    output,
};

/// `patched` says how to remove the work's patches, if it has any.
pub fn render(target: &Target, details: WorkDetails, patched: Option<String>) -> String {
    let WorkDetails {
        assessment,
        conditions,
        resources,
        omitted_resources,
    } = details;
    let (name, state) = (&assessment.name, assessment.state);
    let mut head = vec![match (target, &assessment.work) {
        (Target::Cluster(cluster), Some(work)) => {
            format!(
                "{name} on {cluster}, generation {}: {state}",
                work.generation
            )
        }
        _ => format!("{name} on this cluster: {state}"),
    }];
    // The conditions below say the rest.
    if assessment
        .work
        .as_ref()
        .is_some_and(|work| work.state != state)
    {
        head.push(printable(&assessment.note));
    }
    head.extend(assessment.applied().map(|applied| {
        printable(&format!(
            "It has run {} since {}.",
            versions::label(applied),
            applied.since
        ))
    }));
    let mut sections = vec![head.join("\n")];
    if !conditions.is_empty() {
        let rows = conditions.into_iter().map(|c| {
            [
                c.kind,
                format!("{:?}", c.status),
                c.reason.to_string(),
                c.message,
            ]
        });
        sections.push(output::table(
            ["CONDITION", "STATUS", "REASON", "MESSAGE"],
            rows,
        ));
    }
    if !resources.is_empty() {
        let rows = resources.into_iter().map(|entry| {
            let feedback = entry
                .feedback
                .iter()
                .map(|(name, value)| format!("{name}={value}"));
            let notes: Vec<String> = Some(entry.message)
                .filter(|text| !text.is_empty())
                .into_iter()
                .chain(feedback)
                .collect();
            [
                entry.kind,
                entry.namespace,
                entry.name,
                format!("{:?}", entry.state),
                notes.join(" "),
            ]
        });
        sections.push(output::table(
            ["KIND", "NAMESPACE", "NAME", "STATE", "NOTE"],
            rows,
        ));
    }
    sections.extend(
        (omitted_resources > 0).then(|| format!("{omitted_resources} more are not listed.")),
    );
    sections.extend(patched.map(|how| printable(&format!("It is patched: {how}."))));
    let next = assessment
        .next
        .iter()
        .filter(|it| !it.starts_with("pennant status "));
    sections.push(Vec::from_iter(next.map(|command| format!("Next: {command}"))).join("\n"));
    sections.join("\n\n")
}
