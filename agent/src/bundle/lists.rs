//! Makes the keys unique in the keyed lists of built-in kinds. kubectl accepts duplicates that
//! server-side apply refuses or mixes up. Pure.

use std::collections::HashSet;

use serde_json::Value;

pub fn normalise(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Object(map) => {
            for (name, field) in map {
                match (name.as_str(), &mut *field) {
                    ("env", Value::Array(items)) => shadow_variables(items),
                    ("ports", Value::Array(items)) => separate_ports(items),
                    ("hostAliases", Value::Array(items)) => join_aliases(items),
                    ("imagePullSecrets" | "secrets" | "finalizers", Value::Array(items)) => {
                        drop_repeats(items)
                    }
                    // A CRD's schema holds other programs' values.
                    ("openAPIV3Schema", _) => {}
                    _ => normalise(field),
                }
            }
        }
        _ => {}
    }
}

fn drop_repeats(items: &mut Vec<Value>) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
}

/// Keeps the last value of each variable. An earlier value that `$(NAME)` reads is renamed.
fn shadow_variables(env: &mut Vec<Value>) {
    let (mut seen, mut unused) = (HashSet::new(), HashSet::new());
    let names: Vec<Option<String>> = (env.iter())
        .map(|item| item["name"].as_str().map(str::to_owned))
        .collect();
    for (n, name) in names.iter().enumerate().rev() {
        let Some(name) = name.as_ref().filter(|name| !seen.insert(*name)) else {
            continue;
        };
        let renamed = format!("{name}_SHADOWED_{n}");
        let (from, to) = (format!("$({name})"), format!("$({renamed})"));
        let mut is_read = false;
        for (later, its_name) in env.iter_mut().zip(&names).skip(n + 1) {
            if let Some(Value::String(text)) = later.get_mut("value") {
                // `$$` is an escaped dollar.
                let parts: Vec<String> = text
                    .split("$$")
                    .map(|part| part.replace(&from, &to))
                    .collect();
                is_read |= std::mem::replace(text, parts.join("$$")) != *text;
            }
            if its_name.as_ref() == Some(name) {
                break;
            }
        }
        match is_read {
            true => env[n]["name"] = renamed.into(),
            false => drop(unused.insert(n)),
        }
    }
    let all = std::mem::take(env).into_iter().enumerate();
    env.extend(
        all.filter(|(n, _)| !unused.contains(n))
            .map(|(_, item)| item),
    );
}

/// A port is known by its number and its protocol. Where two share a number, one that leaves the
/// protocol to the default would be taken for the other.
fn separate_ports(ports: &mut Vec<Value>) {
    let number = |port: &Value| port.get("port").or(port.get("containerPort")).cloned();
    let mut seen = HashSet::new();
    let shared: HashSet<Value> = (ports.iter().filter_map(number))
        .filter(|number| !seen.insert(number.clone()))
        .collect();
    for port in ports.iter_mut().filter(|port| port["protocol"].is_null()) {
        if number(port).is_some_and(|number| shared.contains(&number)) {
            port["protocol"] = "TCP".into();
        }
    }
    drop_repeats(ports);
}

fn join_aliases(aliases: &mut Vec<Value>) {
    for alias in std::mem::take(aliases) {
        let first = aliases.iter_mut().find(|first| first["ip"] == alias["ip"]);
        match first.and_then(|first| first.get_mut("hostnames")?.as_array_mut()) {
            Some(names) => {
                names.extend(alias["hostnames"].as_array().into_iter().flatten().cloned())
            }
            None => aliases.push(alias),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn env(pairs: &[(&str, &str)]) -> Value {
        let items = pairs
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}));
        json!({"containers": [{"env": Vec::from_iter(items)}]})
    }

    fn normal(mut value: Value) -> Value {
        normalise(&mut value);
        value
    }

    #[test]
    fn a_repeated_variable_gives_the_container_the_same_values() {
        assert_eq!(
            normal(env(&[
                ("A", "1"),
                ("B", "$$(A)"),
                ("A", "2"),
                ("C", "$(A)")
            ])),
            env(&[("B", "$$(A)"), ("A", "2"), ("C", "$(A)")])
        );
        assert_eq!(
            normal(env(&[
                ("P", "a"),
                ("P", "$(P):b"),
                ("Q", "$(P)"),
                ("P", "c")
            ])),
            env(&[
                ("P_SHADOWED_0", "a"),
                ("P_SHADOWED_1", "$(P_SHADOWED_0):b"),
                ("Q", "$(P_SHADOWED_1)"),
                ("P", "c")
            ])
        );
    }

    #[test]
    fn other_repeats_are_joined() {
        let alias = |names: &[&str]| json!({"ip": "10.0.0.1", "hostnames": names});
        let (secret, port) = (
            json!({"name": "s"}),
            json!({"containerPort": 1, "protocol": "TCP"}),
        );
        assert_eq!(
            normal(
                json!({"hostAliases": [alias(&["a"]), alias(&["b"])], "imagePullSecrets": [secret, secret], "ports": [{"containerPort": 1}, port]})
            ),
            json!({"hostAliases": [alias(&["a", "b"])], "imagePullSecrets": [secret], "ports": [port]})
        );
    }
}
