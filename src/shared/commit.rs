//! What takes effect in shared memory only if the transaction commits.

use std::cell::RefCell;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::json;

use super::table::{self, Counters};
use super::uptime;
use super::wakeup::Wakeup;
use crate::base::error::Error;
use crate::pg::global::Global;
use crate::pg::{clock, error, messages, session, xact, Oid};

/// Who is told of a policy's deleted rows, and under which name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Audience {
    pub channel: String,
    pub table: String,
}

enum Effect {
    Count(Oid, Box<Counters>, Option<Audience>),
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

pub fn count(root: Oid, more: &Counters, audience: Option<Audience>) {
    xact::listen::<AtCommit>();
    // The entry is made now, while a subtransaction can catch a failure.
    table::update(root, |_| {});
    merge(xact::subtransaction_id(), Effect::Count(root, Box::new(*more), audience));
}

/// Adds a count to one of the same subtransaction where it can, so that a long transaction keeps few.
fn merge(subtransaction: u32, new: Effect) {
    let pending = &mut *PENDING.borrow_mut();
    if let Effect::Count(root, more, audience) = &new {
        for (_, effect) in pending.iter_mut().rev().take_while(|pending| pending.0 == subtransaction).take(64) {
            match effect {
                Effect::Count(table, counters, told)
                    if table == root && told == audience && counters.dropped_partitions == more.dropped_partitions =>
                {
                    return counters.add(more)
                }
                Effect::Forget(table) if table == root => break,
                _ => {}
            }
        }
    }
    pending.push((subtransaction, new));
}

/// The rows that this transaction has deleted one by one under each policy.
pub fn deleted_rows() -> FxHashMap<Oid, u64> {
    let mut deleted = FxHashMap::default();
    for (_, effect) in PENDING.borrow().iter() {
        match effect {
            Effect::Count(root, counters, _) if counters.dropped_partitions == 0 && counters.delays.total() > 0 => {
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
    table::attach();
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

/// For the end of one of several batches in a transaction.
pub fn end_batch() {
    notify_since(xact::subtransaction_id());
}

/// Sends one message for each policy, about the rows that none has been sent for.
fn notify_since(subtransaction: u32) {
    let mut totals = BTreeMap::<Audience, u64>::new();
    let first = PENDING.borrow().partition_point(|pending| pending.0 < subtransaction);
    let own = PENDING.borrow_mut().split_off(first);
    for (subtransaction, mut effect) in own {
        if let Effect::Count(_, counters, audience) = &mut effect {
            audience
                .take()
                .into_iter()
                .for_each(|audience| *totals.entry(audience).or_default() += counters.delays.total());
        }
        merge(subtransaction, effect);
    }
    for (Audience { channel, table }, rows) in totals.into_iter().filter(|total| total.1 > 0) {
        // The time keeps the server from folding equal messages of one transaction into one.
        messages::notify(
            &channel,
            &json!({"table": table, "rows": rows, "at": clock::to_text(clock::wall())}).to_string(),
        );
    }
}

struct AtCommit;

impl xact::Listener for AtCommit {
    #[inline]
    fn committing() {
        if !PENDING.borrow().is_empty() {
            notify_since(0);
        }
    }

    #[inline]
    fn ended(committed: bool) {
        if PENDING.borrow().is_empty() {
            return;
        }
        for (_, effect) in PENDING.take().into_iter().filter(|_| committed) {
            match effect {
                Effect::Count(root, counters, _) => table::update_existing(root, |entry| entry.counters.add(&counters)),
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

    fn released(subtransaction: u32, parent: u32) {
        let first = PENDING.borrow().partition_point(|pending| pending.0 < subtransaction);
        let own = PENDING.borrow_mut().split_off(first);
        own.into_iter().for_each(|(_, effect)| merge(parent, effect));
    }
}
