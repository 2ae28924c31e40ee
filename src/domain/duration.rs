//! Durations as callers write them: a number of seconds, an interval, or text that spells either.

use crate::base::error::{Error, Result};
use crate::base::time::{Micros, Span, MAX_SECONDS, SECOND};

pub fn from_seconds(argument: &str, seconds: f64) -> Result<Span> {
    if seconds.is_nan() {
        return Err(Error::bad_argument(format!("{argument} is not a number")));
    }
    // Rounding would turn 0.9999999 into a whole second.
    let micros =
        if seconds.fract() == 0.0 || seconds.is_infinite() { seconds * 1e6 } else { seconds.trunc() * 1e6 + 1.0 };
    Ok(Span::of(micros as Micros))
}

/// `parse_interval` is the server's own parser.
pub fn from_text(argument: &str, text: &str, parse_interval: impl Fn(&str) -> Option<Span>) -> Result<Span> {
    let text = text.trim();
    if let Ok(seconds) = text.parse() {
        return from_seconds(argument, seconds);
    }
    let iso = text.starts_with(['P', 'p']);
    if !iso && text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(Error::bad_argument(format!("{argument} \"{text}\" is ambiguous"))
            .detail("\"M\" may stand for minutes or for months.")
            .hint("Write the unit out, as in '1 minute' or '1 month'."));
    }
    parse_interval(&if iso { text.to_uppercase() } else { text.to_owned() }).ok_or_else(|| {
        Error::bad_argument(format!("{argument} \"{text}\" is not a duration"))
            .hint("Give a number of seconds, or a duration such as '30 minutes', '7d' or 'PT1H'.")
    })
}

/// Checks that `span` is `least` to 2,147,483,647 whole seconds.
pub fn whole_seconds(argument: &str, span: Span, least: i64) -> Result<Span> {
    let limits = format!("It must be {least} to {MAX_SECONDS} whole seconds.");
    if span.micros % SECOND != 0 && span.micros.unsigned_abs() < (MAX_SECONDS * SECOND) as u64 {
        return Err(Error::bad_argument(format!("{argument} is not a whole number of seconds")).detail(limits));
    }
    if span.months < 0 || span.micros < 0 || !(least * SECOND..=MAX_SECONDS * SECOND).contains(&span.nominal()) {
        return Err(Error::bad_argument(format!("{argument} is out of range")).detail(limits));
    }
    Ok(span)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capital_m_is_ambiguous_outside_iso_8601() {
        let parse = |text| from_text("ttl", text, |_| Some(Span::of(SECOND))).is_ok();
        assert_eq!(["1M", "1 M", "1h30M"].map(parse), [false; 3]);
        assert_eq!(["1m", "1 MIN", "1 Month", "P1M", "pt1m"].map(parse), [true; 5]);
    }

    #[test]
    fn only_whole_seconds_in_range_pass() {
        let passes = |seconds| from_seconds("ttl", seconds).and_then(|span| whole_seconds("ttl", span, 1)).is_ok();
        assert_eq!([1.0, 2_147_483_647.0].map(passes), [true; 2]);
        assert_eq!([0.0, 0.9999999, 1.5, -2.0, 2_147_483_648.0, f64::NAN, f64::INFINITY].map(passes), [false; 7]);
    }
}
