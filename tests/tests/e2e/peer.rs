//! A fake agent, for sending the hub what a real agent never would.

use pennant_lab::{Fleet, wait};
use pennant_proto::{
    HUB_NAME,
    v1::{self, agent_message, hub_client::HubClient, hub_message::Message, report::State},
};
use rcgen::{CertificateParams, KeyPair};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Status, Streaming,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    pennant_lab::block_on(async { Ok(future.await) }).unwrap()
}

pub fn dial(fleet: &Fleet, identity: Option<Identity>) -> HubClient<Channel> {
    let published = fleet
        .hub_api
        .require("/api/v1/namespaces/pennant-system/configmaps/pennant-ca")
        .unwrap();
    let tls = ClientTlsConfig::new()
        .domain_name(HUB_NAME)
        .ca_certificate(Certificate::from_pem(
            published["data"]["ca.crt"].as_str().unwrap(),
        ));
    let tls = identity.into_iter().fold(tls, ClientTlsConfig::identity);
    let endpoint = Endpoint::from_shared(format!("https://{}", fleet.hub_addr))
        .unwrap()
        .tls_config(tls)
        .unwrap();
    HubClient::new(block_on(endpoint.connect()).unwrap())
}

pub fn token(fleet: &Fleet, cluster: &str, flags: &[&str]) -> String {
    fleet
        .pennant(&[&["token", "create", cluster], flags].concat())
        .unwrap()
        .trim()
        .to_owned()
}

pub fn enrol(fleet: &Fleet, token: &str, key: &KeyPair) -> Result<Identity, Status> {
    enrol_as(fleet, token, key, "")
}

pub fn enrol_as(fleet: &Fleet, token: &str, key: &KeyPair, name: &str) -> Result<Identity, Status> {
    let signing_request = CertificateParams::default()
        .serialize_request(key)
        .unwrap()
        .der()
        .to_vec()
        .into();
    let answer = block_on(dial(fleet, None).enrol(v1::EnrolRequest {
        token: token.into(),
        signing_request,
        cluster_name: name.into(),
        ..Default::default()
    }))?;
    Ok(Identity::from_pem(
        answer.into_inner().certificate_pem,
        key.serialize_pem(),
    ))
}

pub struct Peer {
    outbound: mpsc::Sender<v1::AgentMessage>,
    inbound: Streaming<v1::HubMessage>,
}

impl Peer {
    pub fn link(fleet: &Fleet, identity: Option<Identity>, held: &[&str]) -> Result<Self, Status> {
        let (outbound, requests) = mpsc::channel(16);
        let hello = v1::Hello {
            held: held
                .iter()
                .map(|name| (name.to_string(), vec![].into()))
                .collect(),
            ..Default::default()
        };
        outbound
            .try_send(v1::AgentMessage {
                message: Some(agent_message::Message::Hello(hello)),
            })
            .unwrap();
        let inbound =
            block_on(dial(fleet, identity).link(ReceiverStream::new(requests)))?.into_inner();
        Ok(Self { outbound, inbound })
    }

    pub fn send(&self, message: agent_message::Message) {
        self.outbound
            .try_send(v1::AgentMessage {
                message: Some(message),
            })
            .unwrap();
    }

    pub fn report(&self, order: &v1::Order, reason: &str) {
        let status = json!({"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "False", "reason": reason}]});
        let state = Some(State::Status(status.to_string().into()));
        self.send(agent_message::Message::Report(v1::Report {
            work: order.work.clone(),
            serial: order.serial,
            state,
            ..Default::default()
        }));
    }

    /// Returns the next message that is not a checkpoint.
    pub fn receive(&mut self) -> Result<Message, Status> {
        loop {
            match block_on(async {
                tokio::time::timeout(wait::DEADLINE, self.inbound.message()).await
            })
            .unwrap()?
            {
                Some(v1::HubMessage {
                    message: Some(Message::Checkpoint(_)),
                }) => {}
                other => return Ok(other.unwrap().message.unwrap()),
            }
        }
    }

    pub fn order(&mut self) -> v1::Order {
        let Ok(Message::Order(order)) = self.receive() else {
            panic!("expected an order")
        };
        order
    }
}
