//! Growing, jittered delays that never give up.

use std::{collections::VecDeque, time::Duration};

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff};

#[derive(Debug)]
pub struct Retry(ExponentialBackoff);

impl Retry {
    /// Delays double from about `first` to about `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self(
            ExponentialBackoffBuilder::new()
                .with_initial_interval(first)
                .with_max_interval(longest)
                .with_multiplier(2.0)
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    /// For a server that is expected back soon.
    pub fn quick() -> Self {
        Self::new(Duration::from_millis(200), Duration::from_secs(8))
    }

    pub fn next_delay(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub async fn sleep(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}

/// Lets each cause of a lasting failure be logged once, also when causes take turns.
#[derive(Debug, Default)]
pub struct Complaint(VecDeque<String>);

impl Complaint {
    const REMEMBERED: usize = 8;

    pub fn is_new(&mut self, text: &str) -> bool {
        let is_new = !self.0.iter().any(|known| known == text);
        if is_new {
            self.0.truncate(Self::REMEMBERED - 1);
            self.0.push_front(text.to_owned());
        }
        is_new
    }

    /// Whether there was a complaint to withdraw.
    pub fn withdraw(&mut self) -> bool {
        !std::mem::take(&mut self.0).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_that_take_turns_are_each_new_once() {
        let mut complaint = Complaint::default();
        let news = ["reset", "eof", "reset", "eof"].map(|cause| complaint.is_new(cause));
        assert_eq!(news, [true, true, false, false]);
        assert!(complaint.withdraw() && complaint.is_new("reset"));
    }
}
