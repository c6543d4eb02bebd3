//! Proxies, and the server's certificate.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use pennant_lab::block_on;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::*;
use crate::{
    api_proxy::{ApiProxy, self_signed},
    support::loopback_tls,
};

/// Starts a SOCKS5 and HTTP proxy that always connects to `target`, and counts its tunnels.
fn proxy(target: &str, login: Option<&'static str>) -> (SocketAddr, Arc<AtomicUsize>) {
    let target: SocketAddr = target.trim_start_matches("https://").parse().unwrap();
    let tunnels = Arc::new(AtomicUsize::new(0));
    let counted = tunnels.clone();
    let listener = block_on(async { Ok(TcpListener::bind("127.0.0.1:0").await?) }).unwrap();
    let address = listener.local_addr().unwrap();
    let serving = async move {
        while let Ok((client, _)) = listener.accept().await {
            let counted = counted.clone();
            tokio::spawn(async move {
                let mut client = BufReader::new(client);
                match client.read_u8().await? {
                    5 => greet_socks(&mut client, login).await?,
                    _ => greet_http(&mut client).await?,
                }
                counted.fetch_add(1, SeqCst);
                anyhow::Ok(
                    copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await?,
                )
            });
        }
    };
    block_on(async { Ok(Some(tokio::spawn(serving))) }).unwrap();
    (address, tunnels)
}

/// Puts TLS in front of a proxy. Returns its address, and its certificate in PEM.
fn behind_tls(proxy: SocketAddr) -> (SocketAddr, String) {
    let (config, pem) = loopback_tls();
    let listener = block_on(async { Ok(TcpListener::bind("127.0.0.1:0").await?) }).unwrap();
    let address = listener.local_addr().unwrap();
    let serving = async move {
        while let Ok((client, _)) = listener.accept().await {
            let accepting = tokio_rustls::TlsAcceptor::from(config.clone()).accept(client);
            tokio::spawn(async move {
                copy_bidirectional(&mut accepting.await?, &mut TcpStream::connect(proxy).await?)
                    .await
            });
        }
    };
    block_on(async { Ok(Some(tokio::spawn(serving))) }).unwrap();
    (address, pem)
}

async fn greet_http(client: &mut BufReader<TcpStream>) -> Result<()> {
    while client.read_line(&mut String::new()).await? > 2 {}
    Ok(client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?)
}

async fn greet_socks(client: &mut BufReader<TcpStream>, login: Option<&str>) -> Result<()> {
    let field = async |client: &mut BufReader<TcpStream>| {
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await?;
        anyhow::Ok(String::from_utf8(bytes)?)
    };
    field(client).await?;
    client
        .write_all(&[5, if login.is_some() { 2 } else { 0 }])
        .await?;
    if let Some(login) = login {
        client.read_u8().await?;
        let is_right = format!("{}:{}", field(client).await?, field(client).await?) == login;
        client.write_all(&[1, u8::from(!is_right)]).await?;
        ensure!(is_right);
    }
    let mut request = [0; 10];
    client.read_exact(&mut request).await?;
    ensure!(
        request[..4] == [5, 1, 0, 1],
        "not a connection to an IPv4 address"
    );
    Ok(client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?)
}

#[test]
fn proxy_url_may_be_socks5_http_or_https_and_no_proxy_does_not_cancel_it() {
    let workstation = Workstation::new("proxy");
    let server = workstation.cluster["server"].as_str().unwrap();
    let nowhere = workstation.fleet.lab().free_addr().unwrap();
    let (open, tunnels) = proxy(server, None);
    let (guarded, _) = proxy(server, Some("me:hush@1"));
    let through = |url: String| {
        workstation.set_cluster(json!({"server": format!("https://{nowhere}"), "proxy-url": url}));
    };
    for url in [
        format!("socks5://{open}"),
        format!("socks5://me:hush%401@{guarded}"),
        format!("http://{open}"),
    ] {
        through(url);
        workstation.both_work_with(&[("NO_PROXY", "*")]);
    }
    through(format!("socks5://me:hush@{guarded}"));
    workstation.both_fail(&[&format!("through the proxy {guarded}")]);
    through(format!("gopher://me:hush@{open}"));
    workstation.both_fail(&["proxy-url must be"]);

    let (secure, pem) = behind_tls(open);
    through(format!("https://{secure}"));
    workstation.both_fail(&["UnknownIssuer", &format!("through the proxy {secure}")]);
    let ca = STANDARD.decode(
        workstation.cluster["certificate-authority-data"]
            .as_str()
            .unwrap(),
    );
    workstation.set_cluster(json!({
        "server": format!("https://{nowhere}"), "proxy-url": format!("https://{secure}"),
        "certificate-authority-data": STANDARD.encode([ca.unwrap(), pem.into_bytes()].concat()),
    }));
    workstation.both_work();

    // A proxy from the environment is never used for loopback.
    let before = tunnels.load(SeqCst);
    workstation.set_cluster(json!({}));
    workstation.both_work_with(&[("HTTPS_PROXY", format!("socks5://{open}"))]);
    assert_eq!(tunnels.load(SeqCst), before);
}

#[test]
fn a_self_signed_certificate_is_taken_only_if_it_is_the_trusted_one_and_valid() {
    let workstation = Workstation::new("self-signed");
    let api_proxy =
        |params| ApiProxy::start_with(&workstation.fleet.hub_api, params, None, |_, _| None);
    let (good, lookalike) = (
        api_proxy(self_signed("127.0.0.1")),
        api_proxy(self_signed("127.0.0.1")),
    );
    workstation.set_cluster(good.cluster());
    workstation.both_work();

    for ca in [
        json!(lookalike.ca_data),
        workstation.cluster["certificate-authority-data"].clone(),
    ] {
        workstation.set_cluster(json!({"server": good.url, "certificate-authority-data": ca}));
        workstation.both_fail(&["UnknownIssuer"]);
    }
    let bare = json!({"server": good.url, "certificate-authority-data": null});
    workstation.set_cluster(bare.clone());
    workstation.both_fail(&["certificate"]);
    workstation.set_cluster(with(
        bare,
        json!({"insecure-skip-tls-verify": true, "server": good.url}),
    ));
    workstation.both_work();

    let misnamed = api_proxy(self_signed("api.example.com"));
    workstation.set_cluster(misnamed.cluster());
    workstation.both_fail(&["not valid for name"]);
    workstation.set_cluster(with(
        misnamed.cluster(),
        json!({"tls-server-name": "api.example.com"}),
    ));
    workstation.both_work();

    let mut old = self_signed("127.0.0.1");
    old.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let expired = api_proxy(old);
    workstation.set_cluster(expired.cluster());
    workstation.both_fail(&["Expired"]);
}
