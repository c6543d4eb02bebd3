//! A port that can close and open again, and that serves each connection on its own thread.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinHandle};

use crate::{Lab, block_on, wait};

/// What the listeners of one server share.
#[derive(Default)]
pub(super) struct Connections {
    pub(super) stall: AtomicBool,
    pub(super) open: AtomicUsize,
}

pub(super) struct Listener {
    pub(super) addr: SocketAddr,
    serve: Arc<dyn Fn(TcpStream) + Send + Sync>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Listener {
    pub(super) fn start(
        lab: &Lab,
        connections: &Arc<Connections>,
        serve: impl Fn(TcpStream) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let connections = connections.clone();
        let serve = move |mut tcp: TcpStream| {
            connections.open.fetch_add(1, SeqCst);
            // An error means that the client left, which many tests intend.
            let _ = tcp.set_nonblocking(false);
            if connections.stall.load(SeqCst) {
                let _ = io::copy(&mut tcp, &mut io::sink());
            } else {
                let _ = serve(tcp);
            }
            connections.open.fetch_sub(1, SeqCst);
        };
        let listener = Self {
            addr: lab.free_addr()?,
            serve: Arc::new(serve),
            task: Mutex::default(),
        };
        listener.listen()?;
        Ok(listener)
    }

    pub(super) fn listen(&self) -> Result<()> {
        self.stop()?;
        // A child that another thread has just forked can hold the old socket for a moment.
        let socket = wait::until("the Git server's port", || {
            block_on(async { Ok(Some(TcpListener::bind(self.addr).await?)) })
        })?;
        let serve = self.serve.clone();
        let accept = async move {
            while let Ok(tcp) = socket.accept().await.and_then(|(tcp, _)| tcp.into_std()) {
                let serve = serve.clone();
                thread::spawn(move || serve(tcp));
            }
        };
        let task = block_on(async { Ok(tokio::spawn(accept)) })?;
        *self.task.lock() = Some(task);
        Ok(())
    }

    pub(super) fn stop(&self) -> Result<()> {
        let Some(task) = self.task.lock().take() else {
            return Ok(());
        };
        task.abort();
        block_on(async {
            let _ = task.await;
            Ok(())
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(task) = self.task.get_mut() {
            task.abort();
        }
    }
}
