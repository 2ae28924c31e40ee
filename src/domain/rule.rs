//! The one definition of a row's expiry time. Queries, writes, the reaper and the row functions all end up here.

use serde::{Deserialize, Serialize};

use crate::base::error::{Code, Error, Result};
use crate::base::time::{self, Micros, Span, Zone, DAY, MAX_SECONDS, MILLISECOND, NEVER, SECOND, UNIX_EPOCH};

/// A row has expired from the very instant of its expiry.
#[inline]
pub fn has_expired(expiry: Micros, now: Micros) -> bool {
    expiry <= now && expiry != NEVER
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    ExpireAfter,
    ExpireAt,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::ExpireAfter => "expire_after",
            Self::ExpireAt => "expire_at",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EpochUnit {
    Seconds,
    Milliseconds,
    Microseconds,
}

impl EpochUnit {
    pub fn parse(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "s" | "sec" | "secs" | "second" | "seconds" => Ok(Self::Seconds),
            "ms" | "msec" | "millis" | "millisecond" | "milliseconds" => Ok(Self::Milliseconds),
            "us" | "µs" | "usec" | "micros" | "microsecond" | "microseconds" => Ok(Self::Microseconds),
            _ => Err(Error::bad_argument(format!("epoch_unit \"{text}\" is not known"))
                .hint("Use 'seconds', 'milliseconds' or 'microseconds'.")),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Milliseconds => "milliseconds",
            Self::Microseconds => "microseconds",
        }
    }

    fn micros(self) -> Micros {
        match self {
            Self::Seconds => SECOND,
            Self::Milliseconds => 1_000,
            Self::Microseconds => 1,
        }
    }

    pub fn read_integer(self, count: i64) -> Time {
        if count <= 0 || count == i64::MAX {
            return Time::Absent;
        }
        Time::At(time::clamp(i128::from(count) * i128::from(self.micros()) + i128::from(UNIX_EPOCH)))
    }

    pub fn read_number(self, count: f64) -> Time {
        if count.is_nan() {
            return Time::Unreadable;
        }
        Self::Microseconds.read_integer((count * self.micros() as f64).round() as i64)
    }
}

/// What a row's time column says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    Absent,
    Unreadable,
    At(Micros),
}

impl Time {
    /// The earliest readable one.
    pub fn earliest(times: impl IntoIterator<Item = Time>) -> Time {
        times.into_iter().fold(Time::Absent, |best, time| match (best, time) {
            (Time::At(a), Time::At(b)) => Time::At(a.min(b)),
            (Time::At(_), _) | (_, Time::Absent) => best,
            _ => time,
        })
    }
}

/// What a row's lifetime column says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Absent,
    Unreadable,
    Forever,
    For(Span),
}

impl Lifetime {
    pub fn from_span(span: Span) -> Self {
        if span == Span::of(-SECOND) {
            Self::Forever
        } else if (1..=MAX_SECONDS * SECOND).contains(&span.nominal()) {
            Self::For(span)
        } else {
            Self::Unreadable
        }
    }

    pub fn from_seconds(seconds: i64) -> Self {
        Self::from_span(Span::of(seconds.saturating_mul(SECOND)))
    }
}

/// Everything in a policy that an expiry time depends on, but for the columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub kind: Kind,
    /// With `months`, the default lifetime or the offset. -1 is no default lifetime, and none turns the rule off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub months: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch_unit: Option<EpochUnit>,
    /// Which release's reading of JSON applies, so that an upgrade alone makes no row expire sooner. Under that of
    /// 0.1.0, which is None, nothing is taken from an object that has half a surrogate pair in a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reading: Option<u8>,
    /// From this instant on, a `timestamp` stamp says whether it is from the first or the second time that clocks
    /// showed it. Older values may have the same digits by chance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marked_from: Option<Micros>,
}

/// The latest `Rule::reading`.
pub const READING: u8 = 2;

/// A stamp from the first pass of an hour that repeats is this many microseconds past a millisecond.
const FIRST_PASS_MARK: Micros = 1;

pub fn missing_zone(name: &str) -> Error {
    Error::new(Code::WRONG_STATE, format!("the TTL policy needs time zone \"{name}\", which this server lacks"))
        .hint("Install the zone's file and connect again, or set the policy with another time_zone.")
}

