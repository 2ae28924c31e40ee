//! The table that receives expired rows.

use std::ffi::CStr;

use super::Binding;
use crate::base::error::{Code, Error, Result};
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

/// The statement that copies the columns that both tables have, from rows of `source` that go by the name [`ROWS`].
pub fn statement(source: &Binding, archive: Oid) -> Result<String> {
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
    let columns = Column::all(archive).into_iter().filter(|column| !column.generated);
    let (shared, extra): (Vec<_>, Vec<_>) =
        columns.partition(|column| Column::named(source.table, &column.name).is_some());
    if shared.is_empty() {
        return unfit(Code::BAD_ARGUMENT, "The tables have no column name in common.".to_owned());
    }
    if let Some(column) = extra.iter().find(|column| column.required) {
        return unfit(Code::BAD_ARGUMENT, format!("Its column \"{}\" needs a value and has no default.", column.name));
    }
    let names: Vec<String> = shared.iter().map(|column| text::identifier(&column.name)).collect();
    let values: Vec<String> = shared.iter().map(|column| value(source.table, &column.name)).collect();
    let (archive, names, values) = (syscat::quoted_name(archive), names.join(", "), values.join(", "));
    Ok(format!(
        "INSERT INTO {archive} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {}",
        ROWS.to_string_lossy()
    ))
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
