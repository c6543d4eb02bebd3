//! Handles panics in a server, so that no task ends while the process looks healthy.
//!
//! A reconciler recovers and reports it, since one work or Addon must not stop the others. Any
//! other panic ends the server: Kubernetes starts it again, and all state is stored.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    panic::{self, AssertUnwindSafe},
    pin::pin,
    task::Poll,
};

use pennant_api::{Problem, Reason};
use tokio::sync::watch;

thread_local! {
    static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
    static LOCATION: RefCell<String> = const { RefCell::new(String::new()) };
}

/// The error leaves out the panic's own message, which may quote a Secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("Pennant panicked at {location}; this is a bug, so please report it")]
pub struct Panic {
    location: String,
}

impl From<Panic> for Problem {
    fn from(panic: Panic) -> Self {
        Self::clipped(Reason::InternalError, panic)
    }
}

/// Keeps a panic in `call` from ending the server.
pub fn catch<T>(call: impl FnOnce() -> T) -> Result<T, Panic> {
    let before = IS_CAUGHT.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    IS_CAUGHT.set(before);
    outcome.map_err(|_| Panic {
        location: LOCATION.take(),
    })
}

/// Keeps a panic in a future from ending the server. Tasks that the future spawns are not covered.
pub async fn recover<T>(future: impl Future<Output = T>) -> Result<T, Panic> {
    let mut future = pin!(future);
    poll_fn(|context| match catch(|| future.as_mut().poll(context)) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
    .await
}

/// Watches the whole process from now on, and gives the first panic that is not caught.
pub fn first_uncaught() -> impl Future<Output = Panic> {
    let (sender, mut first) = watch::channel(None);
    panic::set_hook(Box::new(move |info| {
        let location = info.location().map(ToString::to_string).unwrap_or_default();
        if IS_CAUGHT.get() {
            return LOCATION.set(location);
        }
        // The main task unwinds out of the process, and never gets to await the future.
        tracing::error!(location, "panic");
        sender.send_modify(|first| *first = first.take().or(Some(Panic { location })));
    }));
    async move {
        let found = first.wait_for(Option::is_some).await;
        match found.ok().and_then(|panic| panic.clone()) {
            Some(panic) => panic,
            None => std::future::pending().await,
        }
    }
}
