//! `ttl.configure` and `ttl.reset`.

use std::rc::Rc;

use super::{durations, policy_to_change};
use crate::base::error::{Code, Error, Result};
use crate::base::time::{Span, SECOND};
use crate::catalog::{archive, Binding};
use crate::domain::archive::{Route, Routes};
use crate::domain::hours::Hours;
use crate::domain::options::{Setting, TableName};
use crate::domain::policy::Policy;
use crate::domain::rule::Kind;
use crate::engine::expiry::owner;
use crate::expire;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::lock::{self, Mode};
use crate::pg::sql::RowSet;
use crate::pg::syscat::{self, Class};
use crate::pg::table::Table;
use crate::pg::zone::TimeZone;
use crate::pg::{error, text, Oid};
use crate::policy::change::Change;
use crate::policy::columns;

/// Checks an option's argument, which is not NULL, and stores it.
fn take(call: &Call, name: &str, setting: Setting) -> Result<()> {
    match setting {
        Setting::Count { value, allowed, .. } => {
            let count = call.require(name)?;
            if !allowed.contains(&count) {
                let limits = format!("It must be {} to {}.", allowed.start(), allowed.end());
                return Err(Error::bad_argument(format!("{name} is out of range")).detail(limits));
            }
            *value = Some(count);
        }
        Setting::Flag { value, .. } => *value = call.get(name),
        Setting::Seconds { value, .. } => *value = durations::whole(call, name, 0)?.map(|span| span.nominal() / SECOND),
        Setting::Hours { value } => *value = Some(check_hours(call.require::<String>(name)?.trim())?),
        Setting::Archive { value } => *value = Some(archive_name(call.require(name)?)?),
        Setting::Channel { value } => *value = Some(check_channel(call.require(name)?)?),
    }
    Ok(())
}

fn configure(call: &Call) -> Result<()> {
    let root = policy_to_change(call)?;
    let mut change = Change::of(Rc::clone(&root));
    for (name, setting) in change.policy.options.settings() {
        // An earlier release's declaration lacks the later options.
        if call.position_of(name).is_some_and(|position| call.datum(position).is_some()) {
            take(call, name, setting)?;
        }
    }
    if let Some(archive) = call.get("archive_table") {
        change.policy.archive_columns = check_archive(&root, archive)?;
    }
    if call.get("drop_partitions") == Some(true)
        && (root.policy.stamps() || !Class::of(root.table).is_some_and(Class::is_partitioned))
    {
        error::notice(Error::note("drop_partitions has no effect here").detail(
            "It applies to a ttl.expire_at() policy on a table partitioned by a range of the policy's column.",
        ));
    }

    change.apply()
}

fn check_hours(text: &str) -> Result<String> {
    TimeZone::named(&Hours::parse(text)?.zone)?;
    Ok(text.to_owned())
}

fn check_channel(channel: String) -> Result<String> {
    if !(1..64).contains(&text::encode(&channel).count_bytes()) {
        return Err(Error::bad_argument("notify_channel must be 1 to 63 bytes long"));
    }
    Ok(channel)
}

fn archive_name(archive: Oid) -> Result<TableName> {
    lock::table(archive, Mode::AccessShare);
    syscat::name_parts(archive).ok_or_else(|| Error::new(Code::NO_SUCH_TABLE, "the archive table does not exist"))
}

/// Pairs the columns, and has the server check the INSERT that the reaper will run, as the role that it will run as.
fn check_archive(root: &Binding, archive: Oid) -> Result<Routes> {
    let is_same = archive::resolve(&root.policy.options) == Ok(Some(archive));
    let earlier = if is_same { root.policy.archive_columns.clone() } else { Routes::default() };
    let [columns, places] = [root.table, archive].map(archive::column_names);
    let routes = Routes::settle(&earlier, &columns, &places);
    let statement = archive::statement(root, &routes, archive)?;
    let owner = expire::acting_owner(root)?;
    Table::open(root.table, Mode::AccessShare, |table| {
        let explain = || RowSet::with(table, archive::ROWS, |rows| rows.run(&format!("EXPLAIN {statement}")));
        owner::run_as(owner, root.table, explain)
    });

    let lost = columns.iter().filter(|column| routes.route(column, &places) == Route::LeftOut);
    let lost: Vec<String> = lost.map(|column| text::identifier(column)).collect();
    if !lost.is_empty() {
        error::notice(Error::note(format!(
            "\"{}\" has no place for these columns, which are not archived: {}",
            syscat::name(archive),
            lost.join(", ")
        )));
    }
    Ok(routes)
}

fn reset(call: &Call) -> Result<()> {
    let root = policy_to_change(call)?;
    let (kind, mut change) = (root.policy.rule.kind, Change::of(Rc::clone(&root)));
    for name in call.require::<Vec<Option<String>>>("names")? {
        let name = name.ok_or_else(|| Error::bad_argument("names must not contain nulls"))?;
        let Policy { rule, options, hide_expired, use_index, .. } = &mut change.policy;
        match (name.trim().to_lowercase().as_str(), kind) {
            (option, _) if options.reset(option) => {}
            ("hide_expired", _) => *hide_expired = Policy::new(kind).hide_expired,
            ("use_index", _) => *use_index = None,
            ("path", _) => rule.path = None,
            ("time_zone", _) => rule.time_zone = None,
            ("epoch_unit", Kind::ExpireAt) => rule.epoch_unit = None,
            ("expiration_offset", Kind::ExpireAt) => rule.set_span(Some(Span::of(0))),
            ("modified_column", Kind::ExpireAfter) => change.columns.time = columns::stamp(change.table, None)?,
            ("ttl_column", Kind::ExpireAfter) => {
                change.columns.lifetime = None;
                rule.path = None;
            }
            _ => {
                let own = if kind == Kind::ExpireAt {
                    ["epoch_unit", "expiration_offset"]
                } else {
                    ["modified_column", "ttl_column"]
                };
                let options = options.settings().into_iter().map(|option| option.0);
                let names: Vec<&str> =
                    options.chain(["hide_expired", "use_index", "path", "time_zone"]).chain(own).collect();
                let error = Error::bad_argument(format!("\"{name}\" cannot be reset"))
                    .detail(format!("These can: {}.", names.join(", ")));
                return Err(error.suggest(&name, names));
            }
        }
    }
    if change.policy.options.archive_table.is_none() {
        change.policy.archive_columns = Routes::default();
    }
    change.apply()
}

sql_functions!(configure, reset);
