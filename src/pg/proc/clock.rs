//! The server's clocks.

use pgrx::pg_sys::{self, Datum};

use crate::base::time::{Micros, Span, UNIX_EPOCH};
use crate::pg::datum::FromSql;
use crate::pg::{error, text};

pub fn wall() -> Micros {
    // SAFETY: reads the system clock.
    unsafe { pg_sys::GetCurrentTimestamp() }
}

pub fn parse_interval(input: &str) -> Option<Span> {
    let input = text::encode(input);
    let arguments = [Datum::from(input.as_ptr()), Datum::from(0), Datum::from(-1)].map(Some);
    // SAFETY: these are the arguments of interval_in, which takes no resource that an abort would have to release.
    unsafe {
        let parse = || pgrx::direct_function_call_as_datum(pg_sys::interval_in, &arguments);
        error::catch(|| Ok(parse())).ok()?.map(|datum| Span::from_sql(datum))
    }
}

/// An instant as SQL text that no setting changes the meaning of.
pub fn to_text(instant: Micros) -> String {
    let time = chrono::DateTime::from_timestamp_micros(instant.saturating_sub(UNIX_EPOCH));
    time.map_or_else(|| "infinity".to_owned(), |time| time.to_rfc3339())
}
