//! Certificates over time, a given CA, a declared token, and a proxy.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    thread,
};

use jiff::Timestamp;
use pennant_api::digest::Digest;
use pennant_lab::{Fleet, Options, Process, User, binary, wait};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::support::{
    SECRETS, Work, assert_has, fleet_with_no_agent, manifest, metric, wait_cluster, wait_metric,
};

fn expiry(certificate: &str) -> String {
    format!("pennant_certificate_expiry_timestamp_seconds{{certificate=\"{certificate}\"}}")
}

#[test]
fn certificates_that_last_seconds_keep_renewing_also_after_they_have_expired() {
    let hub_args = vec!["--certificate-lifetime=6s".to_owned()];
    let fleet = Fleet::start_with(
        &["edge-1"],
        Options {
            hub_args,
            ..Options::default()
        },
    )
    .unwrap();
    let work = Work::on(&fleet, "edge-1", "renewed");
    let member = work.member;
    std::fs::remove_file(&member.token_file).unwrap();
    let stored = || work.live(&format!("{SECRETS}/pennant-agent-identity"))["data"].clone();
    let first = stored();
    let serving = metric(fleet.hub_admin, &expiry("serving")).unwrap();

    wait_metric(member.admin, "pennant_agent_renewals_total", |count| {
        count >= 3
    });
    work.deliver(&[work.map("a", "1")]);
    assert!(Timestamp::now().as_second() > serving);
    assert!(stored()["tls.crt"] != first["tls.crt"] && stored()["tls.key"] == first["tls.key"]);
    assert_eq!(
        metric(member.admin, "pennant_agent_connections_total").unwrap(),
        1
    );

    member.agent.stop().unwrap();
    let last = Timestamp::now().as_second() + 6;
    wait::holds("the certificate to expire", || {
        Ok(Timestamp::now().as_second() > last)
    })
    .unwrap();
    member.agent.start().unwrap();
    work.deliver(&[work.map("a", "2")]);
    let log = member.agent.log();
    let restart = log.rsplit_once("holding the Lease").unwrap().1;
    assert!(
        restart.find("certificate renewed").unwrap()
            < restart.find("connected to the hub").unwrap()
    );
    assert_eq!(
        metric(fleet.hub_admin, "pennant_hub_enrolments_total").unwrap(),
        1
    );
}

#[test]
fn a_given_ca_and_a_declared_token_enrol_an_agent_and_the_ca_can_be_reissued() {
    let fleet = fleet_with_no_agent();
    let work = Work::on(&fleet, "edge-1", "given");
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
    };
    let root =
        CertifiedIssuer::self_signed(authority("Root"), KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let [given, reissued] = [(); 2].map(|()| authority("Fleet").signed_by(&key, &root).unwrap());
    let give = |pem: &str| {
        let patch = json!({"stringData": {"tls.crt": pem, "tls.key": key.serialize_pem()}});
        fleet
            .hub_api
            .merge_patch(&format!("{SECRETS}/pennant-ca"), &patch)
            .unwrap();
    };

    fleet.hub.stop().unwrap();
    give(&root.pem());
    fleet.hub.start().unwrap();
    assert_eq!(fleet.hub.wait_exit(wait::DEADLINE).unwrap().code(), Some(1));
    assert_has(
        fleet.hub.log().lines().last().unwrap(),
        &["pennant-system/pennant-ca", "is not the key of"],
    );
    give(&(given.pem() + &root.pem()));
    fleet.hub.start().unwrap();

    // Declare the token as docs/security.md describes, with no help from the CLI.
    let secret = "0123456789abcdefghijABCDEFGHIJ0123456789";
    let data = json!({"cluster": "edge-1", "expires": "2999-01-01T00:00:00Z", "sha256": Digest::of(secret.as_bytes()).to_string()});
    let fields = json!({"type": "pennant.dev/join-token", "stringData": data});
    fleet
        .hub_api
        .create(
            SECRETS,
            &manifest("v1", "Secret", "pennant-token-edge-1", fields),
        )
        .unwrap();
    let token = format!("pnt1.edge-1.{secret}.{}", Digest::of(given.der()));
    std::fs::write(&work.member.token_file, token).unwrap();
    work.member.agent.start().unwrap();
    work.deliver(&[work.map("a", "1")]);

    assert_ne!(given.der(), reissued.der());
    give(&(reissued.pem() + &given.pem()));
    fleet.hub.wait_log("the CA has a new certificate").unwrap();
    work.member.relay.cut().unwrap();
    work.member.relay.mend().unwrap();
    work.deliver(&[work.map("a", "2")]);
    wait::holds("tokens for the new certificate", || {
        let token = fleet.pennant(&["token", "create", "edge-2"])?;
        Ok(token
            .trim()
            .ends_with(&Digest::of(reissued.der()).to_string()))
    })
    .unwrap();
}