impl Rule {
    pub fn new(kind: Kind) -> Self {
        let seconds = (kind == Kind::ExpireAt).then_some(0);
        Self {
            kind,
            seconds,
            months: None,
            path: None,
            time_zone: None,
            epoch_unit: None,
            reading: None,
            marked_from: None,
        }
    }

    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|cause| Error::bad_argument("invalid TTL rule").detail(cause.to_string()))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a rule is plain data")
    }

    /// `span` is whole seconds within the limit, or -1 second.
    pub fn set_span(&mut self, span: Option<Span>) {
        self.seconds = span.map(|span| (span.micros / SECOND) as i32);
        self.months = span.map(|span| span.months).filter(|&months| months != 0);
    }

    /// The default lifetime or the offset, if there is one.
    #[inline]
    pub fn span(&self) -> Option<Span> {
        let seconds = self.seconds.filter(|&seconds| seconds >= 0)?;
        Some(Span { months: self.months.unwrap_or(0), micros: Micros::from(seconds) * SECOND })
    }

    pub fn is_off(&self) -> bool {
        self.seconds.is_none()
    }

    #[inline]
    pub fn expiry(&self, time: Time, lifetime: Lifetime) -> Micros {
        let span = match lifetime {
            Lifetime::Absent => self.span(),
            Lifetime::For(span) if !self.is_off() => Some(span),
            _ => None,
        };
        match (time, span) {
            (Time::At(start), Some(span)) => span.after(start),
            _ => NEVER,
        }
    }

    pub fn no_shorter_than_default(&self, own: Span) -> Lifetime {
        match self.span() {
            Some(default) if own.months >= default.months && own.micros >= default.micros => Lifetime::For(own),
            Some(default) if own.months <= default.months && own.micros <= default.micros => Lifetime::Absent,
            _ => Lifetime::Forever,
        }
    }

    /// What a `timestamp` stamp holds for a write at `now`. It may be up to a millisecond later.
    pub fn to_local(&self, zone: &impl Zone, now: Micros) -> Micros {
        let local = zone.to_local(now);
        match self.marked_from {
            Some(from) if from <= now && zone.to_utc(local) > now => {
                local + (FIRST_PASS_MARK - local).rem_euclid(MILLISECOND)
            }
            Some(_) if local.rem_euclid(MILLISECOND) == FIRST_PASS_MARK => local + 1,
            _ => local,
        }
    }

    /// The instant of a `timestamp`.
    pub fn to_utc(&self, zone: &impl Zone, local: Micros) -> Micros {
        let later = zone.to_utc(local);
        let Some(from) = self.marked_from else { return later };
        if local.rem_euclid(MILLISECOND) != FIRST_PASS_MARK || later <= from || later == NEVER {
            return later;
        }
        let earlier = local - (zone.to_local(later - DAY) - (later - DAY));
        if (from..later).contains(&earlier) && zone.to_local(earlier) == local {
            earlier
        } else {
            later
        }
    }

    /// Whether, given the same columns, no row expires earlier under this rule than under `other`.
    pub fn outlasts(&self, other: &Rule) -> bool {
        let same_reading = Rule { seconds: other.seconds, months: other.months, ..self.clone() } == *other;
        let longer = match (self.span(), other.span()) {
            (Some(new), Some(old)) => new.months >= old.months && new.micros >= old.micros,
            (Some(_), None) => false,
            (None, _) => !other.is_off(),
        };
        self.is_off() || same_reading && longer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(seconds: Option<i32>) -> Rule {
        Rule { seconds, ..Rule::new(Kind::ExpireAfter) }
    }

    #[test]
    fn the_nine_cells() {
        let row = |default| {
            [Lifetime::Absent, Lifetime::from_seconds(-1), Lifetime::from_seconds(2000)]
                .map(|own| after(default).expiry(Time::At(0), own))
        };
        assert_eq!(row(None), [NEVER; 3]);
        assert_eq!(row(Some(-1)), [NEVER, NEVER, 2000 * SECOND]);
        assert_eq!(row(Some(1000)), [1000 * SECOND, NEVER, 2000 * SECOND]);
    }

    #[test]
    fn outlasting_means_no_row_expires_earlier() {
        let defaults = [None, Some(-1), Some(1), Some(1000)];
        let lifetimes = [Lifetime::Absent, Lifetime::Forever, Lifetime::from_seconds(5)];
        for (new, old) in defaults.iter().flat_map(|&new| defaults.map(|old| (after(new), after(old)))) {
            let never_earlier =
                lifetimes.iter().all(|&own| new.expiry(Time::At(0), own) >= old.expiry(Time::At(0), own));
            assert_eq!(new.outlasts(&old), never_earlier, "{new:?} against {old:?}");
        }
    }
}
