//! Hidden children of a parent that is deleted or given another key.
//!
//! Such a child may not block the change or be updated by it, and may not be left dangling either. So the server's own
//! query for children locks it and passes it over, and it is expired when that query ends. Deleting it at once could
//! set off actions on rows that the query has yet to reach.

use std::cell::RefCell;
use std::rc::Rc;

use crate::base::error::{Code, Error, Result};
use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::engine::expiry::delete::{self, Fate};
use crate::engine::expiry::executor;
use crate::engine::rule::arguments::Arguments;
use crate::expire::{self, Victim};
use crate::pg::call::{sql_functions, Call};
use crate::pg::error::OrRaise;
use crate::pg::lock::Mode;
use crate::pg::table::Table;
use crate::pg::{heap, syscat};
use crate::settings;

struct Children {
    rule: Arguments,
    now: Micros,
    passed_over: Rc<RefCell<Vec<Victim>>>,
}

/// `(table, rule, internal, ctid, columns...)`: whether the server should treat the row as a child.
fn counts_as_child(call: &Call, is_being_deleted: bool) -> Result<bool> {
    let children = call.state(|| {
        Ok(Children { rule: Arguments::new(call, 1, 4)?, now: settings::now(), passed_over: Rc::default() })
    })?;
    if children.rule.expiry(call) > children.now {
        return Ok(true);
    }
    let (table, row) = (call.require(0, "the table")?, call.require(3, "the row")?);
    let (Some(table), Some(binding)) = (Table::open(table, Mode::RowExclusive), Binding::of(table)?) else {
        return Ok(true);
    };
    let Some(victim) = heap::with_version(&table, row, |row| Victim::if_expired(&binding, row, children.now)) else {
        return Ok(true);
    };
    // A cascade removes the row with or without a policy, so there is nothing for a hold to protect.
    if is_being_deleted && (expire::is_held(&binding, &victim) || binding.check_stamps().is_err()) {
        return Ok(true);
    }
    match delete::lock_row(&table, row, true) {
        Fate::Done => {}
        Fate::Gone => return Ok(false),
        // The server follows the row to its new version, and asks again.
        _ => return Ok(true),
    }
    if children.passed_over.borrow().is_empty() {
        let rows = Rc::clone(&children.passed_over);
        executor::at_end_of_query(call, move || expire_all(&binding, &rows.take()).or_raise());
    }
    children.passed_over.borrow_mut().push(victim);
    Ok(false)
}

fn expire_all(binding: &Binding, victims: &[Victim]) -> Result<()> {
    let Some(table) = Table::open(binding.table, Mode::RowExclusive) else { return Ok(()) };
    // The rows are locked, so only our own transaction can have changed one: by a trigger, or by the actions of rows in
    // another partition.
    let (mut left, mut fates) = (Vec::new(), Vec::new());
    for &victim in victims {
        match delete::earlier_fate(&table, victim.tid) {
            Some(fate) => fates.push(fate),
            None => left.push(victim),
        }
    }
    fates.extend(expire::make_way(binding, &left)?);
    if fates.contains(&Fate::Updated) {
        let table = syscat::name(binding.table);
        return Err(Error::new(
            Code::FOREIGN_KEY_VIOLATION,
            format!("an expired row of \"{table}\" still refers to the changed key"),
        )
        .detail("A trigger updated the row before it could be deleted."));
    }
    Ok(())
}

fn still_refers(call: &Call) -> Result<bool> {
    counts_as_child(call, false)
}

fn still_cascades(call: &Call) -> Result<bool> {
    counts_as_child(call, true)
}

sql_functions!(still_refers, still_cascades);
