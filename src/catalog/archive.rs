//! The table that receives expired rows.

use super::Binding;
use crate::domain::error::{Code, Error, Result};
use crate::domain::policy::Options;
use crate::pg::syscat::{self, Class, Column};
use crate::pg::{text, Oid};

/// None if the policy has no archive.
pub fn resolve(options: &Options) -> Result<Option<Oid>> {
    let Some((schema, name)) = &options.archive_table else { return Ok(None) };
    syscat::relation_named(schema, name).map(Some).ok_or_else(|| {
        Error::new(Code::NO_SUCH_TABLE, format!("archive table {} does not exist", text::qualified(schema, name)))
            .hint("Create it, or change archive_table with ttl.configure() or ttl.reset().")
    })
}

/// The statement that copies the columns that both tables have, from rows of `source` that go by the name `rows`.
pub fn statement(source: &Binding, archive: Oid, rows: &str) -> Result<String> {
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
        columns.partition(|column| Column::named(source.table, &column.name).is_some_and(|column| !column.is_virtual));
    if shared.is_empty() {
        return unfit(Code::BAD_ARGUMENT, "The tables have no column name in common.".to_owned());
    }
    if let Some(column) = extra.iter().find(|column| column.required) {
        return unfit(Code::BAD_ARGUMENT, format!("Its column \"{}\" needs a value and has no default.", column.name));
    }
    let list = shared.iter().map(|column| text::identifier(&column.name)).collect::<Vec<_>>().join(", ");
    Ok(format!(
        "INSERT INTO {} ({list}) OVERRIDING SYSTEM VALUE SELECT {list} FROM {rows}",
        syscat::quoted_name(archive)
    ))
}
