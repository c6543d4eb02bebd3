//! Decides how many writes the hub has in flight, from the round trip to its API server.
//!
//! More writes would only queue in a busy API server, and delay a user's pause. But those that are on
//! a slow link take nothing from it. The trip is timed once, before any load can lengthen it.

use std::time::Duration;

use pennant_runtime::client::{Client, Request};
use tokio::time::Instant;

/// The link is to allow this many writes a second.
const RATE: u32 = 1_500;
const MOST: usize = 64;
const PROBES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WriteLimits {
    /// For the cluster controller, which may have as many again for pauses.
    pub of_status: usize,
    /// For the works of one Addon.
    pub of_addon: usize,
}

impl WriteLimits {
    pub async fn measure(client: &Client) -> Self {
        let mut times = Vec::new();
        for _ in 0..PROBES {
            let sent = Instant::now();
            times.extend(
                client
                    .run(Request::get("/version"))
                    .await
                    .map(|()| sent.elapsed()),
            );
        }
        Self::of(times.into_iter().min().unwrap_or_default())
    }

    fn of(round_trip: Duration) -> Self {
        let on_the_link = round_trip.saturating_mul(RATE).as_secs() as usize;
        Self {
            of_status: on_the_link.clamp(8, MOST),
            of_addon: on_the_link.clamp(4, MOST),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_grow_with_the_round_trip_within_their_bounds() {
        let limits = [1, 20, 900].map(|it| WriteLimits::of(Duration::from_millis(it)));
        assert_eq!(
            limits.map(|it| (it.of_status, it.of_addon)),
            [(8, 4), (30, 30), (64, 64)]
        );
    }
}
