//! Builds the pause that a restore sets. It does no I/O.

use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::{
    cluster::{ClusterSpec, ManagedCluster},
    pause::{self, Pause, Scope},
};
use serde_json::{Map, Value, json};

const RESTORED: &str = "restored from the backup of";

/// Pauses an object with no expiry. An earlier pause keeps its author, and is quoted in the reason.
pub fn set(metadata: &mut ObjectMeta, scope: Scope, backup: Timestamp, now: Timestamp) {
    let annotations = metadata.annotations.get_or_insert_default();
    let own = Pause::read(scope, Some(annotations))
        .filter(|own| own.in_force(backup) && !own.is_from_restore());
    let mut reason = format!("{RESTORED} {backup:.0}; read `pennant diff` before you resume");
    match &own {
        Some(own) if came_from_a_restore(own) => reason = own.reason.clone().unwrap_or_default(),
        Some(own) => reason += &format!(". Before that it was {}", own.describe()),
        None => {}
    }
    let by = own.map_or(Some(pause::RESTORER.to_owned()), |own| own.by);
    annotations.retain(|name, _| !pause::ANNOTATIONS.contains(&name.as_str()));
    annotations.extend(pause::annotations_without_expiry(
        by.as_deref(),
        &reason,
        now,
    ));
}

/// Returns a paused ManagedCluster for a cluster that joined after the backup was made.
pub fn paused_late_joiner(name: &str, now: Timestamp) -> ManagedCluster {
    let mut cluster = ManagedCluster::new(name, ClusterSpec::default());
    let reason =
        format!("{RESTORED} a time before it joined; read `pennant diff` before you resume");
    cluster.metadata.annotations = Some(pause::annotations_without_expiry(
        Some(pause::RESTORER),
        &reason,
        now,
    ));
    cluster
}

/// Returns true even if the restore's pause replaced a person's, and so has their name on it.
pub fn came_from_a_restore(pause: &Pause) -> bool {
    (pause.reason.as_ref()).is_some_and(|reason| reason.starts_with(RESTORED))
}

/// Returns the annotations for a merge patch that replaces any pause with that of `paused`.
pub fn patch(paused: &ObjectMeta) -> Map<String, Value> {
    let value = |name: &str| json!(paused.annotations.as_ref().and_then(|all| all.get(name)));
    Map::from_iter(pause::ANNOTATIONS.map(|name| (name.to_owned(), value(name))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKUP: Timestamp = Timestamp::constant(1_000, 0);

    fn restored(annotations: &[(&str, &str)], times: usize) -> Pause {
        let mut metadata = ObjectMeta::default();
        let annotations = annotations
            .iter()
            .map(|(k, v)| (k.to_string(), v.to_string()));
        metadata.annotations = Some(annotations.collect());
        for _ in 0..times {
            set(&mut metadata, Scope::ManagedCluster, BACKUP, BACKUP);
        }
        let pause = Pause::read(Scope::ManagedCluster, metadata.annotations.as_ref()).unwrap();
        assert!(pause.stops_writes(Timestamp::MAX));
        pause
    }

    #[test]
    fn no_earlier_annotation_ends_or_weakens_it() {
        let over = (pause::UNTIL, "1970-01-01T00:00:01Z");
        for annotations in [
            &[][..],
            &[(pause::PAUSED, "false")],
            &[over],
            &[(pause::PAUSED, "true"), over],
        ] {
            assert!(
                restored(annotations, 1).is_from_restore()
                    && restored(annotations, 2).is_from_restore()
            );
        }
    }

    #[test]
    fn a_persons_pause_stays_theirs() {
        let own = [
            (pause::PAUSED, "render"),
            (pause::UNTIL, "2030-01-01T00:00:00Z"),
            (pause::BY, "admin"),
            (pause::REASON, "a fix"),
        ];
        let pause = restored(&own, 1);
        assert_eq!(
            (pause.by.as_deref(), &pause),
            (Some("admin"), &restored(&own, 2))
        );
        let reason = pause.reason.unwrap();
        assert!(
            reason.starts_with(RESTORED)
                && reason.ends_with("by admin until 2030-01-01T00:00:00Z: a fix")
        );
        assert!(!restored(&own[..1], 1).is_from_restore());
    }
}
