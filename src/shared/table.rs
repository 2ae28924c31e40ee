//! What is shared about one table. A policy's figures are under its own table, the reaper's progress under each table
//! that stores rows.

use std::fs;

use serde::{Deserialize, Serialize};

use super::wakeup::Mark;
use crate::base::error::Error;
use crate::base::plain::{plain, zeroed, FixedText};
use crate::base::time::Micros;
use crate::domain::histogram::Histogram;
use crate::domain::schedule::Schedule;
use crate::pg::shmem::Map;
use crate::pg::{error, session, Oid};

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
    pub schedule: Schedule,
    pub mark: Mark,
    /// The last index key that finished passes have covered.
    pub has_position: bool,
    pub position: u64,
    /// An unfinished pass: whether it is a full one, the latest expiry that it covers, and the next block.
    pub in_pass: bool,
    pub pass_is_full: bool,
    pub pass_cutoff: Micros,
    pub pass_block: u32,
    /// No row that the reaper has seen and left is due before this.
    pub oldest: Micros,
    pub blocked_rows: u64,
    /// When rows that were set aside are due another try, or 0, and where that starts.
    pub retry_at: Micros,
    pub retry_cursor: u64,
    /// The same time for rows that an earlier worker had set aside, which only a full pass finds again.
    pub lost_retry_at: Micros,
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
    /// The log gets at most one error a minute for a policy.
    pub logged_at: Micros,
    /// When the policy's own cap allows the next batch.
    pub ready_at: Micros,
    /// The latest `ttl.reap`.
    pub reap: ReapProgress,
    pub rows_counted: u64,
    pub progress: Progress,
    /// For the database's next worker, in the entry of the invalid OID.
    pub handover: Handover,
}

#[derive(Clone, Copy)]
pub struct Handover {
    /// On `Wakeup::AnyTable`.
    pub mark: Mark,
    /// The policy that was served last.
    pub turn: u32,
    /// `Caps::history_rows` when the history was last compacted.
    pub history_rows: i64,
}

plain!(Counters { delays, wal_bytes, busy_time, dropped_partitions, last_run });
plain!(Basis { revision, file, index, clock_steps });
plain!(Progress {
    basis,
    schedule,
    mark,
    has_position,
    position,
    in_pass,
    pass_is_full,
    pass_cutoff,
    pass_block,
    oldest,
    blocked_rows,
    retry_at,
    retry_cursor,
    lost_retry_at
});
plain!(ReapProgress { started_at, finished_at, failed, done });
plain!(Handover { mark, turn, history_rows });
plain!(Entry { counters, throttled_by, last_error, logged_at, ready_at, reap, rows_counted, progress, handover });

pub(super) static ENTRIES: Map<Entry> = Map::new(c"pg_ttl", load);

fn key(table: Oid) -> u64 {
    u64::from(session::database().to_u32()) << 32 | u64::from(table.to_u32())
}

pub fn get(table: Oid) -> Entry {
    ENTRIES.get(key(table))
}

pub fn update<R>(table: Oid, change: impl FnOnce(&mut Entry) -> R) -> R {
    ENTRIES.update(key(table), change)
}

/// Makes no entry, so it cannot run out of memory. For the end of a transaction, where nothing may fail.
pub fn update_existing(table: Oid, change: impl FnOnce(&mut Entry)) {
    ENTRIES.update_existing(key(table), change);
}

pub fn remove(table: Oid) {
    ENTRIES.remove(key(table));
}

/// Keeps the entries for which `keep(database, table, entry)` holds.
pub fn retain(mut keep: impl FnMut(Oid, Oid, &mut Entry) -> bool) {
    ENTRIES.retain(|key, entry| keep(((key >> 32) as u32).into(), (key as u32).into(), entry));
}

fn load() -> Vec<(u64, Entry)> {
    let saved: Vec<(u64, Counters)> =
        fs::read(FILE).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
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
