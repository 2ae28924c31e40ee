//! Hidden children of a parent that is deleted or given another key.
//!
//! Such a child may not block the change or be updated by it, and may not be left dangling either. So the server's own
//! query for children locks it and passes it over, and it is expired when that query ends. Deleting it at once could
//! set off actions on rows that the query has yet to kind.

use std::cell::RefCell;
use std::rc::Rc;

use crate::base::error::{Code, Error, Result};
use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::domain::rule::has_expired;
use crate::engine::expiry::delete::{self, Fate};
use crate::engine::plan::quals;
use crate::engine::rule::CallRule;
use crate::engine::running;
use crate::expire::{self, Judge, Kept, Victim};
use crate::pg::error::OrRaise;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::syscat;
use crate::settings;

struct Children {
    now: Micros,
    passed_over: Rc<RefCell<Vec<Victim>>>,
}

/// `(table, rule, internal, ctid, columns...)`: whether the server should treat the row as a child.
fn counts_as_child(call: &Call, is_being_deleted: bool) -> Result<bool> {
    let rule = CallRule::of(call, 1, 4, |_| Ok(Children { now: settings::now(), passed_over: Rc::default() }))?;
    let children = rule.kept();
    if !has_expired(rule.expiry(), children.now) {
        return Ok(true);
    }
    let Some(binding) = Binding::of(call.require(0)?)? else { return Ok(true) };
    let locked = quals::with_scanned_row(call, |table, row| {
        Judge::new(&binding, children.now).may_delete(row).map(|victim| (victim, delete::lock(table, victim.version())))
    })?;
    let victim = match locked {
        Some(Err(Kept::Held)) if !is_being_deleted => return Err(expire::held_error(&binding)),
        Some(Ok(_)) if is_being_deleted && binding.check_stamps().is_err() => return Ok(true),
        Some(Ok((victim, Fate::Done))) => victim,
        Some(Ok((_, Fate::Gone))) => return Ok(false),
        _ => return Ok(true),
    };
    if children.passed_over.borrow().is_empty() {
        let rows = Rc::clone(&children.passed_over);
        running::at_end(call, move || expire_all(&binding, &rows.take()).or_raise());
    }
    children.passed_over.borrow_mut().push(victim);
    Ok(false)
}

fn expire_all(binding: &Binding, victims: &[Victim]) -> Result<()> {
    let fates = expire::make_way(binding, victims)?;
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
