//! Completes the commands that a screen offers, so that they act where it looked.

use std::sync::OnceLock;

use crate::flags::Connection;

/// The flags that chose the cluster which this process shows.
static CONNECTION: OnceLock<Vec<(&str, String)>> = OnceLock::new();

/// Makes every offered command name this connection. Without its `--context`, a pasted command
/// could act on an Addon of the same name on another hub.
pub fn aim_at(connection: &Connection) {
    let kubeconfig = connection
        .kubeconfig
        .as_ref()
        .map(|it| it.display().to_string());
    let given = [
        ("kubeconfig", kubeconfig),
        ("context", connection.context.clone()),
    ];
    CONNECTION.get_or_init(|| {
        given
            .into_iter()
            .filter_map(|(flag, it)| Some((flag, it?)))
            .collect()
    });
}

pub fn aimed(command: String) -> String {
    with_flags(command, CONNECTION.get().map_or(&[], Vec::as_slice))
}

fn with_flags(command: String, flags: &[(&str, String)]) -> String {
    let is_for_managed = command.contains(" --context ");
    flags.iter().fold(command, |command, (flag, value)| {
        let flag = if is_for_managed && *flag == "context" {
            "hub-context"
        } else {
            flag
        };
        match value
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c))
        {
            true => format!("{command} --{flag} {value}"),
            false => format!("{command} --{flag} '{}'", value.replace('\'', r"'\''")),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_names_the_hub_that_was_shown() {
        let aimed = |command: &str| with_flags(command.into(), &[("context", "it's".into())]);
        assert_eq!(aimed("undo dns"), r"undo dns --context 'it'\''s'");
        assert!(aimed("doctor --context edge").starts_with("doctor --context edge --hub-context "));
    }
}
