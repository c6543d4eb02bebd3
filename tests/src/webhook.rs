//! An admission webhook that makes requests hang.

use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use serde_json::{Value, json};

use crate::ControlPlane;

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// A webhook that accepts calls and never answers. Its name is fixed, so use one per API server.
pub struct SilentWebhook<'a> {
    api: &'a ControlPlane,
    socket: TcpListener,
}

impl<'a> SilentWebhook<'a> {
    /// Registers the webhook for writes to a core `resource`. `selector` is `objectSelector` or
    /// `namespaceSelector`, and says whether the object or its namespace must have `labels`.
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

    /// Returns a pending call from the API server, if any. Dropping the stream fails that call.
    pub fn call(&self) -> Option<TcpStream> {
        self.socket.accept().ok().map(|(call, _)| call)
    }

    /// Unregisters the webhook, and fails the calls that are pending.
    pub fn remove(self) -> Result<()> {
        self.api.delete(&format!("{WEBHOOKS}/silent"))
    }
}
