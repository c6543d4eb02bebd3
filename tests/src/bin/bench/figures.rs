//! Samples, and the report that compares them with their targets.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;

#[derive(Clone, Default)]
pub struct Sample(Vec<f64>);

impl FromIterator<f64> for Sample {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(Vec::from_iter(values))
    }
}

impl Sample {
    pub fn one(value: f64) -> Self {
        Self(vec![value])
    }

    pub fn pool<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        all.flat_map(|it| it.0.iter().copied()).collect()
    }

    pub fn add(&mut self, value: f64) {
        self.0.push(value);
    }

    fn quantile(&self, share: f64) -> f64 {
        let mut all = self.0.clone();
        all.sort_by(f64::total_cmp);
        let place = all.len().saturating_sub(1) as f64 * share;
        let [below, above] = [place.floor(), place.ceil()]
            .map(|place| all.get(place as usize).copied().unwrap_or(f64::NAN));
        below + (above - below) * place.fract()
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Returns each value as a multiple of the baseline's median.
    pub fn against(&self, baseline: &Self) -> Self {
        self.0
            .iter()
            .map(|value| value / baseline.median())
            .collect()
    }

    /// Formats the median, with the 10th and the 90th percentile.
    fn show(&self, unit: &str) -> String {
        let digits = if self.median().abs() >= 100.0 || self.0.iter().all(|it| it.fract() == 0.0) {
            0
        } else {
            2
        };
        let [low, median, high] = [0.1, 0.5, 0.9].map(|share| self.quantile(share));
        match self.0.len() {
            1 => format!("{median:.digits$}{unit}"),
            n => format!("{median:.digits$}{unit} ({low:.digits$} to {high:.digits$}, n={n})"),
        }
    }
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Returns how long `job` took, in milliseconds.
pub fn time(job: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    job()?;
    Ok(millis(started.elapsed()))
}

#[derive(Default)]
pub struct Report {
    missed: Vec<String>,
    skipped: Vec<String>,
}

impl Report {
    pub fn heading(&self, text: &str) {
        println!("\n{text}");
    }

    pub fn note(&self, name: &str, sample: &Sample, unit: &str) {
        println!("  {name:<66} {}", sample.show(unit));
    }

    pub fn check(&mut self, name: &str, sample: Sample, unit: &str, most: f64) {
        let holds = sample.median() <= most;
        let verdict = if holds { "holds" } else { "MISSED" };
        println!(
            "  {name:<66} {:<36} at most {most}{unit}: {verdict}",
            sample.show(unit)
        );
        self.missed.extend((!holds).then(|| name.to_owned()));
    }

    /// A part that cannot run fails the benchmark, since its targets are not known to hold.
    pub fn skip(&mut self, part: &str, why: &str) {
        println!("  NOT MEASURED, since {why}");
        self.skipped.push(part.to_owned());
    }

    pub fn end(self) -> ExitCode {
        if self.missed.is_empty() && self.skipped.is_empty() {
            println!("\nEvery target holds.");
            return ExitCode::SUCCESS;
        }
        for (title, names) in [("Missed", self.missed), ("Not measured", self.skipped)] {
            if !names.is_empty() {
                println!("\n{title}: {}.", names.join("; "));
            }
        }
        ExitCode::FAILURE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_sample_leans_to_neither_half() {
        assert_eq!(Sample::from_iter([9.0, 1.0, 4.0, 2.0]).median(), 3.0);
        assert_eq!(Sample::from_iter([9.0, 1.0, 4.0]).median(), 4.0);
        assert!(Sample::default().median().is_nan());
    }
}
