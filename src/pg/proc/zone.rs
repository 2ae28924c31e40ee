//! Time zones, from the server's own database of them.

use std::ptr::null_mut;

use pgrx::pg_sys;

use crate::base::error::{Error, Result};
use crate::base::time::{self, Micros, Zone, ALWAYS, NEVER, SECOND, UNIX_EPOCH};
use crate::pg::text;

/// The server keeps a zone, once loaded, for the life of the process.
#[derive(Clone, Copy)]
pub struct TimeZone {
    zone: *mut pg_sys::pg_tz,
    pub is_utc: bool,
}

impl TimeZone {
    pub fn named(name: &str) -> Result<Self> {
        let name = name.trim();
        let error = Error::bad_argument(format!("time zone \"{name}\" is not known"))
            .hint("Use a name from pg_timezone_names, such as 'UTC' or 'Europe/Paris'.");
        if name.contains(['+', '-']) && name.contains(|c: char| c.is_ascii_digit()) && !name.contains('/') {
            return Err(error.detail("An offset is ambiguous: ISO 8601 and POSIX give its sign opposite meanings."));
        }
        // SAFETY: takes a terminated string, and returns null for an unknown one.
        let zone = unsafe { pg_sys::pg_tzset(text::encode(name).as_ptr()) };
        if zone.is_null() {
            return Err(error);
        }
        Ok(Self::of(zone))
    }

    pub fn of_session() -> Self {
        // SAFETY: reads a variable.
        Self::of(unsafe { pg_sys::session_timezone })
    }

    fn of(zone: *mut pg_sys::pg_tz) -> Self {
        let mut offset = 0;
        // SAFETY: the zone is loaded.
        Self { zone, is_utc: unsafe { pg_sys::pg_get_timezone_offset(zone, &mut offset) } && offset == 0 }
    }

    pub fn name(self) -> String {
        // SAFETY: the zone is loaded.
        unsafe { text::from_c(pg_sys::pg_get_timezone_name(self.zone)) }
    }
}

impl Zone for TimeZone {
    fn to_local(&self, instant: Micros) -> Micros {
        let seconds = instant.saturating_sub(UNIX_EPOCH).div_euclid(SECOND);
        // SAFETY: the zone is loaded, and the result is null or a static buffer.
        let offset = unsafe { pg_sys::pg_localtime(&seconds, self.zone).as_ref() }.map_or(0, |time| time.tm_gmtoff);
        instant.saturating_add(offset * SECOND)
    }

    fn to_utc(&self, local: Micros) -> Micros {
        if self.is_utc || local == NEVER || local == ALWAYS {
            return local;
        }
        let (mut parts, mut fraction) = (pg_sys::pg_tm::default(), 0);
        // SAFETY: neither function raises an error.
        unsafe {
            if pg_sys::timestamp2tm(local, null_mut(), &mut parts, &mut fraction, null_mut(), null_mut()) != 0 {
                return NEVER;
            }
            time::clamp(
                i128::from(local)
                    + i128::from(pg_sys::DetermineTimeZoneOffset(&mut parts, self.zone)) * i128::from(SECOND),
            )
        }
    }
}
