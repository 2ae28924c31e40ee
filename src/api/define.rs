//! `ttl.expire_after` and `ttl.expire_at`.

use std::rc::Rc;

use super::{check_not_inherited, table_to_change};
use crate::base::error::{Code, Error, Result};
use crate::base::time::{Span, SECOND};
use crate::catalog::Binding;
use crate::domain::duration;
use crate::domain::policy::Policy;
use crate::domain::rule::{EpochUnit, Kind};
use crate::pg::call::{sql_functions, Call};
use crate::pg::datum::Name;
use crate::pg::zone::TimeZone;
use crate::pg::{syscat, Oid};
use crate::policy::change::Change;
use crate::policy::columns;

const MOST_PATH_STEPS: usize = 32;
const MOST_PATH_BYTES: usize = 1024;

fn already(table: Oid, what: String) -> Error {
    Error::new(Code::DUPLICATE, format!("table \"{}\" has a TTL policy already", syscat::name(table)))
        .detail(what)
        .hint("Call ttl.disable() first.")
}

/// Starts from the table's policy, if it has one, so that arguments left out keep their values.
fn begin(call: &Call, kind: Kind) -> Result<Change> {
    let table = table_to_change(call)?;
    let Some(old) = Binding::of(table)? else {
        return Ok(Change { table, old: None, policy: Policy::new(kind), columns: Vec::new() });
    };
    check_not_inherited(&old, Code::DUPLICATE)?;
    if old.policy.rule.kind != kind {
        return Err(already(table, format!("It was set by ttl.{}().", old.policy.rule.kind.name())));
    }
    Ok(Change::of(Rc::clone(&old)))
}

/// The arguments that both functions have. Only `time_zone` is at another place.
fn take_common(call: &Call, time_zone: usize, policy: &mut Policy) -> Result<()> {
    if let Some(path) = call.get::<Vec<Option<String>>>(3) {
        let path: Vec<String> = path
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| Error::bad_argument("path must not contain nulls"))?;
        if path.len() > MOST_PATH_STEPS || path.iter().map(String::len).sum::<usize>() > MOST_PATH_BYTES {
            return Err(Error::bad_argument("path is too long")
                .detail(format!("It may have {MOST_PATH_STEPS} steps and {MOST_PATH_BYTES} bytes.")));
        }
        policy.rule.path = Some(path);
    }
    if let Some(name) = call.get::<String>(time_zone) {
        policy.rule.time_zone = Some(TimeZone::named(&name)?.name());
    }
    policy.hide_expired = call.get(6).unwrap_or(policy.hide_expired);
    policy.use_index = call.get(7).or(policy.use_index);
    Ok(())
}

fn expire_after(call: &Call) -> Result<()> {
    let mut change = begin(call, Kind::ExpireAfter)?;
    let lifetime = call.duration(1, "default_ttl")?.map(|given| match given.span("default_ttl")? {
        never if never == Span::of(-SECOND) => Ok(never),
        span => duration::whole_seconds("default_ttl", span, 1)
            .map_err(|error| error.hint("Use -1 for no default lifetime, or NULL to turn expiry off.")),
    });
    change.policy.rule.set_span(lifetime.transpose()?);

    let stamp = call.get(4).map(|Name(name)| name).or(change.columns.first().cloned());
    let own_lifetime = call.get(2).map(|Name(name)| columns::resolve(change.table, &name)).transpose()?;
    // The old column's path says nothing about a new one.
    if own_lifetime.as_ref().is_some_and(|column| change.columns.get(1) != Some(&column.name)) {
        change.policy.rule.path = None;
    }
    let own_lifetime = own_lifetime.map(|column| column.name).or(change.columns.get(1).cloned());
    take_common(call, 5, &mut change.policy)?;
    change.columns =
        [Some(columns::stamp(change.table, stamp.as_deref())?), own_lifetime].into_iter().flatten().collect();
    change.apply()
}

fn expire_at(call: &Call) -> Result<()> {
    let mut change = begin(call, Kind::ExpireAt)?;
    let column = columns::resolve(change.table, &call.require::<Name>(1, "column_name")?.0)?.name;
    if let Some(other) = change.columns.first().filter(|&old| *old != column) {
        return Err(already(change.table, format!("It reads column \"{other}\".")));
    }
    change.columns = vec![column];
    if let Some(offset) = call.duration(2, "expiration_offset")? {
        change.policy.rule.set_span(Some(duration::whole_seconds(
            "expiration_offset",
            offset.span("expiration_offset")?,
            0,
        )?));
    }
    if let Some(unit) = call.get::<String>(5) {
        change.policy.rule.epoch_unit = Some(EpochUnit::parse(&unit)?);
    }
    take_common(call, 4, &mut change.policy)?;
    change.apply()
}

sql_functions!(expire_after, expire_at);
