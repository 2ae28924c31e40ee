//! The quals that only judge: a scan's, and that of the row which an upsert has found.

use crate::base::error::{Code, Error, Result};
use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::copies;
use crate::domain::rule::has_expired;
use crate::engine::plan::quals;
use crate::engine::rule::{CallRule, Signature};
use crate::engine::{hidden_matches, now};
use crate::expire::Judge;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::{syscat, Oid};
use crate::shared::readers;

struct Filter {
    table: Oid,
    /// None while stored rows are shown.
    now: Option<Micros>,
    /// `Reader::last_expired_instant`. Where there is one, a row is judged by comparing its time with it.
    last_expired: Option<Micros>,
}

impl Filter {
    /// The reaper does not yield to queries that are slow because of its backlog.
    #[inline]
    fn counting(&self, passes: bool) -> bool {
        if !passes {
            readers::note_hidden_row(self.table);
        }
        passes
    }
}

#[inline]
pub(super) fn passes(call: &Call, shows_all: impl FnOnce(Oid) -> bool) -> Result<bool> {
    let rule = CallRule::of(call, Signature::QUAL, |reader| {
        let table = call.require(Signature::TABLE)?;
        if shows_all(table) {
            return Ok(Filter { table, now: None, last_expired: None });
        }
        reader.check()?;
        let now = now::statement();
        Ok(Filter { table, now: Some(now), last_expired: reader.last_expired_instant(now) })
    })?;
    Ok(rule.state().counting(rule.state().now.is_none_or(|now| !has_expired(rule.expiry(), now))))
}

#[inline]
fn passes_by_comparison(call: &Call) -> Option<bool> {
    let rule = CallRule::<Filter>::known(call)?;
    let last_expired = rule.state().last_expired?;
    Some(rule.state().counting(rule.instant().is_none_or(|time| !has_expired(time, last_expired))))
}

fn unexpired(call: &Call) -> Result<bool> {
    passes(call, |table| {
        hidden_matches::note_scan(table);
        copies::scan_includes_expired(table)
    })
}

/// The qual of a DELETE's twin.
fn hidden(call: &Call) -> Result<bool> {
    Ok(!passes(call, |_| false)?)
}

/// The write trigger has removed any hidden row in the way, unless it is disabled or the row was changed since. Updating
/// the row would bring its old values back, and passing it over would lose the write.
fn mergeable(call: &Call) -> Result<bool> {
    if passes(call, copies::includes_expired)? {
        return Ok(true);
    }
    Err(in_the_way(&*Binding::require(call.require(Signature::TABLE)?)?))
}

/// `(tableoid, NULL, internal, ctid)`: the same for an upsert into a table whose partitions have policies of their own.
fn mergeable_at(call: &Call) -> Result<bool> {
    let table = call.require(Signature::TABLE)?;
    let Some(binding) = Binding::of(table)?.filter(|_| !copies::includes_expired(table)) else { return Ok(true) };
    let judge = Judge::new(&binding, now::statement());
    match quals::with_scanned_row(call, |_, row| judge.is_hidden(row))? {
        Some(true) => Err(in_the_way(&binding)),
        _ => Ok(true),
    }
}

fn in_the_way(binding: &Binding) -> Error {
    let message = format!("an expired row of \"{}\" holds the key of this write", syscat::name(binding.table));
    if binding.has_write_trigger {
        Error::new(Code::RETRY, message)
            .detail("Another transaction made it expire just now.")
            .hint("Run the statement again.")
    } else {
        Error::new(Code::WRONG_STATE, message)
            .detail("The trigger that frees keys is disabled or missing.")
            .hint("Enable it, or call ttl.resume().")
    }
}

sql_functions!(unexpired => passes_by_comparison, hidden, mergeable, mergeable_at);