/// Serves `CONNECT hub.invalid:443`, for the user `agent` with the password `s3cret`.
fn proxy(listener: TcpListener, hub: SocketAddr) {
    let tunnel = move |mut client: TcpStream| -> io::Result<()> {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let has = |text: &str| head.iter().any(|line| line.contains(text));
        if !has("CONNECT hub.invalid:443 ") || !has("Basic YWdlbnQ6czNjcmV0") {
            return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
        }
        let hub = TcpStream::connect(hub)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let pump = |mut from: &TcpStream, mut to: &TcpStream| {
            drop(io::copy(&mut from, &mut to));
            drop(to.shutdown(Shutdown::Both));
        };
        thread::scope(|scope| {
            scope.spawn(|| pump(&client, &hub));
            pump(&hub, &client);
        });
        Ok(())
    };
    for client in listener.incoming().flatten() {
        thread::spawn(move || tunnel(client));
    }
}

#[test]
fn an_agent_reaches_the_hub_through_a_proxy_and_its_own_cluster_directly() {
    let fleet = fleet_with_no_agent();
    let work = Work::on(&fleet, "edge-1", "proxied");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (addr, hub) = (listener.local_addr().unwrap(), fleet.hub_addr);
    thread::spawn(move || proxy(listener, hub));
    let args = [
        &format!(
            "--kubeconfig={}",
            work.api.kubeconfig_of(User::Agent).display()
        ),
        &format!("--token-file={}", work.member.token_file.display()),
        // Only the proxy knows this name.
        "--hub=https://hub.invalid",
        "--admin-listen=127.0.0.1:0",
    ];
    let agent = Process::new(
        fleet.lab(),
        "proxied",
        binary("pennant-agent").unwrap(),
        args,
    )
    .unwrap();
    // With an empty NO_PROXY, requests to the API server would use the proxy too.
    agent.set_env("NO_PROXY", "");
    agent.set_env("HTTPS_PROXY", &format!("gopher://agent:s3cret@{addr}"));
    agent.start().unwrap();
    assert_eq!(agent.wait_exit(wait::DEADLINE).unwrap().code(), Some(1));
    assert!(agent.log().contains("HTTPS_PROXY") && !agent.log().contains("s3cret"));

    agent.set_env("NO_PROXY", "example.com,127.0.0.0/8");

    agent.set_env("HTTPS_PROXY", &format!("http://agent:mistyped@{addr}"));
    agent.start().unwrap();
    agent
        .wait_log(&format!("through the proxy {addr}"))
        .unwrap();
    agent.stop().unwrap();

    agent.set_env("HTTPS_PROXY", &format!("http://agent:s3cret@{addr}"));
    agent.start().unwrap();
    wait_cluster(&fleet, "edge-1", "Connected", "True");
    work.deliver(&[work.map("a", "1")]);
    assert!(!agent.log().contains("mistyped") && !agent.log().contains("s3cret"));
}
