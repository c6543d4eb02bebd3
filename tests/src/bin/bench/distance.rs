//! Measures a rollout by a hub whose API server is far away.

use std::{fs, io, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use pennant_lab::{User, block_on};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{Instant, sleep_until},
};

use crate::{
    baseline::Baseline,
    figures::{Report, Sample, time},
    load::Direct,
    simulated::Simulated,
};

const CLUSTERS: usize = 1_000;
const CLIENTS: usize = 64;
const ROLLOUTS: usize = 3;
const LAG: Duration = Duration::from_millis(20);
const CHUNKS_ON_THE_WAY: usize = 4_096;

pub fn measure(report: &mut Report) -> Result<()> {
    report.heading(&format!(
        "{CLUSTERS} clusters, with {LAG:?} to the API server"
    ));
    let bench = Simulated::start(CLUSTERS)?;
    let fleet = &bench.fleet;
    bench.create_addon("a")?;
    bench.wait_ready("a", 1)?;
    let baseline = Baseline::create(&bench)?;

    fleet.hub.stop()?;
    let listener = block_on(async { Ok(TcpListener::bind("127.0.0.1:0").await?) })?;
    let file = fleet.hub_api.kubeconfig_of(User::Hub);
    let mut config: Value = serde_json::from_slice(&fs::read(&file)?)?;
    let server = &mut config["clusters"][0]["cluster"]["server"];
    let api = server
        .as_str()
        .and_then(|it| it.strip_prefix("https://"))
        .context("no server")?
        .parse()?;
    *server = format!("https://{}", listener.local_addr()?).into();
    fs::write(file, config.to_string())?;
    let link = block_on(async { Ok(tokio::spawn(serve(listener, api)).abort_handle()) })?;
    fleet.hub.start()?;
    bench.wait_streams()?;
    // This lets the new leader finish its start.
    bench.roll_out("a", 2)?;

    let far = Direct::to(&fleet.hub_api, User::Hub)?;
    let (mut directs, mut ratios) = (Sample::default(), Sample::default());
    for generation in (3..).take(ROLLOUTS) {
        let direct = baseline.time(&far, CLIENTS, generation)?;
        directs.add(direct / 1e3);
        ratios.add(time(|| bench.roll_out("a", generation))? / direct);
    }
    report.note(
        "A spec write and a status write per cluster, by 64 clients",
        &directs,
        " s",
    );
    report.check(
        "An Addon's change until every cluster reports it",
        ratios,
        "x",
        2.0,
    );
    link.abort();
    Ok(())
}

async fn serve(listener: TcpListener, api: SocketAddr) {
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(forward(client, api));
    }
}

/// Delays each answer's bytes by [`LAG`], however many are on their way.
async fn forward(mut client: TcpStream, api: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(api).await?;
    [&client, &server]
        .iter()
        .try_for_each(|it| it.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let (sender, mut on_the_way) = mpsc::channel(CHUNKS_ON_THE_WAY);
    let reading = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from_server.read(&mut buffer).await {
            drop(
                sender
                    .send((Instant::now() + LAG, buffer[..length].to_vec()))
                    .await,
            );
        }
    };
    let writing = async {
        while let Some((due, bytes)) = on_the_way.recv().await {
            sleep_until(due).await;
            to_client.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        asked = tokio::io::copy(&mut from_client, &mut to_server) => asked.map(drop),
        ((), answered) = async { tokio::join!(reading, writing) } => answered,
    }
}
