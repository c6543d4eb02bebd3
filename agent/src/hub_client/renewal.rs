//! Renews the agent's certificate. The key stays the same.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use pennant_proto::{tls::Validity, v1::RenewRequest};
use pennant_runtime::{backoff::Backoff, log_once::LogOnce};

use super::{CALL_TIME, Error, HubConnector, channel, identity::Identity};

/// The clock is read again at least this often, since it may be set or the machine suspended.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// Returns the time until the next renewal. A minimum applies just after a renewal, or an agent
/// whose clock is ahead would renew in a loop.
fn wait(validity: Validity, now: Timestamp, just_renewed: bool) -> Duration {
    let renew_after = validity.renew_after();
    let least = if just_renewed {
        renew_after / 2
    } else {
        Default::default()
    };
    (renew_after - now.duration_since(validity.made))
        .max(least)
        .unsigned_abs()
}

impl HubConnector<'_> {
    pub(super) async fn keep_renewed(&self, identity: &mut Identity) -> Infallible {
        let mut retry = Backoff::new(Duration::from_millis(500), Duration::from_mins(5));
        let (mut log_once, mut just_renewed) = (LogOnce::default(), false);
        while let Some(validity) = identity.validity() {
            let wait = wait(
                validity,
                Timestamp::now(),
                std::mem::take(&mut just_renewed),
            );
            tokio::time::sleep(wait.min(LONGEST_WAIT)).await;
            if wait > LONGEST_WAIT {
                continue;
            }
            match self.renew(identity).await {
                Ok(()) => {
                    just_renewed = true;
                    retry.reset();
                    log_once.reset();
                }
                Err(error) => {
                    if log_once.should_log(&error.to_string()) {
                        tracing::warn!(%error, "cannot renew the certificate; retrying");
                    }
                    retry.sleep().await;
                }
            }
        }
        std::future::pending().await
    }

    pub(super) async fn renew(&self, identity: &mut Identity) -> Result<(), Error> {
        let (ca, credentials) = identity.credentials().ok_or(Error::NoToken)?;
        let mut hub = (channel::open(&self.address, ca, Some(credentials)).await)
            .map_err(|e| self.dial_error(e))?;
        let mut request = tonic::Request::new(RenewRequest {});
        request.set_timeout(CALL_TIME);
        let answer = hub.renew(request).await.map_err(|it| self.rpc_error(&it))?;
        identity
            .set_certificate(self, answer.into_inner().certificate_pem)
            .await?;
        self.counters.renewals.inc();
        tracing::info!("certificate renewed");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_due_after_two_thirds_and_a_fast_clock_does_not_spin() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let validity = Validity {
            made: at(100),
            ends: at(130),
        };
        let seconds = |now, just_renewed| wait(validity, at(now), just_renewed).as_secs();
        assert_eq!(
            [100, 115, 120, 999].map(|now| seconds(now, false)),
            [20, 5, 0, 0]
        );
        assert_eq!([100, 999].map(|now| seconds(now, true)), [20, 10]);
    }
}
