//! A table that is replaced by a copy: CREATE TABLE AS, then two renames, or a drop and a rename.
//!
//! The policy stays with the old table, or goes with it. That may be meant, so it is only said.

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::base::error::{Error, Result};
use crate::catalog::Binding;
use crate::domain::options::TableName;
use crate::pg::global::Global;
use crate::pg::syscat::{self, Class};
use crate::pg::{error, xact, Oid};

const REMEMBERED: usize = 100;

/// The names that tables with policies have given up in this connection, the latest first.
static GIVEN_UP: Global<RefCell<VecDeque<TableName>>> = Global::new(RefCell::new(VecDeque::new()));

fn give_up(name: Option<TableName>) {
    let mut names = GIVEN_UP.borrow_mut();
    names.truncate(REMEMBERED);
    name.into_iter().for_each(|name| names.push_front(name));
}

pub fn policy_dropping(table: Oid) {
    give_up(syscat::name_parts(table));
}

/// Runs a statement that renames `table` or moves it to another schema.
pub fn follow_rename(table: Option<Oid>, rename: impl FnOnce() -> Result<()>) -> Result<()> {
    let old_name = table.and_then(syscat::name_parts);
    rename()?;
    xact::next_command();
    let Some(table) = table.filter(|&table| Class::of(table).is_some_and(Class::is_table)) else { return Ok(()) };
    let new_name = syscat::name_parts(table);
    if !matches!(Binding::of(table), Ok(None)) {
        give_up(old_name);
    } else if GIVEN_UP.borrow().iter().any(|name| Some(name) == new_name.as_ref()) {
        let name = syscat::name(table);
        error::warn(
            Error::note(format!("table \"{name}\" has no TTL policy, unlike the table that had this name"))
                .detail("A copy made by a query has neither the policy nor the rows that were hidden.")
                .hint("If its rows should expire, set the policy again."),
        );
    }
    Ok(())
}
