//! Expiring the rows that are in the way of a write. Those that are protected are saved first.

use super::expirer::{refuse_new_child, Expirer, UNASKED};
use super::judge::Victim;
use crate::base::error::{Code, Error, Result};
use crate::catalog::Binding;
use crate::engine::expiry::delete::{self, Fate};
use crate::holds::{saved, watch};
use crate::pg::lock::Mode;
use crate::pg::table::Table;
use crate::pg::tuple::Row;
use crate::pg::{syscat, text};

/// How many rows are copied before they are deleted.
const COPIED_AT_ONCE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// A write needs their keys, or changes the key that they refer to.
    Write,
    /// They go with their parent, as they would if they were live.
    Cascade,
}

/// Waits for whoever holds the rows. The fates are in no order.
pub fn make_way(binding: &Binding, victims: &[Victim], need: Need) -> Result<Vec<Fate>> {
    let (protected, due): (Vec<Victim>, Vec<Victim>) = victims.iter().partition(|victim| victim.is_protected());
    let expire = |table: &Table| {
        let expirer = Expirer::prepare(table, binding)?;
        // A new row may well refer to an expired one that is not hidden.
        let mut fates = refuse_new_child(binding, expirer.run(&due, true, binding.policy.hides()))?;
        for victims in protected.chunks(COPIED_AT_ONCE) {
            fates.extend(displace(&expirer, table, binding, victims, need)?);
        }
        Ok(fates)
    };
    let open = || Table::open(binding.table, Mode::RowExclusive, expire).unwrap_or(Ok(Vec::new()));
    let fates = UNASKED.during(UNASKED.get() || need == Need::Write, open)?;
    if fates.contains(&Fate::Spared) {
        let message = format!("an expired row of \"{}\" is in the way of this write", syscat::name(binding.root));
        return Err(
            Error::new(Code::WRONG_STATE, message).detail("A BEFORE DELETE trigger kept the row from being deleted.")
        );
    }
    Ok(fates)
}

fn displace(expirer: &Expirer, table: &Table, binding: &Binding, victims: &[Victim], need: Need) -> Result<Vec<Fate>> {
    let Some(store) = binding.extension.displaced else {
        return Err(refusal(binding, "There is no place to save it until ALTER EXTENSION pg_ttl UPDATE.".to_owned()));
    };
    let protection = watch::protection_of(binding);
    let copy = |row: &Row| {
        let expiry = binding.rule.expiry(row);
        saved::Copy::of(row, expiry, protection.shield(row, expiry))
    };
    let copies: Vec<_> = victims.iter().map(|victim| delete::with_row(table, victim.version(), copy)).collect();
    watch::note_judged(binding, &protection);

    let outcome = expirer.run(victims, true, need == Need::Write || binding.policy.hides());
    let live_row = outcome.reached.live_row;
    let fates = refuse_new_child(binding, outcome)?;
    if let (Some(other), Need::Write) = (live_row, need) {
        return Err(refusal(binding, format!("Removing it would change live rows of \"{}\".", syscat::name(other))));
    }
    for (copy, _) in copies.into_iter().zip(&fates).filter(|&(_, &fate)| fate == Fate::Done) {
        copy.expect("a row that is deleted now was there before").save(store, binding);
    }
    Ok(fates)
}

fn refusal(binding: &Binding, why: String) -> Error {
    let (name, table) = (syscat::name(binding.root), text::literal(&syscat::quoted_name(binding.root)));
    Error::new(Code::WRONG_STATE, format!("this write would remove an expired row of \"{name}\" that is protected"))
        .detail(format!("A hold or keep_expired keeps the row, so that a mistake can be undone. {why}"))
        .hint(format!("DELETE the row first. To end a hold, SELECT ttl.resume({table})."))
}
