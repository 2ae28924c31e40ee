//! What is written under a policy that needs no write trigger, as far as holds have to know.

use std::rc::Rc;

use crate::base::error::Result;
use crate::catalog::{Binding, Extension, Function};
use crate::domain::rule::has_expired;
use crate::engine::executor::Inserts;
use crate::engine::now;
use crate::engine::write::untriggered::{Inserted, Update};
use crate::holds::{watch, InForce};
use crate::pg::error::OrRaise;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::syscat::{Class, Trigger};
use crate::pg::Oid;

fn untriggered(table: Oid) -> Result<Option<Rc<Binding>>> {
    Ok(Binding::of(table)?.filter(|binding| !binding.policy.needs_write_trigger()))
}

/// The function that an UPDATE of the table is to call, unless it can change no row's expiry and no row is held.
pub fn update_check(table: Oid, assigns: &dyn Fn(i16) -> bool) -> Option<Oid> {
    if !Binding::below(table).is_untriggered {
        return None;
    }
    let is_needed = Binding::of(table).or_raise().is_none_or(|binding| {
        binding.rule.columns().iter().any(|column| column.generated || assigns(column.number))
            || Class::of(table).is_some_and(|class| class.has_children)
            || Trigger::of_table(table).iter().any(Trigger::may_change_rows)
            || !InForce::of(&binding).reasons().is_empty()
    });
    is_needed.then(|| Extension::get()?.function(Function::Updated))?
}

/// Always true.
fn updated(call: &Call) -> Result<bool> {
    let update = Update::of(call)?;
    let Some(leaf) = untriggered(update.table())? else { return Ok(true) };
    let expiry = update.with_new_row(|row| leaf.rule.expiry(row));
    if has_expired(expiry, now::wall()) {
        watch::note_written(&leaf, expiry);
        update.old_rows(|table, old| {
            if let Some(old_leaf) = Binding::of(table).or_raise().filter(|old_leaf| old_leaf.root == leaf.root) {
                watch::note_expiring(&leaf, expiry, &old_leaf, old);
            }
        });
    }
    Ok(true)
}

sql_functions!(updated);

/// The reaper would find ancient rows too, but could not tell their writer.
pub struct LastRows;

impl Inserts for LastRows {
    #[inline]
    fn is_of_interest(table: Oid) -> bool {
        !Binding::is_known_absent(table)
    }

    fn finished(table: Oid, last: &Inserted) {
        // A policy that cannot be read deletes nothing.
        if let Ok(Some(leaf)) = untriggered(table) {
            watch::note_written(&leaf, last.with_row(|row| leaf.rule.expiry(row)));
        }
    }
}
