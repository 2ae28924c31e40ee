//! Instants and lifetimes.

use chrono::{Datelike, Months, NaiveDate};

/// Microseconds, or as an instant, microseconds since 2000-01-01 00:00 UTC: PostgreSQL's own form.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;

/// `infinity`
pub const NEVER: Micros = Micros::MAX;
/// `-infinity`
pub const ALWAYS: Micros = Micros::MIN;
pub const UNIX_EPOCH: Micros = -946_684_800 * SECOND;

/// The longest lifetime or offset.
pub const MAX_SECONDS: i64 = i32::MAX as i64;

const FIRST_TIMESTAMP: Micros = -211_813_488_000_000_000;
const END_OF_TIMESTAMPS: Micros = 9_223_371_331_200_000_000;

/// The instant as a `timestamptz` can hold it: one past the type's range never comes.
pub fn clamp(instant: i128) -> Micros {
    if instant >= END_OF_TIMESTAMPS.into() {
        NEVER
    } else {
        instant.max(FIRST_TIMESTAMP.into()) as Micros
    }
}

/// Turns a wall-clock reading into an instant, and back.
pub trait Zone {
    /// A reading that comes twice, as clocks go back, is the later instant.
    fn to_utc(&self, local: Micros) -> Micros;
    fn to_local(&self, instant: Micros) -> Micros;
}

/// An interval whose days are 86,400 seconds long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub months: i32,
    pub micros: Micros,
}

impl Span {
    pub const fn of(micros: Micros) -> Self {
        Self { months: 0, micros }
    }

    /// The length as `extract(epoch ...)` counts it: months of 30 days, years of 365.25.
    pub fn nominal(self) -> Micros {
        let (years, months) = (Micros::from(self.months / 12), Micros::from(self.months % 12));
        years.saturating_mul(365 * DAY + DAY / 4).saturating_add(months * 30 * DAY).saturating_add(self.micros)
    }

    #[inline]
    pub fn after(self, start: Micros) -> Micros {
        if start == NEVER || start == ALWAYS {
            return start;
        }
        let start = if self.months == 0 { start.into() } else { add_months(start, self.months) };
        clamp(start + i128::from(self.micros))
    }
}

fn add_months(start: Micros, months: i32) -> i128 {
    // The calendar repeats every 400 years, so the work is done in a cycle that chrono can represent.
    const CYCLE_DAYS: i64 = 146_097;
    const CYCLE_MONTHS: i32 = 4_800;
    let epoch = NaiveDate::from_ymd_opt(2000, 1, 1).expect("a valid date");
    let date = epoch + chrono::Days::new(start.div_euclid(DAY).rem_euclid(CYCLE_DAYS) as u64);
    let later = date + Months::new(months.rem_euclid(CYCLE_MONTHS) as u32);
    let days = i64::from(later.num_days_from_ce() - date.num_days_from_ce())
        + i64::from(months.div_euclid(CYCLE_MONTHS)) * CYCLE_DAYS;
    i128::from(start) + i128::from(days) * i128::from(DAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn months_follow_the_calendar() {
        let month = Span { months: 1, micros: 0 };
        assert_eq!(month.after(30 * DAY + HOUR), 59 * DAY + HOUR, "31 January 2000 gives 29 February");
        assert_eq!(month.after(-DAY), 30 * DAY);
        assert_eq!(Span { months: -1, micros: 0 }.after(0), -31 * DAY);
    }

    #[test]
    fn no_instant_overflows() {
        let longest = Span { months: i32::MAX, micros: Micros::MAX };
        assert_eq!(longest.after(END_OF_TIMESTAMPS - 1), NEVER);
        assert_eq!(Span::of(SECOND).after(END_OF_TIMESTAMPS - 1), NEVER);
        assert_eq!(longest.after(ALWAYS), ALWAYS);
        assert_eq!(longest.nominal(), Micros::MAX);
    }
}
