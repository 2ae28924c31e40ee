//! `ttl.expire_after` and `ttl.expire_at`.

use std::rc::Rc;

use super::{check_not_inherited, durations, table_to_change};
use crate::base::error::{Code, Error, Result};
use crate::base::time::{Span, SECOND};
use crate::catalog::Binding;
use crate::domain::duration;
use crate::domain::inputs::Inputs;
use crate::domain::policy::Policy;
use crate::domain::rule::{EpochUnit, Kind};
use crate::pg::datum::Name;
use crate::pg::fmgr::{sql_functions, Call};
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

/// The table with its policy, if it has one, and the policy to start from: arguments left out keep their values.
fn begin(call: &Call, kind: Kind) -> Result<(Oid, Option<Rc<Binding>>, Policy)> {
    let table = table_to_change(call)?;
    let Some(old) = Binding::of(table)? else { return Ok((table, None, Policy::new(kind))) };
    check_not_inherited(&old, Code::DUPLICATE)?;
    if old.policy.rule.kind != kind {
        return Err(already(table, format!("It was set by ttl.{}().", old.policy.rule.kind.name())));
    }
    let policy = Policy::clone(&old.policy);
    Ok((table, Some(old), policy))
}

/// The arguments that both functions have.
fn take_common(call: &Call, policy: &mut Policy) -> Result<()> {
    if let Some(path) = call.get::<Vec<Option<String>>>("path") {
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
    if let Some(name) = call.get::<String>("time_zone") {
        policy.rule.time_zone = Some(TimeZone::named(&name)?.name());
    }
    policy.hide_expired = call.get("hide_expired").unwrap_or(policy.hide_expired);
    policy.use_index = call.get("use_index").or(policy.use_index);
    Ok(())
}

fn set(mut change: Change) -> Result<()> {
    columns::read_as_now(change.table, &change.columns, &mut change.policy.rule)?;
    change.apply()
}

fn expire_after(call: &Call) -> Result<()> {
    let (table, old, mut policy) = begin(call, Kind::ExpireAfter)?;
    let default_ttl = durations::any(call, "default_ttl")?.map(|span| match span {
        never if never == Span::of(-SECOND) => Ok(never),
        span => duration::whole_seconds("default_ttl", span, 1)
            .map_err(|error| error.hint("Use -1 for no default lifetime, or NULL to turn expiry off.")),
    });
    policy.rule.set_span(default_ttl.transpose()?);

    let before = old.as_ref().map(|old| old.column_names());
    let mut lifetime = before.as_ref().and_then(|before| before.lifetime.clone());
    if let Some(Name(name)) = call.get("ttl_column") {
        let column = Some(columns::resolve(table, &name)?.name);
        // The old column's path says nothing about a new one.
        if column != lifetime {
            policy.rule.path = None;
        }
        lifetime = column;
    }
    take_common(call, &mut policy)?;
    let stamp = call.get("modified_column").map(|Name(name)| name).or(before.map(|before| before.time));
    let columns = Inputs { time: columns::stamp(table, stamp.as_deref())?, lifetime };
    set(Change { table, old, policy, columns })
}

fn expire_at(call: &Call) -> Result<()> {
    let (table, old, mut policy) = begin(call, Kind::ExpireAt)?;
    let time = columns::resolve(table, &call.require::<Name>("column_name")?.0)?.name;
    if let Some(other) = old.as_ref().map(|old| old.column_names().time).filter(|other| *other != time) {
        return Err(already(table, format!("It reads column \"{other}\".")));
    }
    if let Some(offset) = durations::whole(call, "expiration_offset", 0)? {
        policy.rule.set_span(Some(offset));
    }
    if let Some(unit) = call.get::<String>("epoch_unit") {
        policy.rule.epoch_unit = Some(EpochUnit::parse(&unit)?);
    }
    take_common(call, &mut policy)?;
    set(Change { table, old, policy, columns: Inputs { time, lifetime: None } })
}

sql_functions!(expire_after, expire_at);
