//! What the API server's audit log must not show.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use pennant_lab::AuditEvent;

use crate::model::NAMESPACE;

#[derive(Debug, Default)]
pub struct Tally {
    pub faults: BTreeMap<&'static str, usize>,
    pub actions: usize,
    /// Acknowledged pauses that were checked, and hand edits made under them.
    pub pauses: usize,
    pub edits_under_pause: usize,
    /// The agent's writes and deletes that were checked.
    pub writes: usize,
    pub deletes: usize,
}

/// From when the test saw a pause acknowledged until just before it lifted it.
#[derive(Debug)]
pub struct Window {
    pub what: String,
    pub objects: BTreeSet<String>,
    pub start: Timestamp,
    pub end: Timestamp,
}

pub fn is_object_write(event: &AuditEvent) -> bool {
    event.is_write() && event.namespace == NAMESPACE && event.resource != "events"
}

/// Writes that started, or were still in flight, during a window.
pub fn paused_writes(writes: &[AuditEvent], windows: &[Window]) -> Vec<String> {
    let during = |write: &AuditEvent, window: &Window| {
        window.objects.contains(&write.name)
            && write.received < window.end
            && write.completed.unwrap_or(write.received) > window.start
    };
    let pairs = windows
        .iter()
        .flat_map(|window| writes.iter().map(move |write| (write, window)));
    let found = pairs.filter(|(write, window)| during(write, window));
    found
        .map(|(write, window)| {
            format!(
                "{write:?} during {}, from {} to {}",
                window.what, window.start, window.end
            )
        })
        .collect()
}

pub fn is_delete(write: &AuditEvent) -> bool {
    write.verb == "delete" && write.code == Some(200)
}

/// Deletes beyond one for each time that the object had stopped being wanted by then.
pub fn unordered_deletes(
    writes: &[AuditEvent],
    dropped: &BTreeMap<String, Vec<Timestamp>>,
) -> Vec<String> {
    let mut orders: BTreeMap<&String, _> = dropped
        .iter()
        .map(|(object, times)| (object, times.iter()))
        .collect();
    let deletes = writes.iter().filter(|write| is_delete(write));
    let unordered = deletes.filter(|write| {
        orders
            .get_mut(&write.name)
            .and_then(Iterator::next)
            .is_none_or(|order| *order > write.received)
    });
    unordered
        .map(|write| format!("{write:?} was not ordered"))
        .collect()
}

#[test]
fn the_checks_catch_what_they_are_for() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let delete = |received, completed| AuditEvent {
        user: String::new(),
        impersonated_user: None,
        verb: "delete".into(),
        uri: String::new(),
        api_group: String::new(),
        resource: "configmaps".into(),
        subresource: String::new(),
        namespace: NAMESPACE.into(),
        name: "x".into(),
        code: Some(200),
        received: at(received),
        completed: Some(at(completed)),
    };
    let writes = [delete(1, 2), delete(9, 11), delete(15, 16), delete(21, 22)];
    let window = Window {
        what: String::new(),
        objects: ["x".into()].into(),
        start: at(10),
        end: at(20),
    };
    assert_eq!(paused_writes(&writes, &[window]).len(), 2);
    assert_eq!(
        unordered_deletes(&writes, &[("x".into(), vec![at(0), at(8), at(18)])].into()).len(),
        2
    );
}
