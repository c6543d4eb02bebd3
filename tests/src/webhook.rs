//! An admission webhook that holds requests up.

use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use serde_json::{Value, json};

use crate::ControlPlane;

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// It takes calls and never answers. An API server has room for one.
pub struct SilentWebhook<'a> {
    api: &'a ControlPlane,
    socket: TcpListener,
}

impl<'a> SilentWebhook<'a> {
    /// Holds up writes to objects of a core resource that have these labels, or are in a
    /// namespace that has. `selector` is `objectSelector` or `namespaceSelector`.
    pub fn on(
        api: &'a ControlPlane,
        resource: &str,
        selector: &str,
        labels: Value,
    ) -> Result<Self> {
        let socket = TcpListener::bind("127.0.0.1:0")?;
        socket.set_nonblocking(true)?;
        let webhook = json!({"metadata": {"name": "silent"}, "webhooks": [{
            "name": "silent.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{}", socket.local_addr()?)},
            selector: {"matchLabels": labels},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": ["*"]}],
        }]});
        api.create(WEBHOOKS, &webhook)?;
        Ok(Self { api, socket })
    }

    /// A call that has come in. It fails when this is dropped.
    pub fn call(&self) -> Option<TcpStream> {
        self.socket.accept().ok().map(|(call, _)| call)
    }

    /// Also fails the calls that wait.
    pub fn remove(self) -> Result<()> {
        self.api.delete(&format!("{WEBHOOKS}/silent"))
    }
}
