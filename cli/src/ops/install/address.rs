//! Finds the address at which the hub's Service can be reached.

use anyhow::Result;
use pennant_runtime::client::Request;
use serde_json::Value;

use super::installation::Installation;
use crate::ops::json::{items, text_at};

#[derive(Debug, PartialEq)]
pub enum Reachability {
    /// Other clusters can reach the Service at this URL.
    Outside(String),
    /// Only the hub's own cluster can reach the Service.
    Inside,
    /// The Service has no address yet, for this reason.
    Pending(&'static str),
}

pub struct Service(Value);

impl Service {
    pub async fn read(hub: &Installation) -> Result<Option<Self>> {
        let path = format!("{}/{}", hub.collection("api/v1", "services"), hub.name());
        Ok(hub.read(path).await?.map(Self))
    }

    pub async fn reachability(&self, hub: &Installation) -> Result<Reachability> {
        let nodes = match self.0["spec"]["type"] == "NodePort" {
            true => hub.list(Request::get("/api/v1/nodes")).await?,
            false => Vec::new(),
        };
        Ok(self.reachability_through(&nodes))
    }

    fn reachability_through(&self, nodes: &[Value]) -> Reachability {
        let port = &self.0["spec"]["ports"][0];
        let (found, port, lacking) = match self.0["spec"]["type"].as_str() {
            Some("LoadBalancer") => (
                items(&self.0["status"]["loadBalancer"]["ingress"])
                    .find_map(|it| it["hostname"].as_str().or(it["ip"].as_str())),
                &port["port"],
                "the Service has no address yet; if this cluster has no load balancers, use the type NodePort",
            ),
            Some("NodePort") => (
                node_address(nodes, "ExternalIP").or_else(|| node_address(nodes, "InternalIP")),
                &port["nodePort"],
                "no node that is Ready has an address for the NodePort",
            ),
            _ => return Reachability::Inside,
        };
        found.map_or(Reachability::Pending(lacking), |host| {
            Reachability::Outside(url(host, port))
        })
    }

    /// Returns the in-cluster URL, if `server` is on the same cluster as the hub.
    pub async fn url_within(&self, server: &Installation, has_dns: bool) -> Result<Option<String>> {
        let text = |pointer| text_at(&self.0, pointer);
        let (name, namespace) = (text("/metadata/name"), text("/metadata/namespace"));
        let there: Option<Value> =
            (server.read(format!("/api/v1/namespaces/{namespace}/services/{name}"))).await?;
        let host = match has_dns {
            true => format!("{name}.{namespace}.svc"),
            false => text("/spec/clusterIP").to_owned(),
        };
        Ok(there
            .filter(|there| there["metadata"]["uid"] == text("/metadata/uid"))
            .map(|_| url(&host, &self.0["spec"]["ports"][0]["port"])))
    }
}

fn node_address<'a>(nodes: &'a [Value], kind: &str) -> Option<&'a str> {
    let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
    (nodes.iter().map(|node| &node["status"]))
        .filter(|status| items(&status["conditions"]).any(is_ready))
        .flat_map(|status| items(&status["addresses"]))
        .find(|address| address["type"] == kind)?["address"]
        .as_str()
}

fn url(host: &str, port: &Value) -> String {
    match host.contains(':') {
        true => format!("https://[{host}]:{port}"),
        false => format!("https://{host}:{port}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_port_is_on_a_ready_node_and_outside_if_it_can_be() {
        let node = |ready, kind, address| {
            json!({"status": {
                "conditions": [{"type": "Ready", "status": ready}],
                "addresses": [{"type": kind, "address": address}],
            }})
        };
        let nodes = [
            node("False", "ExternalIP", "192.0.2.1"),
            node("True", "InternalIP", "fd00::2"),
            node("True", "ExternalIP", "192.0.2.3"),
        ];
        let spec = json!({"type": "NodePort", "ports": [{"port": 8443, "nodePort": 30443}]});
        let reachability =
            |count| Service(json!({"spec": spec})).reachability_through(&nodes[..count]);
        assert!(matches!(reachability(1), Reachability::Pending(_)));
        assert_eq!(
            reachability(2),
            Reachability::Outside("https://[fd00::2]:30443".into())
        );
        assert_eq!(
            reachability(3),
            Reachability::Outside("https://192.0.2.3:30443".into())
        );
    }
}
