//! The table that receives expired rows.

use std::ffi::CStr;

use super::Binding;
use crate::base::error::{Code, Error, Result};
use crate::domain::archive::{Route, Routes};
use crate::domain::options::Options;
use crate::pg::syscat::{self, Class, Column};
use crate::pg::{identity, sql, text, Oid};

/// The name under which `statement` reads the expired rows.
pub const ROWS: &CStr = c"expired";

/// None if the policy has no archive.
pub fn resolve(options: &Options) -> Result<Option<Oid>> {
    let Some((schema, name)) = &options.archive_table else { return Ok(None) };
    syscat::relation_named(schema, name).map(Some).ok_or_else(|| {
        Error::new(Code::NO_SUCH_TABLE, format!("archive table {} does not exist", text::qualified(schema, name)))
            .hint("Create it, or change archive_table with ttl.configure() or ttl.reset().")
    })
}

/// The statement that copies each column that has a place in the archive, from rows of `source` named [`ROWS`].
pub fn statement(source: &Binding, routes: &Routes, archive: Oid) -> Result<String> {
    let [source_name, archive_name] = [source.root, archive].map(syscat::name);
    let unfit = |code, detail: String| {
        Err(Error::new(code, format!("\"{archive_name}\" cannot be the archive of \"{source_name}\"")).detail(detail))
    };
    if !Class::of(archive).is_some_and(|class| class.is_table() && !class.temporary) {
        return unfit(Code::WRONG_OBJECT, "It is not a permanent or unlogged table.".to_owned());
    }
    if Binding::of(archive)?.is_some_and(|binding| binding.root == source.root) {
        return unfit(Code::BAD_ARGUMENT, "It is under the same policy.".to_owned());
    }
    let (places, mut names, mut values) = (Column::all(archive), Vec::new(), Vec::new());
    let place_names = column_names(archive);
    for column in column_names(source.table) {
        match routes.route(&column, &place_names) {
            Route::To(to) if places.iter().any(|place| place.name == to && !place.generated) => {
                names.push(to.to_owned());
                values.push(value(source.table, &column));
            }
            Route::Lost(to) => return Err(lost(archive, to)),
            _ => {}
        }
    }
    if names.is_empty() {
        return unfit(Code::BAD_ARGUMENT, "The tables have no column name in common.".to_owned());
    }
    if let Some(column) = places.iter().find(|place| place.required && !place.generated && !names.contains(&place.name))
    {
        return unfit(Code::BAD_ARGUMENT, format!("Its column \"{}\" needs a value and has no default.", column.name));
    }
    let names: Vec<String> = names.iter().map(|name| text::identifier(name)).collect();
    let (archive, names, values) = (syscat::quoted_name(archive), names.join(", "), values.join(", "));
    Ok(format!(
        "INSERT INTO {archive} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {}",
        ROWS.to_string_lossy()
    ))
}

pub fn column_names(table: Oid) -> Vec<String> {
    Column::all(table).into_iter().map(|column| column.name).collect()
}

fn lost(archive: Oid, column: &str) -> Error {
    let archive = syscat::quoted_name(archive);
    Error::new(
        Code::NO_SUCH_COLUMN,
        format!("column {} of archive table {archive} does not exist", text::identifier(column)),
    )
    .hint("Add it, or set archive_table again with ttl.configure() to do without it.")
}

/// Fails if the archive is missing, or has lost a column that it received.
pub fn check(root: &Binding) -> Result<()> {
    let Some(archive) = resolve(&root.policy.options)? else { return Ok(()) };
    let places = column_names(archive);
    column_names(root.table).iter().try_for_each(|column| match root.policy.archive_columns.route(column, &places) {
        Route::Lost(to) => Err(lost(archive, to)),
        _ => Ok(()),
    })
}

/// A column that is newer than the archive.
pub struct Lacking {
    pub column: String,
    pub message: String,
    pub fix: String,
}

pub fn lacking(source: &Binding, archive: Oid) -> Vec<Lacking> {
    let (places, [table, name]) = (column_names(archive), [source.table, archive].map(syscat::name));
    let is_lacking = |column: &Column| source.policy.archive_columns.route(&column.name, &places) == Route::Lacking;
    let describe = |column: Column| {
        let [root, archive] = [source.root, archive].map(syscat::quoted_name);
        let (added, kind) = (text::identifier(&column.name), syscat::type_name(column.type_oid));
        let accept =
            format!("SELECT ttl.configure({}, archive_table => {});", text::literal(&root), text::literal(&archive));
        Lacking {
            message: format!(
                "column \"{}\" of \"{table}\" is not archived: \"{name}\" has no place for it",
                column.name
            ),
            // The name may be that of another column's place.
            fix: if places.contains(&column.name) {
                format!("Rename column {added} of {archive}, and add one of that name. To do without it: {accept}")
            } else {
                format!("ALTER TABLE {archive} ADD {added} {kind}; -- or to do without it: {accept}")
            },
            column: column.name,
        }
    };
    Column::all(source.table).into_iter().filter(is_lacking).map(describe).collect()
}

/// A virtual column is not in the stored row, so its expression stands in for it.
fn value(table: Oid, column: &str) -> String {
    let expression = Column::named(table, column).filter(|column| column.is_virtual).and_then(|column| {
        let (table, number) = (table.to_u32(), column.number);
        let query = format!(
            "SELECT format('(%s)::%s', pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod))
             FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
             WHERE adrelid = {table} AND adnum = {number}"
        );
        identity::as_system(|| sql::run(&query)).pop()
    });
    expression.unwrap_or_else(|| text::identifier(column))
}
