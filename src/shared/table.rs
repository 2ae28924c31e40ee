//! What is shared about one table. A policy's figures are under its own table, the reaper's progress under each table
//! that stores rows.

use std::cell::Cell;
use std::fs;

use serde::{Deserialize, Serialize};

use super::wakeup::Mark;
use crate::base::error::Error;
use crate::base::plain::{plain, zeroed, FixedText};
use crate::base::time::{Micros, MINUTE};
use crate::domain::course::Course;
use crate::domain::histogram::Histogram;
use crate::pg::global::Global;
use crate::pg::shmem::Map;
use crate::pg::{clock, error, session, Oid};

/// Written at a clean shutdown and removed when read, so that a crash cannot bring old figures back.
const FILE: &str = "pg_stat/pg_ttl.json";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    /// Its total is the number of rows deleted.
    pub delays: Histogram,
    pub wal_bytes: u64,
    pub busy_time: Micros,
    pub dropped_partitions: u64,
    pub last_run: Micros,
}

impl Counters {
    pub fn add(&mut self, more: &Self) {
        self.delays.merge(&more.delays);
        self.wal_bytes += more.wal_bytes;
        self.busy_time += more.busy_time;
        self.dropped_partitions += more.dropped_partitions;
        self.last_run = self.last_run.max(more.last_run);
    }
}

/// What a table's progress is about. When any of it changes, the reaper starts over.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Basis {
    /// Of the policy's status.
    pub revision: Micros,
    /// The table's relfilenode.
    pub file: u32,
    /// The expiry index, or 0.
    pub index: u32,
    /// `uptime::steps`
    pub clock_steps: u32,
}

/// What a worker needs to carry on where another left off.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub basis: Basis,
    pub mark: Mark,
    pub course: Course,
}

/// A count of rows as it grows.
#[derive(Clone, Copy, Default)]
pub struct ReapProgress {
    pub started_at: Micros,
    /// 0 while it runs.
    pub finished_at: Micros,
    pub failed: bool,
    pub done: u64,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub counters: Counters,
    pub throttled_by: FixedText<24>,
    pub last_error: FixedText<320>,
    /// The log gets at most one error a minute for a policy. This and the next are by the steady clock.
    pub logged_at: Micros,
    /// When the policy's own cap allows the next batch.
    pub ready_at: Micros,
    pub dropping: Dropping,
    /// The latest `ttl.reap`.
    pub reap: ReapProgress,
    pub rows_counted: u64,
    pub progress: Progress,
    /// For the database's next worker, in the entry of the invalid OID.
    pub handover: Handover,
}

/// After a policy's partition could not be dropped: when to try one again, by the steady clock, and how long that wait is.
#[derive(Clone, Copy)]
pub struct Dropping {
    pub not_before: Micros,
    pub wait: Micros,
}

#[derive(Clone, Copy)]
pub struct Handover {
    /// No worker can connect, or none can read the policies. `last_error` says why.
    pub is_failing: bool,
    /// On `Wakeup::AnyTable`.
    pub mark: Mark,
    /// The policy that was served last.
    pub turn: u32,
    /// `Caps::history_rows` when the history was last compacted.
    pub history_rows: i64,
}

plain!(Counters { delays, wal_bytes, busy_time, dropped_partitions, last_run });
plain!(Basis { revision, file, index, clock_steps });
plain!(Progress { basis, mark, course });
plain!(ReapProgress { started_at, finished_at, failed, done });
plain!(Dropping { not_before, wait });
plain!(Handover { is_failing, mark, turn, history_rows });
plain!(Entry {
    counters,
    throttled_by,
    last_error,
    logged_at,
    ready_at,
    dropping,
    reap,
    rows_counted,
    progress,
    handover
});

pub(super) static ENTRIES: Map<Entry> = Map::new(c"pg_ttl", load);

fn key_in(database: Oid, table: Oid) -> u64 {
    u64::from(database.to_u32()) << 32 | u64::from(table.to_u32())
}

fn key(table: Oid) -> u64 {
    key_in(session::database(), table)
}

pub fn get(table: Oid) -> Entry {
    ENTRIES.get(key(table))
}

/// Does nothing if shared memory is used up. That costs figures, and work that the next worker repeats.
pub fn update(table: Oid, change: impl FnMut(&mut Entry)) {
    update_in(session::database(), table, change);
}

pub fn update_in(database: Oid, table: Oid, change: impl FnMut(&mut Entry)) {
    ENTRIES.update(key_in(database, table), change);
}

/// For the end of a transaction, where nothing may fail. It takes an earlier `update` or `attach`, as `remove` does.
pub fn update_existing(table: Oid, change: impl FnOnce(&mut Entry)) {
    ENTRIES.update_existing(key(table), change);
}

pub fn attach() {
    ENTRIES.attach();
}

pub fn is_short_of_memory() -> bool {
    clock::steady() - ENTRIES.failed_at() < 10 * MINUTE
}

/// Notes what a background process could not do for a policy, or with the invalid OID for its database, and logs it.
pub fn complain(root: Oid, task: &str, failure: &Error) {
    /// For those that have no entry.
    static LOGGED_AT: Global<Cell<Micros>> = Global::new(Cell::new(0));
    // Not the detail, which may quote a row to someone who may only monitor.
    let (now, text) =
        (clock::steady(), format!("{} (SQLSTATE {})", failure.message, String::from_utf8_lossy(&failure.code.0)));
    let logs = |last: Micros| if now - last > MINUTE { now } else { last };
    let logged_at = ENTRIES.update(key(root), |entry| {
        (entry.last_error, entry.logged_at) = (FixedText::new(&text), logs(entry.logged_at));
        entry.logged_at
    });
    LOGGED_AT.set(logged_at.map_or(logs(LOGGED_AT.get()), |_| LOGGED_AT.get()));
    if logged_at.unwrap_or(LOGGED_AT.get()) == now {
        error::log(Error::note(format!("pg_ttl could not {task}: {text}")).hint("See ttl.check() and ttl.stats."));
    }
}

pub fn remove(table: Oid) {
    ENTRIES.remove(key(table));
}

/// Keeps the entries for which `keep(database, table, entry)` holds.
pub fn retain(mut keep: impl FnMut(Oid, Oid, &mut Entry) -> bool) {
    ENTRIES.retain(|key, entry| keep(((key >> 32) as u32).into(), (key as u32).into(), entry));
}

fn load() -> Vec<(u64, Entry)> {
    // There is no file after a crash or a first start.
    let parsed = fs::read(FILE).map_or(Ok(Vec::new()), |json| serde_json::from_slice(&json));
    let saved: Vec<(u64, Counters)> = parsed.unwrap_or_else(|cause| {
        error::log(Error::note(format!("pg_ttl could not read its statistics from \"{FILE}\": {cause}")));
        Vec::new()
    });
    discard_saved();
    saved.into_iter().map(|(key, counters)| (key, Entry { counters, ..zeroed() })).collect()
}

fn discard_saved() {
    // There is no file after a crash or a first start.
    let _ = fs::remove_file(FILE);
}

/// For the launcher's start: one that was terminated has saved figures that are about to go out of date.
pub fn open() {
    ENTRIES.attach();
    discard_saved();
}

pub fn save() {
    let mut saved = Vec::new();
    ENTRIES.retain(|key, entry| {
        saved.extend((entry.counters.last_run != 0).then_some((key, entry.counters)));
        true
    });
    if let Err(cause) = fs::write(FILE, serde_json::to_vec(&saved).expect("counters are plain data")) {
        error::log(Error::note(format!("pg_ttl could not save its statistics in \"{FILE}\": {cause}")));
    }
}
