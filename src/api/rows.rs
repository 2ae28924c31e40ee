//! The clock and the row functions.

use crate::base::error::Result;
use crate::base::time::{Micros, Span, NEVER};
use crate::catalog::Binding;
use crate::engine::rule::arguments::Arguments;
use crate::pg::call::{sql_functions, Call};
use crate::pg::{heap, identity};
use crate::settings;

fn now(_: &Call) -> Result<Micros> {
    Ok(settings::now())
}

fn in_expiry(_: &Call) -> Result<bool> {
    Ok(identity::in_expiry())
}

/// The row's expiry, and whether its policy hides expired rows.
fn judge(call: &Call) -> Result<Option<(Micros, bool)>> {
    heap::with_row_argument(call, 0, |table, row| {
        Ok(Binding::of(table)?.map_or((NEVER, false), |binding| (binding.reader.expiry(row), binding.policy.hides())))
    })
}

fn is_visible(call: &Call) -> Result<Option<bool>> {
    Ok(judge(call)?.map(|(expiry, hides)| !hides || expiry > settings::now()))
}

fn is_expired(call: &Call) -> Result<Option<bool>> {
    Ok(judge(call)?.map(|(expiry, _)| expiry <= settings::now()))
}

fn expires_at(call: &Call) -> Result<Option<Micros>> {
    Ok(judge(call)?.map(|(expiry, _)| expiry).filter(|&expiry| expiry != NEVER))
}

fn remaining(call: &Call) -> Result<Option<Span>> {
    Ok(expires_at(call)?.map(|expiry| Span::of(expiry.saturating_sub(settings::now()).max(0))))
}

/// `(rule, columns...)`: the key of an expiry index.
fn expiry(call: &Call) -> Result<Option<Micros>> {
    Ok(Some(call.state(|| Arguments::new(call, 0, 1))?.expiry(call)).filter(|&expiry| expiry != NEVER))
}

sql_functions!(now, in_expiry, is_visible, is_expired, expires_at, remaining, expiry);
