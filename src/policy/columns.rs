//! A policy's columns: finding them, adding the stamp, and checking that the rule can read them.

use super::{replicas, setup};
use crate::base::error::{Code, Error, Result};
use crate::base::time::{Zone, DAY};
use crate::catalog::{family, triggers};
use crate::domain::inputs::{Input, Inputs};
use crate::domain::rule::{Kind, Rule, READING};
use crate::engine::now;
use crate::engine::rule::{Element, Shape};
use crate::pg::lock::Mode;
use crate::pg::syscat::{self, Column};
use crate::pg::table::Table;
use crate::pg::zone::TimeZone;
use crate::pg::{clock, error, text, Oid};

pub const DEFAULT_STAMP: &str = "_ts";

/// The column of this name, or else the only one that differs from it just in letter case.
fn find(table: Oid, name: &str) -> Option<Column> {
    Column::named(table, name).or_else(|| {
        let mut alike =
            Column::all(table).into_iter().filter(|column| column.name.to_lowercase() == name.to_lowercase());
        alike.next().filter(|_| alike.next().is_none())
    })
}

pub fn resolve(table: Oid, name: &str) -> Result<Column> {
    find(table, name).ok_or_else(|| {
        let columns = Column::all(table);
        Error::new(
            Code::NO_SUCH_COLUMN,
            format!("column \"{name}\" of table \"{}\" does not exist", syscat::name(table)),
        )
        .suggest(name, columns.iter().map(|column| column.name.as_str()))
    })
}

/// The name of `modified_column`, which is added if it is missing.
pub fn stamp(table: Oid, name: Option<&str>) -> Result<String> {
    let name = name.unwrap_or(DEFAULT_STAMP);
    if name.is_empty() {
        return Err(Error::bad_argument("modified_column must not be empty"));
    }
    if let Some(column) = find(table, name) {
        return Ok(column.name);
    }
    let members = family::lock_politely(table, Mode::AccessExclusive)?;
    setup::check_members(table, &members)?;
    replicas::check_stamp_can_be_added(table, name)?;
    // A constant default is stored once, for all existing rows. The column may be null, so that a copy of the table
    // that is made without defaults still takes rows.
    let (quoted, column, now) =
        (syscat::quoted_name(table), text::identifier(name), text::literal(&clock::to_text(now::wall())));
    triggers::run_ddl(
        table,
        &format!(
        "ALTER TABLE {quoted} ADD COLUMN {column} timestamptz DEFAULT {now}, ALTER COLUMN {column} SET DEFAULT now()"
    ),
    );
    let mut note = Error::note(format!("added column \"{name}\" to table \"{}\"", syscat::name(table))).detail(
        "It holds each row's last write, and existing rows start their clock now. SELECT * and COPY gain this column.",
    );
    if Table::open(table, Mode::AccessShare, Table::is_published) == Some(true) {
        note = note.hint(format!(
            "Its subscribers need the same: ALTER TABLE {quoted} ADD {column} timestamptz DEFAULT {now}."
        ));
    }
    error::notice(note);
    Ok(name.to_owned())
}

/// Checks the rule against the columns, and settles its time zone.
pub fn fit(table: Oid, names: &Inputs<String>, rule: &mut Rule) -> Result<()> {
    let columns = names.try_map(|_, name| resolve(table, name))?;
    let shapes = columns.try_map(|input, column| shape(column, rule.kind, input))?;
    let (name, time) = (&columns.time.name, shapes.time);

    match (columns.iter().zip(shapes.iter()).find(|(_, shape)| shape.is_json()), &rule.path) {
        (Some((column, _)), None) => {
            return Err(Error::bad_argument(format!("column \"{}\" holds JSON, so it needs a path", column.name))
                .hint("Name the field, as in path => '{expireAt}'."))
        }
        (None, Some(_)) => return Err(Error::bad_argument("path applies only to a json or jsonb column")),
        _ => {}
    }
    if time.is_number() && rule.epoch_unit.is_none() {
        return Err(Error::bad_argument(format!("column \"{name}\" holds numbers, so it needs an epoch_unit"))
            .hint("Add epoch_unit => 'seconds', 'milliseconds' or 'microseconds'."));
    }
    if !time.is_number() && !time.is_json() && rule.epoch_unit.is_some() {
        return Err(Error::bad_argument("epoch_unit applies only to a numeric, json or jsonb column"));
    }
    if time.is_local() && rule.time_zone.is_none() {
        let zone = TimeZone::of_session();
        if !zone.is_utc {
            return Err(Error::bad_argument(format!("the time zone of column \"{name}\" is ambiguous"))
                .detail(format!("Its type has no time zone, and this connection's is {}.", zone.name()))
                .hint("Say which zone its values are in, as in time_zone => 'UTC'."));
        }
        rule.time_zone = Some("UTC".to_owned());
    }
    Ok(())
}

/// For a policy that is being set, and not merely given an option: takes up the ways of reading rows that an earlier
/// release's rule lacks.
pub fn read_as_now(table: Oid, names: &Inputs<String>, rule: &mut Rule) -> Result<()> {
    fit(table, names, rule)?;
    let columns = names.try_map(|_, name| resolve(table, name))?;
    let has = |column: &Column, element| Shape::of(column.type_oid).is_some_and(|shape| shape.element == element);
    rule.reading = columns.iter().any(|column| has(column, Element::Json)).then_some(READING);

    let zone = rule.time_zone.as_deref().map(TimeZone::named).transpose()?;
    let now = now::wall();
    let changes_clocks = |zone: TimeZone| {
        let offset = |day| zone.to_local(now + day * DAY) - day * DAY;
        (1..=365).any(|day| offset(day) != offset(0))
    };
    if rule.kind != Kind::ExpireAfter || !has(&columns.time, Element::Timestamp) || !zone.is_some_and(changes_clocks) {
        rule.marked_from = None;
    } else if (0..6).contains(&columns.time.type_modifier) {
        rule.marked_from = None;
        error::notice(
            Error::note(format!("column \"{}\" cannot tell the two passes of an hour that repeats apart", names.time))
                .detail("Rows written just before clocks go back live an hour longer.")
                .hint("Use timestamptz, or timestamp with its full precision."),
        );
    } else {
        rule.marked_from.get_or_insert(now);
    }
    Ok(())
}

fn shape(column: &Column, kind: Kind, input: Input) -> Result<Shape> {
    let (argument, allowed) = match (kind, input) {
        (Kind::ExpireAt, _) => {
            ("column_name", "timestamptz, timestamp, date, an array of those, a number, json or jsonb")
        }
        (Kind::ExpireAfter, Input::Time) => ("modified_column", "timestamptz or timestamp"),
        (Kind::ExpireAfter, Input::Lifetime) => ("ttl_column", "an integer, interval, json or jsonb"),
    };
    let unfit = |detail: String| {
        Error::new(Code::WRONG_TYPE, format!("column \"{}\" cannot be a policy's {argument}", column.name))
            .detail(detail)
    };
    if column.is_virtual {
        return Err(unfit("It is a virtual generated column.".to_owned()).hint("Use a stored one."));
    }
    if column.generated && kind == Kind::ExpireAfter && input == Input::Time {
        return Err(unfit("It is generated, so it cannot be stamped.".to_owned()));
    }
    let shape = Shape::of(column.type_oid).filter(|shape| shape.serves(kind, input));
    shape.ok_or_else(|| {
        unfit(format!("Its type is {}.", syscat::type_name(column.type_oid)))
            .hint(format!("The type must be {allowed}."))
    })
}
