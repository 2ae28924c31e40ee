//! The SQL functions. `sql/functions.sql` declares them, and arguments are read by their names there.

mod control;
mod define;
mod durations;
mod inspect;
mod options;
mod policies;
mod problems;
mod records;
mod rows;
mod views;

use std::rc::Rc;

use crate::base::error::{Code, Error, Result};
use crate::catalog::{family, status, Binding};
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::{identity, session, syscat, Oid};
use crate::shared;

fn require_preloaded(_: &Call) -> Result<()> {
    shared::require_preloaded()
}

sql_functions!(require_preloaded);

fn check_owner(table: Oid) -> Result<()> {
    if identity::owns(identity::current_role(), table) {
        return Ok(());
    }
    Err(Error::new(Code::NOT_ALLOWED, format!("must be owner of table {}", syscat::name(table))))
}

/// The argument `table_name`, for a function that writes.
fn owned_table(call: &Call) -> Result<Oid> {
    shared::require_preloaded()?;
    let table = call.require("table_name")?;
    family::check_kind(table)?;
    check_owner(table)?;
    session::require_writable(c"this pg_ttl function");
    Ok(table)
}

/// The same, with the table's policy locked against other changes.
fn table_to_change(call: &Call) -> Result<Oid> {
    // Only an owner gets to hold the lock, and it may have been another while we waited.
    status::lock_for_change(owned_table(call)?);
    owned_table(call)
}

fn check_not_inherited(binding: &Binding, code: Code) -> Result<()> {
    if binding.root == binding.table {
        return Ok(());
    }
    let [table, root] = [binding.table, binding.root].map(syscat::name);
    Err(Error::new(code, format!("table \"{table}\" is under the TTL policy of \"{root}\""))
        .hint(format!("Use the policy of \"{root}\", or remove it with ttl.disable() first.")))
}

fn policy_to_change(call: &Call) -> Result<Rc<Binding>> {
    let binding = Binding::require(table_to_change(call)?)?;
    check_not_inherited(&binding, Code::WRONG_STATE)?;
    Ok(binding)
}
