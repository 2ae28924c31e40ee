//! What is written under a policy that needs no write trigger, as far as holds have to know.

use std::rc::Rc;

use crate::base::error::Result;
use crate::catalog::Binding;
use crate::domain::rule::has_expired;
use crate::engine::executor::Inserts;
use crate::engine::now;
use crate::engine::write::untriggered::{Inserted, Update};
use crate::holds::watch;
use crate::pg::error::OrRaise;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::Oid;

fn untriggered(table: Oid) -> Result<Option<Rc<Binding>>> {
    Ok(Binding::of(table)?.filter(|binding| !binding.policy.needs_write_trigger()))
}

/// Always true. Every UPDATE calls it, whatever it assigns: a row may be held by the time that its lock is granted.
fn updated(call: &Call) -> Result<bool> {
    let update = Update::of(call)?;
    let Some(leaf) = untriggered(update.table())? else { return Ok(true) };
    let expiry = update.with_new_row(|row| leaf.rule.expiry(row));
    if has_expired(expiry, now::wall()) {
        watch::note_written(&leaf, expiry);
        update.old_rows(|table, old| {
            if let Some(old_leaf) = Binding::of(table).or_raise().filter(|old_leaf| old_leaf.root == leaf.root) {
                watch::note_expiring(&old_leaf, old, expiry, old_leaf.table != leaf.table);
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
