//! Works out what an object holds that its replacement needs: quota, and a Service's addresses.

use std::collections::HashMap;

use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::client;
use serde_json::Value;

use crate::drift;

/// Returns a Service's cluster IPs and node ports.
pub fn addresses(service: &Value) -> Vec<&Value> {
    let spec = &service["spec"];
    let list = |name: &str| spec[name].as_array().into_iter().flatten();
    (list("ports").map(|port| &port["nodePort"]))
        .chain(list("clusterIPs"))
        .chain([&spec["clusterIP"], &spec["healthCheckNodePort"]])
        .filter(|it| !it.is_null() && *it != 0 && *it != "" && *it != "None")
        .collect()
}

/// Returns the manifest for a dry-run create while `live` exists. The server allocates addresses
/// before it validates, so a clash with the old Service would hide every other fault.
pub fn without_addresses_of(key: &ObjectRef, manifest: &Value, live: &Value) -> Value {
    let mut trial = manifest.clone();
    if !key.is("", "Service") {
        return trial;
    }
    let (held, spec) = (addresses(live), &manifest["spec"]);
    let is_held = |value: &Value| held.contains(&value);
    // An address that is invalid in the new spec is kept, so that the dry run fails.
    let ports = spec["ports"].as_array().map_or(&[][..], Vec::as_slice);
    let socket = |port: &Value| {
        (
            port["nodePort"].as_u64(),
            port["protocol"].as_str().unwrap_or("TCP").to_owned(),
        )
    };
    let has_node_ports = spec["type"] == "NodePort" || spec["type"] == "LoadBalancer";
    let mut freed = Vec::new();
    for (n, port) in ports.iter().enumerate() {
        let is_single = ports.iter().filter(|it| socket(it) == socket(port)).count() == 1;
        if has_node_ports && is_single && is_held(&port["nodePort"]) {
            freed.push(format!("/spec/ports/{n}/nodePort"));
        }
    }
    if spec["type"] == "LoadBalancer"
        && spec["externalTrafficPolicy"] == "Local"
        && is_held(&spec["healthCheckNodePort"])
    {
        freed.push("/spec/healthCheckNodePort".to_owned());
    }
    let stays = |field: &str| drift::covers(live["spec"].get(field), &spec[field]);
    if spec["type"] != "ExternalName"
        && is_held(&spec["clusterIP"])
        && stays("clusterIPs")
        && stays("ipFamilies")
    {
        freed.extend(["/spec/clusterIP", "/spec/clusterIPs"].map(str::to_owned));
    }
    for pointer in freed {
        trial.pointer_mut(&pointer).map(Value::take);
    }
    trial
}

/// The server names the quota only in its message, as in
/// `exceeded quota: q, requested: pods=1, used: pods=2, limited: pods=2`.
fn quota_message(error: &client::Error) -> Option<&str> {
    match error {
        client::Error::Api(status) if status.code == 403 => {
            Some(status.message.split_once("exceeded quota: ")?.1)
        }
        _ => None,
    }
}

pub fn is_over_quota(error: &client::Error) -> bool {
    quota_message(error).is_some()
}

/// Whether a dry run was refused only for the quota that `live` takes up. Quotas are checked last,
/// so the manifest is valid.
pub fn fits_once_deleted(
    key: &ObjectRef,
    manifest: &Value,
    live: &Value,
    error: &client::Error,
) -> bool {
    quota_message(error).is_some_and(is_within_limits)
        && needs_no_more(key, &manifest["spec"], &live["spec"])
}

/// Whether usage is within the quota. If it is not, a deleted object could not be created again.
fn is_within_limits(message: &str) -> bool {
    let amounts = |part: &str| -> Option<HashMap<&str, f64>> {
        let list = message.split(", ").find_map(|it| it.strip_prefix(part))?;
        let pairs = list.split(',').map(|pair| pair.split_once('='));
        pairs
            .map(|pair| Some((pair?.0, quantity(pair?.1)?)))
            .collect()
    };
    amounts("used: ")
        .zip(amounts("limited: "))
        .is_some_and(|(used, limited)| {
            (used.iter()).all(|(name, used)| {
                *used > 0.0 && limited.get(name).is_some_and(|limit| used <= limit)
            })
        })
}

fn quantity(text: &str) -> Option<f64> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |letters: &str, letter: &str| Some(i32::try_from(letters.find(letter)?).ok()? + 1);
    let unit = match suffix.strip_suffix('i') {
        _ if suffix.is_empty() => 1.0,
        _ if suffix == "m" => 0.001,
        Some(letter) => 1024_f64.powi(power("KMGTPE", letter)?),
        None => 1000_f64.powi(power("kMGTPE", suffix)?),
    };
    Some(number.parse::<f64>().ok()? * unit)
}

fn needs_no_more(key: &ObjectRef, wanted: &Value, live: &Value) -> bool {
    let each = |spec: &Value, list: &str, field: &str| -> Value {
        let items = spec[list].as_array().into_iter().flatten();
        items.map(|item| item[field].clone()).collect()
    };
    let ports = |spec: &Value| spec["ports"].as_array().map_or(0, Vec::len);
    match (key.group.as_str(), key.kind.as_str()) {
        ("", "Service") => wanted["type"].as_str().is_none_or(|it| {
            it == "ClusterIP" || (live["type"] == it && ports(wanted) <= ports(live))
        }),
        ("", "Pod") => {
            drift::covers(live.get("priorityClassName"), &wanted["priorityClassName"])
                && ["containers", "initContainers"].iter().all(|list| {
                    drift::covers(
                        Some(&each(live, list, "resources")),
                        &each(wanted, list, "resources"),
                    )
                })
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_quota_has_room_for_a_successor_and_an_overdrawn_one_has_none() {
        let fits = |used: &str, limited: &str| {
            is_within_limits(&format!(
                "q, requested: pods=1, used: {used}, limited: {limited}"
            ))
        };
        assert!(fits("pods=2", "pods=2"));
        assert!(fits("cpu=1500m,memory=1000Mi", "cpu=2,memory=1Gi"));
        assert!(!fits("pods=3", "pods=2"));
        assert!(!fits("pods=0", "pods=0"));
        assert!(!fits("cpu=1,memory=1Gi", "cpu=1,memory=1G"));
        assert!(!fits("pods=many", "pods=2"));
    }
}
