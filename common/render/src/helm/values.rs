//! Hands values to Helm so that integers stay integers.
//!
//! Helm reads every number of a values file as a float, which prints as `2.0261231e+07`. Only
//! `--set` gives it an integer.

use serde_json::Value;

/// `--set` reaches no deeper than this, and no higher index than the next.
const DEPTH: usize = 30;
const INDEX: usize = 65_536;

/// Returns a `--set` for each integer that `values` and `public` agree on. Other processes can read
/// a command line, so a secret number stays as a values file gives it.
pub fn integer_flags(values: &Value, public: &Value) -> Vec<String> {
    let mut flags = Vec::new();
    walk(values, public, "", 0, &mut flags);
    flags
}

fn walk(value: &Value, public: &Value, path: &str, depth: usize, flags: &mut Vec<String>) {
    match value {
        Value::Number(number) if number.is_i64() && value == public => {
            flags.push(format!("--set={path}={number}"))
        }
        Value::Object(map) if depth <= DEPTH => {
            let dot = if depth == 0 { "" } else { "." };
            for (name, field) in map
                .iter()
                .filter(|(name, _)| !name.is_empty() && !name.contains('\0'))
            {
                walk(
                    field,
                    &public[name],
                    &format!("{path}{dot}{}", escape(name)),
                    depth + 1,
                    flags,
                );
            }
        }
        Value::Array(items) => {
            for (n, item) in items.iter().enumerate().take(INDEX) {
                walk(item, &public[n], &format!("{path}[{n}]"), depth, flags);
            }
        }
        _ => {}
    }
}

fn escape(name: &str) -> String {
    let escaped = |c: char| ".,=[\\".contains(c).then_some('\\').into_iter().chain([c]);
    name.chars().flat_map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_public_integer_gets_a_flag_and_no_secret_one_does() {
        let public = json!({"a.b,c": {"n": 20261231}, "list": [[-1], {"x": 0.5, "y": 0}], "pin": 1, "text": "1"});
        let mut values = public.clone();
        (values["pin"], values["other"]) = (json!(1234), json!(5678));
        assert_eq!(
            integer_flags(&values, &public),
            [
                r"--set=a\.b\,c.n=20261231",
                "--set=list[0][0]=-1",
                "--set=list[1].y=0"
            ]
        );
    }
}
