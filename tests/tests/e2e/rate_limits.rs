//! One bad agent cannot starve the rest.

use pennant_proto::v1::{self, agent_message::Message};
use rcgen::KeyPair;
use tonic::{Code, Status};

use crate::{
    peer::{Peer, block_on, dial, enrol, token},
    support::{Work, metric, own_fleet, wait_metric},
};

const OVER_LIMIT: &str = r#"pennant_hub_refusals_total{reason="limit"}"#;

/// Repeats a call until the hub rate-limits it, and returns how many calls came before that.
fn until_rate_limited<T>(mut call: impl FnMut() -> Result<T, Status>) -> usize {
    let refused = |_: &usize| call().is_err_and(|status| status.code() == Code::ResourceExhausted);
    (0..1_000).find(refused).unwrap()
}

#[test]
fn floods_are_refused_and_others_are_served_meanwhile() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "bystander");
    let key = || KeyPair::generate().unwrap();
    let tokens = ["greedy", "crowd", "large"].map(|name| token(&fleet, name, &[]));

    let mut unauthenticated = dial(&fleet, None);
    let mut attempt = |token: &str, bytes: usize| {
        let signing_request = vec![0; bytes].into();
        block_on(unauthenticated.enrol(v1::EnrolRequest {
            instance: String::new(),
            token: token.into(),
            signing_request,
            ..Default::default()
        }))
    };
    // A guess at a real token's secret must not use up that token's attempts.
    let parts: Vec<&str> = tokens[0].split('.').collect();
    let guess = [parts[0], parts[1], &"0".repeat(48), parts[3]].join(".");
    assert!(until_rate_limited(|| attempt(&guess, 1)) >= 20);
    let [greedy, crowd, large] = tokens
        .each_ref()
        .map(|token| Some(enrol(&fleet, token, &key()).unwrap()));
    assert_eq!(
        attempt(&tokens[0], 1).unwrap_err().code(),
        Code::InvalidArgument
    );
    let cut_short = attempt(&tokens[0], 1 << 20).unwrap_err();
    assert!(
        std::error::Error::source(&cut_short).is_some(),
        "{cut_short:?}"
    );

    assert!(until_rate_limited(|| Peer::link(&fleet, greedy.clone(), &[])) >= 20);
    work.member.relay.cut().unwrap();
    work.member.relay.mend().unwrap();
    work.deliver(&[work.map("a", "1")]);

    let renewing = |_| {
        let mut hub = dial(&fleet, crowd.clone());
        block_on(hub.renew(v1::RenewRequest {}))
            .is_ok()
            .then_some(hub)
    };
    assert_eq!((0..17).filter_map(renewing).collect::<Vec<_>>().len(), 16);

    // Each list of APIs is stored, so a cluster that keeps changing it would fill the hub's etcd.
    let (mut peer, refused) = (
        Peer::link(&fleet, large, &[]).unwrap(),
        metric(fleet.hub_admin, OVER_LIMIT).unwrap(),
    );
    for _ in 0..10 {
        let noise: Vec<u8> = (0..500_000).map(|_| rand::random()).collect();
        let versions = pennant_proto::blob::compress(&noise).unwrap().into();
        peer.send(Message::Apis(v1::Apis {
            versions,
            ..Default::default()
        }));
    }
    wait_metric(fleet.hub_admin, OVER_LIMIT, |count| count == refused + 2);

    let work_name = "x".repeat(pennant_proto::MAX_MESSAGE_BYTES);
    peer.send(Message::Report(v1::Report {
        work: work_name,
        ..Default::default()
    }));
    assert_eq!(peer.receive().unwrap_err().code(), Code::OutOfRange);
    work.deliver(&[work.map("a", "2")]);
}
