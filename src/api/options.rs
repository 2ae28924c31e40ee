//! `ttl.configure` and `ttl.reset`.

use std::rc::Rc;

use super::policy_to_change;
use crate::base::error::{Code, Error, Result};
use crate::base::time::{Span, SECOND};
use crate::catalog::{archive, Binding};
use crate::domain::duration;
use crate::domain::hours::Hours;
use crate::domain::policy::{Options, Policy, MAX_BATCH_SIZE};
use crate::domain::rule::Kind;
use crate::pg::call::{sql_functions, Call};
use crate::pg::lock::{self, Mode};
use crate::pg::sql::RowSet;
use crate::pg::syscat::{self, Class, Column};
use crate::pg::table::Table;
use crate::pg::zone::TimeZone;
use crate::pg::{error, identity, text, Oid};
use crate::policy::change::Change;
use crate::policy::columns;

fn in_range(name: &str, value: Option<i64>, least: i64, most: i64) -> Result<Option<i64>> {
    match value {
        Some(value) if !(least..=most).contains(&value) => {
            Err(Error::bad_argument(format!("{name} is out of range")).detail(format!("It must be {least} to {most}.")))
        }
        _ => Ok(value),
    }
}

fn configure(call: &Call) -> Result<()> {
    let root = policy_to_change(call)?;
    let max_delay =
        call.duration(4, "max_delay")?.map(|given| duration::whole_seconds("max_delay", given.span("max_delay")?, 0));
    let changes = Options {
        max_rows_per_second: in_range("max_rows_per_second", call.get(1), 0, i32::MAX.into())?,
        batch_size: in_range("batch_size", call.get(2), 1, MAX_BATCH_SIZE)?,
        yield_to_load: call.get(3),
        max_delay: max_delay.transpose()?.map(|span| span.nominal() / SECOND),
        active_hours: call.get::<String>(5).map(|text| check_hours(text.trim())).transpose()?,
        archive_table: call.get(6).map(|archive| check_archive(&root, archive)).transpose()?,
        notify_channel: call.get(7).map(check_channel).transpose()?,
        drop_partitions: call.get(8),
    };
    if changes.drops_partitions() && (root.policy.stamps() || !Class::of(root.table).is_some_and(Class::is_partitioned))
    {
        error::notice(Error::note("drop_partitions has no effect here").detail(
            "It applies to a ttl.expire_at() policy on a table partitioned by a range of the policy's column.",
        ));
    }
    let mut change = Change::of(root);
    change.policy.options.merge(changes);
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

/// Has the server check the INSERT that the reaper will run, as the role that it will run as.
fn check_archive(root: &Binding, archive: Oid) -> Result<(String, String)> {
    let missing = || Error::new(Code::NO_SUCH_TABLE, "the archive table does not exist");
    lock::table(archive, Mode::AccessShare);
    let name = syscat::name_parts(archive).ok_or_else(missing)?;
    let statement = archive::statement(root, archive, "expired")?;
    let (table, class) = Table::open(root.table, Mode::AccessShare).zip(Class::of(root.table)).ok_or_else(missing)?;
    identity::as_owner(class.owner, root.table, || RowSet::new(&table).run(&format!("EXPLAIN {statement}")));

    let lost: Vec<String> = Column::all(root.table)
        .into_iter()
        .filter(|column| Column::named(archive, &column.name).is_none())
        .map(|column| text::identifier(&column.name))
        .collect();
    if !lost.is_empty() {
        error::notice(Error::note(format!(
            "\"{}\" has no place for these columns, which are not archived: {}",
            name.1,
            lost.join(", ")
        )));
    }
    Ok(name)
}

const SHARED_NAMES: [&str; 12] = [
    "max_rows_per_second",
    "batch_size",
    "yield_to_load",
    "max_delay",
    "active_hours",
    "archive_table",
    "notify_channel",
    "drop_partitions",
    "hide_expired",
    "use_index",
    "path",
    "time_zone",
];

fn reset(call: &Call) -> Result<()> {
    let root = policy_to_change(call)?;
    let (kind, mut change) = (root.policy.rule.kind, Change::of(Rc::clone(&root)));
    for name in call.require::<Vec<Option<String>>>(1, "names")? {
        let name = name.ok_or_else(|| Error::bad_argument("names must not contain nulls"))?;
        let Policy { rule, options, hide_expired, use_index, .. } = &mut change.policy;
        match (name.trim().to_lowercase().as_str(), kind) {
            ("max_rows_per_second", _) => options.max_rows_per_second = None,
            ("batch_size", _) => options.batch_size = None,
            ("yield_to_load", _) => options.yield_to_load = None,
            ("max_delay", _) => options.max_delay = None,
            ("active_hours", _) => options.active_hours = None,
            ("archive_table", _) => options.archive_table = None,
            ("notify_channel", _) => options.notify_channel = None,
            ("drop_partitions", _) => options.drop_partitions = None,
            ("hide_expired", _) => *hide_expired = Policy::new(kind).hide_expired,
            ("use_index", _) => *use_index = None,
            ("path", _) => rule.path = None,
            ("time_zone", _) => rule.time_zone = None,
            ("epoch_unit", Kind::ExpireAt) => rule.epoch_unit = None,
            ("expiration_offset", Kind::ExpireAt) => rule.set_span(Some(Span::of(0))),
            ("modified_column", Kind::ExpireAfter) => change.columns[0] = columns::stamp(change.table, None)?,
            ("ttl_column", Kind::ExpireAfter) => {
                change.columns.truncate(1);
                rule.path = None;
            }
            _ => {
                let own = if kind == Kind::ExpireAt {
                    ["epoch_unit", "expiration_offset"]
                } else {
                    ["modified_column", "ttl_column"]
                };
                let names: Vec<&str> = SHARED_NAMES.into_iter().chain(own).collect();
                let error = Error::bad_argument(format!("\"{name}\" cannot be reset"))
                    .detail(format!("These can: {}.", names.join(", ")));
                return Err(error.suggest(&name, names));
            }
        }
    }
    change.apply()
}

sql_functions!(configure, reset);
