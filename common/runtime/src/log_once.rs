//! Keeps a failure that repeats from flooding the log.

use std::collections::VecDeque;

/// This lets each cause of a lasting failure be logged once, even when the causes alternate.
#[derive(Debug, Default)]
pub struct LogOnce(VecDeque<String>);

impl LogOnce {
    const REMEMBERED: usize = 8;

    pub fn should_log(&mut self, text: &str) -> bool {
        let should_log = !self.0.iter().any(|known| known == text);
        if should_log {
            self.0.truncate(Self::REMEMBERED - 1);
            self.0.push_front(text.to_owned());
        }
        should_log
    }

    /// Forgets the causes, and returns whether any had been logged.
    pub fn reset(&mut self) -> bool {
        !std::mem::take(&mut self.0).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_that_take_turns_are_each_new_once() {
        let mut log_once = LogOnce::default();
        let news = ["reset", "eof", "reset", "eof"].map(|cause| log_once.should_log(cause));
        assert_eq!(news, [true, true, false, false]);
        assert!(log_once.reset() && log_once.should_log("reset"));
    }
}
