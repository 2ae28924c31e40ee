//! Arguments that may be a number of seconds, an interval or text.

use pgrx::pg_sys::INTERVALOID;

use crate::base::error::{Error, Result};
use crate::base::time::Span;
use crate::domain::duration;
use crate::pg::fmgr::Call;
use crate::pg::{clock, syscat};

/// An `anycompatible` argument, of any length.
pub fn any(call: &Call, name: &str) -> Result<Option<Span>> {
    let Some(given) = call.printed(name) else { return Ok(None) };
    match (given.category, given.text.parse()) {
        _ if given.type_oid == INTERVALOID => Ok(call.get(name)),
        (b'N', Ok(seconds)) => duration::from_seconds(name, seconds).map(Some),
        (b'S', _) => duration::from_text(name, &given.text, clock::parse_interval).map(Some),
        _ => Err(Error::bad_argument(format!("{name} cannot have type {}", syscat::type_name(given.type_oid)))
            .hint("Give a number of seconds, an interval or text.")),
    }
}

/// The same, of `least` or more whole seconds.
pub fn whole(call: &Call, name: &str, least: i64) -> Result<Option<Span>> {
    any(call, name)?.map(|span| duration::whole_seconds(name, span, least)).transpose()
}
