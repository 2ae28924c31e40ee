//! The server's clocks.

use pgrx::pg_sys::{self, Datum};

use crate::base::time::{Micros, Span, DAY, SECOND, UNIX_EPOCH};
use crate::pg::datum::FromSql;
use crate::pg::{error, text};

pub fn wall() -> Micros {
    // SAFETY: reads the system clock.
    unsafe { pg_sys::GetCurrentTimestamp() }
}

/// A clock that all processes share and that is never set. Zero is long ago.
pub fn steady() -> Micros {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: fills the struct.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    365 * DAY + time.tv_sec * SECOND + time.tv_nsec / 1000
}

/// What the wall clock would have said at a time of the steady one, had it not been set since.
pub fn wall_at(time: Micros) -> Micros {
    wall() - (steady() - time)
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
