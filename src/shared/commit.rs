//! What takes effect in shared memory only if the transaction commits.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::table::{self, Counters};
use super::uptime;
use super::wakeup::Wakeup;
use crate::base::error::Error;
use crate::pg::global::Global;
use crate::pg::{error, session, xact, Oid};

enum Effect {
    Count(Oid, Box<Counters>),
    Forget(Oid),
    Fire(Wakeup),
    Log(Error),
}

/// Each with the subtransaction that it belongs to.
static PENDING: Global<RefCell<Vec<(u32, Effect)>>> = Global::new(RefCell::new(Vec::new()));

/// A worker that was woken any earlier would still read the old policy from its cache.
static COMMITTED: Global<RefCell<Vec<Wakeup>>> = Global::new(RefCell::new(Vec::new()));

fn push(effect: Effect) {
    xact::listen::<AtCommit>();
    let subtransaction = xact::subtransaction_id();
    PENDING.borrow_mut().push((subtransaction, effect));
}

pub fn count(root: Oid, more: &Counters) {
    let subtransaction = xact::subtransaction_id();
    for (_, effect) in PENDING.borrow_mut().iter_mut().rev().take_while(|pending| pending.0 == subtransaction).take(16)
    {
        match effect {
            Effect::Count(table, counters) if *table == root => return counters.add(more),
            Effect::Forget(table) if *table == root => break,
            _ => {}
        }
    }
    // The entry is made now, while failing is still possible.
    table::update(root, |_| {});
    push(Effect::Count(root, Box::new(*more)));
}

/// The rows that this transaction has deleted one by one under each policy.
pub fn deleted_rows() -> FxHashMap<Oid, u64> {
    let mut deleted = FxHashMap::default();
    for (_, effect) in PENDING.borrow().iter() {
        match effect {
            Effect::Count(root, counters) if counters.dropped_partitions == 0 && counters.delays.total() > 0 => {
                *deleted.entry(*root).or_default() += counters.delays.total()
            }
            _ => {}
        }
    }
    deleted
}

pub fn log(line: Error) {
    push(Effect::Log(line));
}

pub fn forget_table(root: Oid) {
    table::update(root, |_| {});
    push(Effect::Forget(root));
}

pub fn announce(wakeup: Wakeup) {
    xact::after_each_commit(|| COMMITTED.take().into_iter().for_each(Wakeup::fire));
    push(Effect::Fire(wakeup));
}

pub fn announce_roster() {
    announce(Wakeup::Roster(session::database()));
}

pub(super) fn written(table: Option<Oid>) {
    uptime::note_commit();
    let database = session::database();
    table.map_or(Wakeup::AnyTable(database), |table| Wakeup::Table(database, table)).fire();
}

struct AtCommit;

impl xact::Listener for AtCommit {
    #[inline]
    fn ended(committed: bool) {
        if PENDING.borrow().is_empty() {
            return;
        }
        for (_, effect) in PENDING.take().into_iter().filter(|_| committed) {
            match effect {
                Effect::Count(root, counters) => table::update_existing(root, |entry| entry.counters.add(&counters)),
                Effect::Forget(root) => table::remove(root),
                Effect::Log(line) => error::log(line),
                Effect::Fire(wakeup) => COMMITTED.borrow_mut().push(wakeup),
            }
        }
    }

    fn rolled_back_to(subtransaction: u32) {
        let mut pending = PENDING.borrow_mut();
        while pending.pop_if(|last| last.0 >= subtransaction).is_some() {}
    }
}
