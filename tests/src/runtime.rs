//! The async runtime and the threads behind the lab's blocking API.

use std::{sync::LazyLock, thread};

use anyhow::{Result, anyhow};
use tokio::runtime::{Builder, Runtime};

// The runtime is global, since connections and relays outlive the test thread that opened them.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
});

/// Runs a future on the lab's runtime. The future must not call the lab's blocking API.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    match &*RUNTIME {
        Ok(runtime) => runtime.block_on(future),
        Err(error) => Err(anyhow!("starting the runtime: {error}")),
    }
}

/// Runs `job` on every item at once, each on its own thread, and returns the results in order.
pub fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    job: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(|| job(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
            .collect()
    })
}
