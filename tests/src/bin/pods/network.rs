//! The test's network, which has no route to the outside.
//!
//! ```text
//! bridge 192.0.2.1: API servers, DNS, helm and pennant
//!   |-- node 1, 192.0.2.11 -- NAT -- pods 10.244.1.0/24
//!   `-- node 2, 192.0.2.12 -- NAT -- pods 10.244.2.0/24
//! ```
//!
//! The bridge has a route to the hub's pods, as a service proxy needs, and none to the other pods.

use std::net::Ipv4Addr;

use anyhow::Result;
use pennant_lab::{Lab, run};
use serde_json::{Value, json};

pub const BRIDGE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// One node's place in the network.
#[derive(Clone, Copy)]
pub struct Site(pub u8);

pub fn start(lab: &Lab) -> Result<()> {
    let script = format!(
        "ip link set lo up
        ip link add lan type bridge
        ip address add {BRIDGE}/24 dev lan
        ip link set lan up"
    );
    shell(lab, &script)
}

impl Site {
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, 10 + self.0)
    }

    pub fn pods(self) -> String {
        format!("10.244.{}.0/24", self.0)
    }

    /// Connects the network namespace of the process `pid` to the bridge.
    pub fn connect(self, lab: &Lab, pid: u32) -> Result<()> {
        let (number, address, pods) = (self.0, self.address(), self.pods());
        let script = format!(
            "ip link add node{number} type veth peer name eth0 netns {pid}
            ip link set node{number} master lan up
            node() {{ nsenter --target {pid} --net \"$@\"; }}
            node ip link set lo up
            node ip address add {address}/24 dev eth0
            node ip link set eth0 up
            node ip route add default via {BRIDGE}
            node nft 'add table ip uplink
                add chain ip uplink out {{ type nat hook postrouting priority srcnat; }}
                add rule ip uplink out ip saddr {pods} oifname eth0 masquerade'"
        );
        shell(lab, &script)
    }

    /// Lets the API servers reach this node's pods.
    pub fn route_to_pods(self, lab: &Lab) -> Result<()> {
        shell(
            lab,
            &format!("ip route add {} via {}", self.pods(), self.address()),
        )
    }

    /// The CNI configuration for this node's pods.
    pub fn cni(self) -> Value {
        json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{
            "type": "bridge",
            "isDefaultGateway": true,
            "ipam": {"type": "host-local", "subnet": self.pods()},
        }]})
    }
}

fn shell(lab: &Lab, script: &str) -> Result<()> {
    let mut sh = lab.command("sh");
    sh.args(["-ec", script]);
    run(sh, None).map(drop)
}
