//! The clock and the row functions.

use crate::base::error::{Error, Result};
use crate::base::time::{Micros, Span, NEVER};
use crate::catalog::Binding;
use crate::domain::rule::has_expired;
use crate::engine::expiry::owner;
use crate::engine::now;
use crate::engine::rule::{CallRule, Signature};
use crate::expire::Judge;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::syscat::Class;
use crate::pg::tuple::Row;

fn now(_: &Call) -> Result<Micros> {
    Ok(now::statement())
}

fn in_expiry(_: &Call) -> Result<bool> {
    Ok(owner::in_expiry())
}

/// What `ask` makes of the row argument, or `otherwise` if its table has no policy.
fn about_row<T>(call: &Call, otherwise: T, ask: impl FnOnce(&Binding, &Row) -> T) -> Result<Option<T>> {
    let answer = call.with_row(0, |table, row| {
        if !Class::of(table).is_some_and(Class::is_table) {
            return Err(Error::bad_argument("the argument is not a row of a table")
                .hint("Pass a table's alias, as in SELECT ttl.is_visible(t) FROM carts t."));
        }
        Binding::of(table)?.map_or(Ok(otherwise), |binding| binding.check_readable().map(|()| ask(&binding, row)))
    });
    answer.transpose()
}

fn is_visible(call: &Call) -> Result<Option<bool>> {
    about_row(call, true, |binding, row| !Judge::new(binding, now::statement()).is_hidden(row))
}

fn is_expired(call: &Call) -> Result<Option<bool>> {
    about_row(call, false, |binding, row| has_expired(binding.rule.expiry(row), now::statement()))
}

fn expires_at(call: &Call) -> Result<Option<Micros>> {
    Ok(about_row(call, NEVER, |binding, row| binding.rule.expiry(row))?.filter(|&expiry| expiry != NEVER))
}

fn remaining(call: &Call) -> Result<Option<Span>> {
    Ok(expires_at(call)?.map(|expiry| Span::of(expiry.saturating_sub(now::statement()).max(0))))
}

/// `(rule, columns...)`: the key of an expiry index.
fn expiry(call: &Call) -> Result<Option<Micros>> {
    Ok(Some(CallRule::of(call, Signature::INDEX_KEY, |reader| reader.check())?.expiry())
        .filter(|&expiry| expiry != NEVER))
}

sql_functions!(now, in_expiry, is_visible, is_expired, expires_at, remaining, expiry);
