//! `ttl.policies`, and the part of `ttl.check` that goes by a policy's state.

use std::rc::Rc;

use super::problems::{self, Problem};
use crate::base::error::Result;
use crate::base::time::{Span, SECOND};
use crate::catalog::{archive, health, status, Binding, Extension};
use crate::domain::options::{Options, Setting};
use crate::domain::state::Reason;
use crate::holds::InForce;
use crate::pg::datum::{Null, Value};
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::syscat::{self, Trigger};
use crate::pg::{identity, text, Oid};
use crate::shared;

pub fn may_see(table: Oid) -> bool {
    identity::is_monitor() || identity::owns(identity::current_role(), table) || identity::may_read(table, &[])
}

/// The only argument, if the caller may see that table.
pub fn visible_table(call: &Call) -> Result<Option<Oid>> {
    shared::require_preloaded()?;
    Ok(call.get(0).filter(|&table| may_see(table)))
}

pub fn policy_tables() -> Result<Vec<Oid>> {
    Ok(Trigger::of_function(Extension::require_installed()?.policy_trigger)
        .into_iter()
        .map(|trigger| trigger.table)
        .collect())
}

fn tables(call: &Call) -> Result<()> {
    let result = call.rows();
    policy_tables()?.into_iter().filter(|&table| may_see(table)).for_each(|table| result.push_with(|_| &table));
    Ok(())
}

struct Described {
    /// None if the policy cannot be read.
    root: Option<Rc<Binding>>,
    /// Empty if it is active. The first gives its state.
    reasons: Vec<Reason>,
}

/// None if the table has no policy of its own.
fn describe(table: Oid) -> Option<Described> {
    let read = |root: Rc<Binding>| {
        let reason = health::reason(&root, &status::load(root.extension, table))?;
        Ok(Described { reasons: reason.into_iter().chain(InForce::of(&root).reasons()).collect(), root: Some(root) })
    };
    let described = Binding::own(table).transpose()?.and_then(read);
    Some(described.unwrap_or_else(|error| Described { root: None, reasons: vec![Reason::Unreadable(error.message)] }))
}

fn option_values(options: &Options) -> Vec<(&'static str, Box<dyn Value>)> {
    let value = |setting| -> Box<dyn Value> {
        match setting {
            Setting::Count { value, default, .. } => Box::new(value.unwrap_or(default)),
            Setting::Flag { value, default } => Box::new(value.unwrap_or(default)),
            Setting::Seconds { value, default } => Box::new(Span::of(value.unwrap_or(default).saturating_mul(SECOND))),
            Setting::Hours { value } | Setting::Channel { value } => Box::new(value.take()),
            // An archive that is missing shows in the state.
            Setting::Archive { .. } => Box::new(archive::resolve(options).unwrap_or(None)),
        }
    };
    let mut options = options.clone();
    let values = options.settings().into_iter().map(|(name, setting)| (name, value(setting))).collect();
    values
}

fn policy_of(call: &Call) -> Result<()> {
    let result = call.rows();
    let Some(Described { root, reasons }) = visible_table(call)?.and_then(describe) else { return Ok(()) };
    let (state, state_reason) = (reasons.first().map_or("active", Reason::state), reasons.first().map(Reason::text));
    let Some(root) = root else {
        result.push_with(|column| match column {
            "state" => &state,
            "state_reason" => &state_reason,
            _ => &Null,
        });
        return Ok(());
    };
    let (policy, rule, columns) = (&root.policy, &root.policy.rule, root.column_names());
    let (lifetime, offset) = if policy.stamps() { (rule.span(), None) } else { (None, rule.span()) };
    let (stamp, time) = if policy.stamps() { (Some(columns.time), None) } else { (None, Some(columns.time)) };
    let seconds = rule.span().map(|span| span.nominal() / SECOND).or(rule.seconds.map(i64::from));
    let arguments: [(&str, &dyn Value); 14] = [
        ("kind", &rule.kind.name()),
        ("state", &state),
        ("state_reason", &state_reason),
        ("default_ttl", &if policy.stamps() { seconds } else { None }),
        ("default_lifetime", &lifetime),
        ("ttl_column", &columns.lifetime),
        ("modified_column", &stamp),
        ("column_name", &time),
        ("expiration_offset", &offset),
        ("path", &rule.path),
        ("time_zone", &rule.time_zone),
        ("epoch_unit", &rule.epoch_unit.map(|unit| unit.name())),
        ("hide_expired", &policy.hide_expired),
        ("use_index", &policy.use_index),
    ];
    let options = option_values(&policy.options);
    result
        .push(&arguments.into_iter().chain(options.iter().map(|(name, value)| (*name, &**value))).collect::<Vec<_>>());
    Ok(())
}

fn problems_of(call: &Call) -> Result<()> {
    let result = call.rows();
    let Some(table) = visible_table(call)? else { return Ok(()) };
    let Some(Described { root, reasons }) = describe(table) else { return Ok(()) };
    for reason in reasons {
        if let Some((problem, fix)) = reason.problem(&text::literal(&syscat::quoted_name(table))) {
            result.push(&[("problem", &problem), ("detail", &reason.text()), ("fix", &fix)]);
        }
    }
    for Problem { name, detail, fix } in root.iter().flat_map(|root| problems::of(root)) {
        result.push(&[("problem", &name), ("detail", &detail), ("fix", &fix)]);
    }
    // An archive that is missing is the reason above.
    let Some((root, Ok(Some(archive)))) = root.as_ref().map(|root| (root, archive::resolve(&root.policy.options)))
    else {
        return Ok(());
    };
    for lacking in archive::lacking(root, archive) {
        result.push(&[("problem", &"archive_lacks_column"), ("detail", &lacking.message), ("fix", &lacking.fix)]);
    }
    Ok(())
}

sql_functions!(tables, policy_of, problems_of);
