//! The functions behind `ttl.history` and `ttl.displaced`.

use super::policies::may_see;
use crate::base::error::Result;
use crate::catalog::{history, Extension};
use crate::holds::saved;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::syscat::Class;
use crate::pg::{identity, Oid};
use crate::shared;

fn history_rows(call: &Call) -> Result<()> {
    let result = call.rows();
    let is_visible = |table| if Class::of(table).is_some() { may_see(table) } else { identity::is_monitor() };
    for entry in history::entries(Extension::require_installed()?, is_visible) {
        result.push(&[
            ("at", &entry.at),
            ("table_name", &entry.table),
            ("event", &entry.event),
            ("role_name", &entry.role),
            ("deleted_rows", &entry.deleted_rows),
            ("detail", &entry.detail),
        ]);
    }
    Ok(())
}

/// Row security cannot be applied to a saved row, so an owner on whom it is forced gets none.
fn is_own(table: Oid) -> bool {
    identity::owns(identity::current_role(), table) && !identity::row_security_applies(table)
}

/// A partition can be read whole through its parent. An inheritance child may have more columns.
fn is_open_to_parents_owner(leaf: Oid) -> bool {
    Class::of(leaf).is_some_and(|class| class.is_partition) || is_own(leaf)
}

fn displacing_tables(call: &Call) -> Result<()> {
    let result = call.rows();
    let tables = Extension::require_installed()?.displaced.into_iter().flat_map(|store| store.keys());
    tables.filter(|&table| is_own(table)).for_each(|table| result.push_with(|_| &table));
    Ok(())
}

fn displaced_from(call: &Call) -> Result<()> {
    shared::require_preloaded()?;
    let result = call.rows();
    if let Some(table) = call.get(0).filter(|&table| is_own(table)) {
        saved::visit(Extension::require_installed()?, table, is_open_to_parents_owner, |at, data| {
            result.push(&[("displaced_at", &at), ("data", &data)])
        });
    }
    Ok(())
}

sql_functions!(history_rows, displacing_tables, displaced_from);
