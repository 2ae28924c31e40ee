//! SET EXPRESSION on a policy's column gives every row a new time.

use crate::base::error::Result;
use crate::catalog::{family, Binding, Extension};
use crate::domain::hold::Cause;
use crate::pg::syscat::{self, Index};
use crate::pg::{objects, xact, Oid};
use crate::policy::holds;

/// Runs an ALTER TABLE that sets the expressions of `columns`, if any.
pub fn follow(
    extension: Extension,
    table: Option<Oid>,
    columns: &[String],
    alter: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (Some(table), false) = (table, columns.is_empty()) else { return alter() };
    let mut leaves = Binding::leaves(&family::members(table))?;
    leaves.retain(|leaf| leaf.column_names().iter().any(|name| columns.contains(name)));
    let indexes = leaves.iter().flat_map(|leaf| Index::of_table(leaf.table)).map(|index| index.oid);
    let ours = indexes.filter(|&index| objects::is_tied_to_extension(index, extension.oid));
    let names: Vec<_> = ours.filter_map(syscat::name_parts).collect();
    alter()?;
    xact::next_command();

    // The server makes each index anew, without its tie to the extension.
    for index in names.iter().filter_map(|(schema, name)| syscat::relation_named(schema, name)) {
        if !objects::is_tied_to_extension(index, extension.oid) {
            objects::tie_index_to_extension(index, extension.oid);
        }
    }
    holds::protect_existing_rows(&leaves.iter().map(|leaf| leaf.table).collect::<Vec<_>>(), Cause::Expression)
}
