//! `active_hours`: the time of day to which deletion is confined.

use chrono::{NaiveTime, Timelike};

use crate::base::error::{Error, Result};

#[derive(Debug, PartialEq, Eq)]
pub struct Hours {
    /// Seconds since midnight. The start is inside the window and the end is not.
    start: u32,
    end: u32,
    pub zone: String,
}

impl Hours {
    /// Reads `22:00-06:00`, optionally followed by a time zone.
    pub fn parse(text: &str) -> Result<Self> {
        let hours = text.split_once(['-', '–']).and_then(|(start, rest)| {
            let rest = rest.trim();
            let (end, zone) = rest.split_once(' ').unwrap_or((rest, "UTC"));
            Some(Self { start: time_of_day(start.trim())?, end: time_of_day(end)?, zone: zone.trim().to_owned() })
        });
        hours.filter(|hours| hours.start != hours.end).ok_or_else(|| {
            Error::bad_argument(format!("active_hours \"{text}\" is not a range of the day"))
                .hint("Give two different times on the 24-hour clock, as in '22:00-06:00' (UTC) or '22:00-06:00 Europe/Paris'.")
        })
    }

    /// Seconds until the window opens: 0 inside it.
    pub fn wait(&self, second_of_day: u32) -> u32 {
        let (from_start, from_end) = (second_of_day >= self.start, second_of_day >= self.end);
        let inside = if self.start < self.end { from_start && !from_end } else { from_start || !from_end };
        if inside {
            0
        } else {
            (self.start + 86_400 - second_of_day) % 86_400
        }
    }
}

fn time_of_day(text: &str) -> Option<u32> {
    let text = format!("{text}{}", ":00".repeat(2usize.saturating_sub(text.matches(':').count())));
    if text == "24:00:00" {
        return Some(86_400);
    }
    Some(NaiveTime::parse_from_str(&text, "%H:%M:%S").ok()?.num_seconds_from_midnight())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_may_span_midnight() {
        let night = Hours::parse("22 - 6:00 America/Port-au-Prince").unwrap();
        assert_eq!(night.zone, "America/Port-au-Prince");
        assert_eq!([22, 23, 0, 5, 6, 21].map(|hour| night.wait(hour * 3600) / 3600), [0, 0, 0, 0, 16, 1]);
        let day = Hours::parse("09:00-24:00").unwrap();
        assert_eq!([0, 9, 23].map(|hour| day.wait(hour * 3600) / 3600), [9, 0, 0]);
    }
}
