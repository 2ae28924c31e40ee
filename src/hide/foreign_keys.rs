//! What foreign keys make of expired rows. `engine::foreign_keys` has the server's side.
//!
//! A new row may not refer to a hidden parent. A hidden child may not block a change to its parent or be updated by it,
//! and may not be left dangling either, so it is expired. So is any expired child that a cascade reaches, hidden or not:
//! the cascade's own DELETE would bypass its archive and its statistics.

use std::rc::Rc;

use super::passed_over::{self, Choice, Route};
use super::reads;
use crate::base::error::{Code, Error, Result};
use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::copies;
use crate::engine::expiry::{self, delete::Fate};
use crate::engine::foreign_keys::queries;
use crate::expire::{self, Need, Victim};
use crate::pg::error::OrRaise;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::syscat;
use crate::pg::tuple::Row;

/// Whether a foreign key may refer to the row. Validating a constraint and restoring data go by what is stored.
fn referable(call: &Call) -> Result<bool> {
    reads::passes(call, |table| queries::is_altering() || copies::may_refer_to_expired(table))
}

/// The children that an RI query looks for, or updates.
struct Referring;

impl Route for Referring {
    fn applies(_: &Binding) -> Result<bool> {
        Ok(true)
    }

    fn choose(_: &Call, binding: &Binding, now: Micros, row: &Row) -> Result<Choice> {
        binding.check_stamps().map(|()| Choice::displace(binding, now, row))
    }

    fn expire(binding: Rc<Binding>, victims: Vec<Victim>) -> Result<()> {
        expiry::nest_or_postpone(move || expire_children(&binding, &victims, Need::Write).or_raise());
        Ok(())
    }
}

/// The children that an RI query deletes.
struct Cascading;

impl Route for Cascading {
    fn applies(binding: &Binding) -> Result<bool> {
        // Where rows are not hidden, only an archive is worth failing the user's statement for.
        let must = binding.policy.hides() || binding.policy.options.archive_table.is_some();
        Ok(binding.check_stamps().is_ok() && (must || expire::check_rights(binding).is_ok()))
    }

    fn choose(_: &Call, binding: &Binding, now: Micros, row: &Row) -> Result<Choice> {
        let saves = expire::is_unasked() && binding.extension.displaced.is_some();
        Ok(if saves { Choice::displace(binding, now, row) } else { Choice::erase(binding, now, row) })
    }

    fn expire(binding: Rc<Binding>, victims: Vec<Victim>) -> Result<()> {
        expiry::nest_or_postpone(move || expire_children(&binding, &victims, Need::Cascade).or_raise());
        Ok(())
    }
}

fn expire_children(binding: &Binding, victims: &[Victim], need: Need) -> Result<()> {
    // The rows are locked, so only our own transaction can have changed one: by a trigger, or by another row's actions.
    if expire::make_way(binding, victims, need)?.contains(&Fate::Updated) {
        let message = format!("an expired row of \"{}\" still refers to the changed key", syscat::name(binding.table));
        return Err(Error::new(Code::FOREIGN_KEY_VIOLATION, message)
            .detail("A trigger updated the row before it could be deleted."));
    }
    Ok(())
}

fn still_refers(call: &Call) -> Result<bool> {
    passed_over::yields::<Referring>(call)
}

fn still_cascades(call: &Call) -> Result<bool> {
    passed_over::yields::<Cascading>(call)
}

sql_functions!(referable, still_refers, still_cascades);
