//! A TCP relay that lets a test cut, delay and measure a connection. The names here assume that the
//! client is an agent and the server is the hub, but any client and server will do.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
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
    // Keeping the lab alive keeps `addr` reserved.
    _lab: Arc<Lab>,
}

struct Link {
    hub: Mutex<SocketAddr>,
    to_hub: AtomicU64,
    to_agent: AtomicU64,
    lag: Mutex<Duration>,
    held_since: Mutex<Option<Instant>>,
    is_silent: AtomicBool,
}

/// The task that accepts connections. Dropping `alive` ends it.
struct Serving {
    alive: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Relay {
    /// Starts relaying to `hub`, from a free address of the lab.
    pub fn start(lab: &Arc<Lab>, hub: SocketAddr) -> Result<Self> {
        let relay = Self {
            addr: lab.free_addr()?,
            link: Arc::new(Link {
                hub: Mutex::new(hub),
                to_hub: AtomicU64::new(0),
                to_agent: AtomicU64::new(0),
                lag: Mutex::default(),
                held_since: Mutex::default(),
                is_silent: AtomicBool::new(false),
            }),
            serving: Mutex::new(None),
            _lab: lab.clone(),
        };
        relay.mend()?;
        Ok(relay)
    }

    /// Returns the address that the agent should dial.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Drops every connection, and refuses new ones until [`Self::mend`]. No byte passes meanwhile.
    pub fn cut(&self) -> Result<()> {
        let mut serving = self.serving.lock();
        let Some(Serving { alive, task }) = serving.take() else {
            return Ok(());
        };
        drop(alive);
        block_on(async { Ok(task.await?) })
    }

    /// Accepts connections again after [`Self::cut`], on the same address.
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

    /// Sends new connections to another hub. Open connections are not affected.
    pub fn retarget(&self, hub: SocketAddr) {
        *self.link.hub.lock() = hub;
    }

    /// Delays each chunk of bytes from the hub by `lag`.
    pub fn set_lag(&self, lag: Duration) {
        *self.link.lag.lock() = lag;
    }

    /// Starts or stops holding back the responses to requests that were sent before this call. In
    /// front of an API server, this stalls the client's watches while its new requests succeed.
    pub fn hold_back(&self, held: bool) {
        *self.link.held_since.lock() = held.then(Instant::now);
    }

    /// Starts or stops holding back every response. No connection is closed or refused.
    pub fn silence(&self, is_silent: bool) {
        self.link.is_silent.store(is_silent, Ordering::SeqCst);
    }

    /// Returns the bytes that the agent has sent, over all connections so far.
    pub fn bytes_to_hub(&self) -> u64 {
        self.link.to_hub.load(Ordering::SeqCst)
    }

    /// Returns the bytes that the hub has sent, over all connections so far.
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
    let addr = *link.hub.lock();
    let mut hub = TcpStream::connect(addr).await?;
    agent.set_nodelay(true)?;
    hub.set_nodelay(true)?;
    let (from_agent, to_agent) = agent.split();
    let (from_hub, to_hub) = hub.split();
    let (asked, link) = (&Mutex::new(Instant::now()), &*link);
    let asking = || {
        *asked.lock() = Instant::now();
        std::future::ready(())
    };
    let answering = move || async move {
        let lag = *link.lag.lock();
        if !lag.is_zero() {
            tokio::time::sleep(lag).await;
        }
        while link.is_silent.load(Ordering::SeqCst)
            || link
                .held_since
                .lock()
                .is_some_and(|since| *asked.lock() < since)
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::try_join!(
        pump(from_agent, to_hub, &link.to_hub, asking),
        pump(from_hub, to_agent, &link.to_agent, answering),
    )?;
    Ok(())
}

async fn pump<F: Future<Output = ()>>(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    count: &AtomicU64,
    before_each: impl Fn() -> F,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return to.shutdown().await;
        }
        before_each().await;
        // Count before writing, so that a test that sees the bytes' effect also sees the count.
        count.fetch_add(length as u64, Ordering::SeqCst);
        to.write_all(&buffer[..length]).await?;
    }
}
