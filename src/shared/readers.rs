//! How many hidden rows queries have passed over, for each table. Tables that hash alike share a count.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::pg::global::Global;
use crate::pg::shmem::Region;
use crate::pg::{session, Oid};

const COUNTS: usize = 4096;
/// A process reports this many at once, all for the table of the last.
const AT_ONCE: u32 = 1024;

pub(super) static REGION: Region<[AtomicU64; COUNTS]> = Region::new(c"pg_ttl readers");
static UNREPORTED: Global<Cell<u32>> = Global::new(Cell::new(0));

fn count_of(table: Oid) -> Option<&'static AtomicU64> {
    Some(&REGION.get()?[rustc_hash::FxBuildHasher.hash_one((session::database(), table)) as usize % COUNTS])
}

#[inline]
pub fn note_hidden_row(table: Oid) {
    UNREPORTED.set((UNREPORTED.get() + 1) % AT_ONCE);
    if let Some(count) = (UNREPORTED.get() == 0).then(|| count_of(table)).flatten() {
        count.fetch_add(AT_ONCE.into(), Relaxed);
    }
}

/// Since the server started.
pub fn hidden_rows(table: Oid) -> u64 {
    count_of(table).map_or(0, |count| count.load(Relaxed))
}
