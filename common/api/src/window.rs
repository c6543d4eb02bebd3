//! Defines maintenance windows, and works out when one is open.

use jiff::{Timestamp, ToSpan, civil::Time, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

/// Every window opens within a week, so longer ago or further ahead adds nothing.
const DAYS_AROUND: i64 = 8;
const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.timeZone) || (self.timeZone != 'Local' && timestamp('2030-01-01T00:00:00Z').getHours(self.timeZone) >= 0)",
    "message": "timeZone must be a name such as Europe/Berlin",
}, {
    "rule": "self.duration.matches('[1-9]')",
    "message": "duration must be above zero",
}]))]
pub struct Window {
    /// The days on which the window opens, such as Sat or Saturday. If it is absent, the window
    /// opens every day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(min = 1, max = 7),
        inner(regex(
            pattern = "^(?i:mon(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|fri(day)?|sat(urday)?|sun(day)?)$"
        ))
    )]
    pub days: Option<Vec<String>>,
    /// The time of day at which the window opens, such as "02:00".
    #[schemars(regex(pattern = "^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// How long the window stays open, such as 4h.
    #[schemars(length(max = 16), regex(pattern = "^([0-9]{1,3}[dhm]){1,3}$"))]
    pub duration: String,
    /// The time zone of days and start, such as Europe/Berlin. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), regex(pattern = "^[A-Za-z][-+_/A-Za-z0-9]*$"))]
    pub time_zone: Option<String>,
}

/// Whether an update may start on a cluster. Of several windows, the least counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WindowState {
    Open,
    ClosedUntil(Timestamp),
    /// This program lacks a time zone that the API server knows.
    Unreadable,
}

/// Returns `None` for a cluster with no windows, which is always open.
pub fn state(windows: &[Window], now: Timestamp) -> Option<WindowState> {
    let each = windows
        .iter()
        .map(|it| it.state(now).unwrap_or(WindowState::Unreadable));
    each.min()
}

impl Window {
    fn state(&self, now: Timestamp) -> Option<WindowState> {
        let zone = TimeZone::get(self.time_zone.as_deref().unwrap_or("UTC")).ok()?;
        let (hour, minute) = self.start.split_once(':')?;
        let start = Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()?;
        let duration = text::duration(&self.duration).ok()?;
        let today = zone.to_datetime(now).date();
        for offset in -DAYS_AROUND..=DAYS_AROUND {
            let date = today.checked_add(offset.days()).ok()?;
            let day = DAYS.get(usize::try_from(date.weekday().to_monday_zero_offset()).ok()?)?;
            let is_named = |name: &String| name.to_lowercase().starts_with(day);
            if self
                .days
                .as_ref()
                .is_some_and(|all| !all.iter().any(is_named))
            {
                continue;
            }
            // A time that the clocks skip comes an hour later, and one that they repeat comes once.
            let opens = zone.to_timestamp(date.to_datetime(start)).ok()?;
            if now < opens {
                return Some(WindowState::ClosedUntil(opens));
            }
            if now < opens.checked_add(duration).ok()? {
                return Some(WindowState::Open);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Both times are in UTC, as in `03-28T01:00`. 2027-03-28 is a Sunday.
    fn at(windows: &Value, now: &str) -> String {
        let windows: Vec<Window> = serde_json::from_value(windows.clone()).unwrap();
        match state(&windows, format!("2027-{now}:00Z").parse().unwrap()).unwrap() {
            WindowState::ClosedUntil(time) => time.to_string()[5..16].to_owned(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_window_across_midnight_belongs_to_the_day_on_which_it_opens() {
        let saturday = json!([{"days": ["Saturday"], "start": "23:00", "duration": "4h"}]);
        for (now, wanted) in [
            ("03-27T01:00", "03-27T23:00"),
            ("03-27T23:00", "Open"),
            ("03-28T02:59", "Open"),
            ("03-28T03:00", "04-03T23:00"),
        ] {
            assert_eq!(at(&saturday, now), wanted, "{now}");
        }
    }

    #[test]
    fn a_window_follows_the_clocks_and_keeps_its_length() {
        let berlin = json!([{"start": "2:30", "duration": "1h", "timeZone": "Europe/Berlin"}]);
        for (now, wanted) in [
            ("03-26T12:00", "03-27T01:30"),
            // The clocks skip 02:30, so it opens at 03:30.
            ("03-27T12:00", "03-28T01:30"),
            ("03-28T02:29", "Open"),
            ("03-28T02:30", "03-29T00:30"),
            // The clocks show 02:30 twice.
            ("10-31T00:30", "Open"),
            ("10-31T01:30", "11-01T01:30"),
        ] {
            assert_eq!(at(&berlin, now), wanted, "{now}");
        }
    }

    #[test]
    fn each_window_has_its_own_zone_and_the_first_to_open_counts() {
        let monday =
            |zone| json!({"days": ["mon"], "start": "02:00", "duration": "1h", "timeZone": zone});
        let both = json!([
            monday("America/Lima"),
            monday("Asia/Tokyo"),
            monday("Mars/Olympus")
        ]);
        assert_eq!(at(&both, "03-28T12:00"), "03-28T17:00");
        assert_eq!(at(&both, "03-28T18:00"), "03-29T07:00");
        assert_eq!(
            at(&json!([monday("Mars/Olympus")]), "03-28T12:00"),
            "Unreadable"
        );
    }
}
