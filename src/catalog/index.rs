//! The index through which a table's expired rows are found.
//!
//! Each table that stores rows has its own, so that a partition can be attached without waiting for a build. Those
//! that the extension made depend on it, which is how they are told from a user's, in a restored dump too.

use std::cell::Cell;
use std::rc::Rc;

use super::{triggers, Binding, Extension};

use crate::pg::global::Global;
use crate::pg::syscat::{self, Index, Leading};
use crate::pg::{identity, objects, sql, text, Oid};

static BUILDING: Global<Cell<Option<Oid>>> = Global::new(Cell::new(None));

pub fn is_missing(leaf: &Binding) -> bool {
    leaf.policy.wants_index() && leaf.index().is_none()
}

pub fn missing(leaves: &[Rc<Binding>]) -> Vec<Rc<Binding>> {
    leaves.iter().filter(|leaf| is_missing(leaf)).cloned().collect()
}

/// The table's indexes that the extension made and that are invalid or of no use to `binding`.
pub fn surplus(extension: Extension, table: Oid, binding: Option<&Binding>) -> Vec<Oid> {
    // Turning a policy off and on again should not cost a build.
    let wanted = binding
        .filter(|binding| binding.policy.wants_index() || binding.policy.use_index == Some(true))
        .map(Binding::index_key);
    let useless =
        Index::of_table(table).into_iter().filter(|index| !index.valid || wanted.is_none() || index.leading != wanted);
    useless.map(|index| index.oid).filter(|&index| objects::is_tied_to_extension(index, extension.oid)).collect()
}

/// As a superuser, since an owner may lack rights in the schema. The server takes the owner's identity for the build.
fn run_ddl(statement: &str) {
    triggers::as_our_ddl(|| identity::as_system(|| sql::run(statement)));
}

pub fn drop_surplus(extension: Extension, table: Oid, binding: Option<&Binding>) {
    for index in surplus(extension, table, binding) {
        run_ddl(&format!("DROP INDEX {}", syscat::quoted_name(index)));
    }
}

/// What follows CREATE INDEX.
pub fn definition(leaf: &Binding) -> String {
    let columns: Vec<String> = leaf.column_names().iter().map(|name| text::identifier(name)).collect();
    let key = match leaf.index_key() {
        Leading::Column(_) => columns.join(", "),
        Leading::Call { constant, .. } => format!("ttl._expiry({}, {})", text::literal(&constant), columns.join(", ")),
    };
    format!(
        "{} ON {} ({key})",
        text::identifier(&objects::choose_index_name(leaf.table, c"ttl_idx")),
        syscat::quoted_name(leaf.table)
    )
}

/// The index that `create` makes is marked as ours in the same transaction, so a failed build can always be found.
pub fn as_ours<R>(extension: Extension, create: impl FnOnce() -> R) -> R {
    BUILDING.during(Some(extension.oid), create)
}

pub fn relation_created(relation: Oid) {
    if let Some(extension) = BUILDING.get() {
        objects::tie_index_to_extension(relation, extension);
    }
}

pub fn build_now(leaf: &Binding) {
    as_ours(leaf.extension, || run_ddl(&format!("CREATE INDEX {}", definition(leaf))));
}
