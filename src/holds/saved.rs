//! `ttl._saved`: protected rows that have made way for a write.
//!
//! A saved row stores why it was protected, and not until when: holds are prolonged by an outage and ended by
//! `ttl.resume`. It is shown for as long as it is kept by that, and the worker removes it some time after.

use std::cell::LazyCell;

use super::in_force::InForce;
use super::protection::Shield;
use crate::base::time::{Micros, DAY};
use crate::catalog::{Binding, Extension};
use crate::domain::hold::{precedes, Cause, Hold, Part};
use crate::pg::datum::Verbatim;
use crate::pg::store::{Keys, Step, Store, VALUE};
use crate::pg::syscat::Class;
use crate::pg::tuple::Row;
use crate::pg::{clock, json, session, Oid};
use crate::shared::uptime;

const AT: i16 = 3;
const EXPIRY: i16 = 4;
const LEAF: i16 = 5;
const HOLD_CAUSE: i16 = 6;
const HOLD_BEGAN: i16 = 7;

const KEPT_AFTER_CORRECTION: Micros = DAY;
const PURGED_AT_ONCE: usize = 20_000;

/// A row that is about to be deleted.
pub struct Copy {
    data: Verbatim,
    expiry: Micros,
    shield: Option<Shield>,
}

impl Copy {
    pub fn of(row: &Row, expiry: Micros, shield: Option<Shield>) -> Self {
        Self { data: json::of_row(row), expiry, shield: shield.filter(|shield| shield.is_running) }
    }

    pub fn save(&self, store: Store, leaf: &Binding) {
        let cause = self.shield.map(|shield| serde_json::to_string(&shield.cause).expect("a cause is plain data"));
        let began = self.shield.map(|shield| shield.began);
        store.insert(&[&leaf.root, &self.data, &clock::wall(), &self.expiry, &leaf.table, &cause, &began]);
    }
}

/// The hold that keeps what has been saved so far for a day, if anything has been.
pub fn correction(extension: Extension, root: Oid) -> Option<Hold> {
    let mut any = false;
    extension.displaced?.scan(Keys::Only(root), |_| {
        any = true;
        Step::Stop
    });
    let mut hold = Hold::new(Cause::Correction, KEPT_AFTER_CORRECTION, any.then(uptime::now)?);
    hold.add_part(Part { table: root.to_u32(), file: 0, from: None, before: session::next_transaction_id() });
    Some(hold)
}

/// What decides whether a table's saved rows are kept.
struct Keeper {
    holds: InForce,
    grace: Micros,
}

impl Keeper {
    fn of(extension: Extension, root: Oid) -> Self {
        match Binding::own(root) {
            Ok(Some(binding)) => Self { holds: InForce::of(&binding), grace: binding.policy.options.grace() },
            _ => Self { holds: InForce::without_policy(extension, root), grace: 0 },
        }
    }

    fn grace_ends(&self, row: &Row) -> Micros {
        row.get::<Micros>(EXPIRY).unwrap_or(0).saturating_add(self.grace)
    }

    fn is_in_grace(&self, row: &Row) -> bool {
        self.grace > 0 && self.grace_ends(row) > self.holds.now.wall
    }

    fn keeps(&self, row: &Row) -> bool {
        let cause: Option<Cause> = row.get::<String>(HOLD_CAUSE).and_then(|cause| serde_json::from_str(&cause).ok());
        let is_held = self.holds.running().chain(&self.holds.latent).any(|hold| {
            let is_its_hold = Some(hold.cause) == cause && Some(hold.began) <= row.get(HOLD_BEGAN);
            // The clock may be what has ended its grace.
            let is_cut_short =
                matches!(hold.cause, Cause::Clock | Cause::Recovery) && self.grace_ends(row) > hold.began;
            is_its_hold || is_cut_short && self.grace > 0
        });
        let comes_after = |hold: &&Hold| {
            hold.cause == Cause::Correction && hold.parts.iter().flatten().any(|part| precedes(row.xmin(), part.before))
        };
        let is_corrected = self.holds.all().filter(comes_after).map(|hold| self.holds.left(hold)).min() > Some(0);
        (is_held || is_corrected || self.is_in_grace(row)) && row.get(LEAF).and_then(Class::of).is_some()
    }
}

/// Visits the time and the data of each row that is kept for a policy's table, and was in a table that `is_shown`.
pub fn visit(extension: Extension, root: Oid, is_shown: impl Fn(Oid) -> bool, mut visit: impl FnMut(Micros, Verbatim)) {
    let (Some(store), keeper) = (extension.displaced, Keeper::of(extension, root)) else { return };
    store.scan(Keys::Only(root), |row| {
        let is_wanted = keeper.keeps(row) && row.get(LEAF).is_some_and(&is_shown);
        if let (true, Some(at), Some(data)) = (is_wanted, row.get(AT), row.get(VALUE)) {
            visit(at, data);
        }
        Step::Next
    });
}

/// Removes rows that are no longer kept. Returns whether there may be more.
pub(super) fn purge(extension: Extension, root: Oid) -> bool {
    let Some(store) = extension.displaced else { return false };
    // The holds are read once the scan has its snapshot, so that none is missed that came with a row.
    let (keeper, mut removed) = (LazyCell::new(|| Keeper::of(extension, root)), 0);
    // The index has them in order of expiry.
    store.scan(Keys::Only(root), |row| match keeper.keeps(row) {
        _ if removed == PURGED_AT_ONCE => Step::Stop,
        true if keeper.is_in_grace(row) && !Class::of(root).is_some_and(|class| class.has_children) => Step::Stop,
        true => Step::Next,
        false => {
            removed += 1;
            Step::Remove
        }
    });
    removed == PURGED_AT_ONCE
}
