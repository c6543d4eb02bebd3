//! Takes secrets, and a container's own output, out of the messages of pods and Events. Pure.

use pennant_api::text::clip;
use serde_json::{Value, json};

use crate::{
    cluster::owners::Root,
    registry::WorkView,
    tunnel::{Mask, Relation, Scope},
};

const MESSAGE_BYTES: usize = 400;
/// With these reasons, the kubelet quotes what a probe or a lifecycle hook has printed.
const WITH_OUTPUT: [&str; 5] = [
    "Unhealthy",
    "ProbeWarning",
    "FailedPostStartHook",
    "FailedPreStopHook",
    "PostStartHookError",
];
const PROBES: [&str; 3] = ["Liveness probe", "Readiness probe", "Startup probe"];
const LEFT_OUT: &str = "(the output needs the agent's --allow-logs)";

pub struct Redactor {
    scope: Scope,
    allow_logs: bool,
}

impl Redactor {
    pub fn new(view: WorkView, allow_logs: bool) -> Self {
        Self {
            scope: Scope::new(view),
            allow_logs,
        }
    }

    /// `live` is the object that the messages are about. It may hold an older revision's secrets.
    pub fn for_object(&self, root: &Root, live: &Value) -> ObjectRedactor {
        ObjectRedactor {
            mask: self.scope.mask(root, Relation::Event, live),
            allow_logs: self.allow_logs,
        }
    }
}

pub struct ObjectRedactor {
    mask: Mask,
    allow_logs: bool,
}

impl ObjectRedactor {
    pub fn message(&self, reason: &str, message: &str) -> String {
        if !self.allow_logs && WITH_OUTPUT.contains(&reason) {
            let probe = PROBES.into_iter().find(|probe| message.starts_with(probe));
            return probe.map_or(LEFT_OUT.to_owned(), |probe| format!("{probe} {LEFT_OUT}"));
        }
        let mut event = json!({"message": message.trim()});
        self.mask.hide_object(&mut event);
        // Clipping comes last, since a part of a secret would not be recognized.
        clip(event["message"].as_str().unwrap_or_default(), MESSAGE_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use pennant_api::names;
    use pennant_manifest::secret_fields::SecretFields;

    use super::*;

    fn redactor(allow_logs: bool) -> ObjectRedactor {
        let mark =
            json!({"spec": {"template": {"spec": {"containers": {"name=app": {"args": true}}}}}});
        let pod =
            |secret: &str| json!({"spec": {"containers": [{"name": "app", "args": [secret]}]}});
        let root = json!({
            "metadata": {"annotations": {names::SECRET: mark.to_string()}},
            "spec": {"template": pod("hunter2hunter2")},
        });
        let fields = SecretFields::of(&root);
        let mask = Mask::new(Relation::Event, fields, &[root], &pod("older"));
        ObjectRedactor { mask, allow_logs }
    }

    #[test]
    fn secrets_are_always_cut_and_output_is_shown_only_with_logs() {
        let probe = "Readiness probe failed: bad hunter2hunter2\n";
        for (allow_logs, reason, message, wanted) in [
            (
                false,
                "Failed",
                "not hunter2hunter2 or older",
                "not (hidden) or (hidden)",
            ),
            (
                true,
                "Unhealthy",
                probe,
                "Readiness probe failed: bad (hidden)",
            ),
            (
                false,
                "Unhealthy",
                probe,
                &format!("Readiness probe {LEFT_OUT}"),
            ),
            (false, "ProbeWarning", "printed", LEFT_OUT),
            (false, "FailedPreStopHook", "hook failed: printed", LEFT_OUT),
        ] {
            assert_eq!(redactor(allow_logs).message(reason, message), wanted);
        }
    }

    #[test]
    fn clipping_leaves_no_part_of_a_secret() {
        for length in MESSAGE_BYTES - 20..MESSAGE_BYTES {
            let message = format!("{} hunter2hunter2 and more", "x".repeat(length));
            let shown = redactor(true).message("Failed", &message);
            assert!(
                shown.len() <= MESSAGE_BYTES && !shown.contains("hu"),
                "{shown}"
            );
        }
    }
}
