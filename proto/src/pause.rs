//! Converts a pause between its API type and its message.

use pennant_api::pause::{Pause, Scope};

use crate::v1;

impl From<&Pause> for v1::Pause {
    fn from(pause: &Pause) -> Self {
        let pause = pause.clone();
        Self {
            id: pause.id,
            scope: pause.scope.name().to_owned(),
            value: pause.value,
            until: pause.until,
            by: pause.by,
            reason: pause.reason,
            since: pause.since,
        }
    }
}

impl From<&v1::Pause> for Pause {
    fn from(pause: &v1::Pause) -> Self {
        let pause = pause.clone();
        Self {
            id: pause.id,
            // A scope from a newer hub still pauses.
            scope: match pause.scope.as_str() {
                "ManagedCluster" => Scope::ManagedCluster,
                "Addon" => Scope::Addon,
                _ => Scope::ManifestWork,
            },
            object: None,
            value: pause.value,
            until: pause.until,
            by: pause.by,
            reason: pause.reason,
            since: pause.since,
        }
    }
}

#[cfg(test)]
mod tests {
    use pennant_api::pause::ANNOTATIONS;

    use super::*;

    #[test]
    fn a_pause_survives_the_trip_through_its_message() {
        let annotations = ANNOTATIONS
            .map(|key| (key.to_owned(), key.to_owned()))
            .into();
        for scope in [Scope::ManifestWork, Scope::ManagedCluster, Scope::Addon] {
            let pause = Pause::read(scope, Some(&annotations)).unwrap();
            assert_eq!(Pause::from(&v1::Pause::from(&pause)), pause);
        }
    }
}
