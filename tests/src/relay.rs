//! The network between an agent and the hub, which tests cut, slow down and meter.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::oneshot,
    task::{JoinHandle, JoinSet},
};

use crate::{Lab, block_on, wait};

/// Forwards TCP connections from an address of its own to the hub's.
pub struct Relay {
    addr: SocketAddr,
    link: Arc<Link>,
    serving: Mutex<Option<Serving>>,
    // The lab holds the claim on `addr`.
    _lab: Arc<Lab>,
}

struct Link {
    hub: SocketAddr,
    to_hub: AtomicU64,
    to_agent: AtomicU64,
    lag: Mutex<Duration>,
}

/// Dropping `alive` ends the task.
struct Serving {
    alive: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Relay {
    /// Starts relaying to `hub`.
    pub fn start(lab: &Arc<Lab>, hub: SocketAddr) -> Result<Self> {
        let relay = Self {
            addr: lab.free_addr()?,
            link: Arc::new(Link {
                hub,
                to_hub: AtomicU64::new(0),
                to_agent: AtomicU64::new(0),
                lag: Mutex::default(),
            }),
            serving: Mutex::new(None),
            _lab: lab.clone(),
        };
        relay.mend()?;
        Ok(relay)
    }

    /// The address for the agent to dial.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Drops every connection and refuses new ones. No byte is forwarded after it returns.
    pub fn cut(&self) -> Result<()> {
        let mut serving = self.serving.lock();
        let Some(Serving { alive, task }) = serving.take() else {
            return Ok(());
        };
        drop(alive);
        block_on(async { Ok(task.await?) })
    }

    /// Accepts connections again, on the same address.
    pub fn mend(&self) -> Result<()> {
        let mut serving = self.serving.lock();
        if serving.is_none() {
            // A child that another thread is forking can hold the old listener for a moment.
            *serving = Some(wait::until("the relay's port", || {
                block_on(async {
                    let listener = TcpListener::bind(self.addr).await?;
                    let (alive, ended) = oneshot::channel();
                    let task = tokio::spawn(serve(listener, self.link.clone(), ended));
                    Ok(Some(Serving { alive, task }))
                })
            })?);
        }
        Ok(())
    }

    /// Holds back what the hub sends, for this long at each read.
    pub fn set_lag(&self, lag: Duration) {
        *self.link.lag.lock() = lag;
    }

    /// Bytes sent by the agent, over all connections so far.
    pub fn bytes_to_hub(&self) -> u64 {
        self.link.to_hub.load(Ordering::SeqCst)
    }

    /// Bytes sent by the hub, over all connections so far.
    pub fn bytes_to_agent(&self) -> u64 {
        self.link.to_agent.load(Ordering::SeqCst)
    }
}

async fn serve(listener: TcpListener, link: Arc<Link>, mut ended: oneshot::Receiver<()>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            _ = &mut ended => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => {
                if let Ok((agent, _)) = accepted {
                    connections.spawn(forward(agent, link.clone()));
                }
            }
        }
    }
    drop(listener);
    connections.shutdown().await;
}

async fn forward(mut agent: TcpStream, link: Arc<Link>) -> io::Result<()> {
    let mut hub = TcpStream::connect(link.hub).await?;
    agent.set_nodelay(true)?;
    hub.set_nodelay(true)?;
    let (from_agent, to_agent) = agent.split();
    let (from_hub, to_hub) = hub.split();
    tokio::try_join!(
        pump(from_agent, to_hub, &link.to_hub, || Duration::ZERO),
        pump(from_hub, to_agent, &link.to_agent, || *link.lag.lock()),
    )?;
    Ok(())
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    count: &AtomicU64,
    lag: impl Fn() -> Duration,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return to.shutdown().await;
        }
        if !lag().is_zero() {
            tokio::time::sleep(lag()).await;
        }
        // Counted first, so that whoever sees the bytes' effect also sees them in the count.
        count.fetch_add(length as u64, Ordering::SeqCst);
        to.write_all(&buffer[..length]).await?;
    }
}
