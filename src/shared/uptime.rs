//! How long the server has run, whatever its clock does.
//!
//! The launcher reads the wall clock at least every ten seconds, and the time between two readings counts unless it is
//! far more than that, or negative. A monotonic clock would not do: it runs on in a machine that is paused, or not,
//! depending on the machine.

use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::SeqCst};

use crate::base::plain::plain;
use crate::base::time::{Micros, SECOND};
use crate::domain::moment::Moment;
use crate::pg::shmem::Region;
use crate::pg::{clock, session, xact};

/// Readings that are further apart have a step of the clock between them.
const STEP: Micros = 30 * SECOND;

pub(super) struct Uptime {
    /// The first reading.
    boot: AtomicI64,
    latest: AtomicI64,
    /// As of the latest reading.
    run: AtomicI64,
    /// The start counts as one.
    steps: AtomicU32,
    steady_since: AtomicU32,
}

plain!(Uptime { boot, latest, run, steps, steady_since });

pub(super) static REGION: Region<Uptime> = Region::new(c"pg_ttl uptime");

fn shared() -> &'static Uptime {
    REGION.get().expect("the library is preloaded")
}

/// `later_transaction` gives an id that was assigned after any step that this reading finds.
fn read_with(later_transaction: impl FnOnce() -> u32) {
    let (shared, wall) = (shared(), clock::wall());
    let is_step = |latest: Micros| (wall - latest).abs() > STEP;
    // Whoever finds the new reading must find this too.
    if is_step(shared.latest.load(SeqCst)) {
        shared.steady_since.store(later_transaction(), SeqCst);
        shared.steps.fetch_add(1, SeqCst);
        let _is_first = shared.boot.compare_exchange(0, wall, SeqCst, SeqCst);
    }
    let latest = shared.latest.swap(wall, SeqCst);
    shared.run.fetch_add(if is_step(latest) { 0 } else { wall - latest }, SeqCst);
}

/// Takes a reading, on a primary. Returns how many steps there have been.
pub fn read() -> u32 {
    read_with(session::next_transaction_id);
    steps()
}

/// For a transaction that has written rows. If it began after a step that nobody has noticed, its rows are from after.
#[inline]
pub(super) fn note_commit() {
    if session::transaction_began() - shared().latest.load(SeqCst) > STEP {
        read_with(|| xact::top_id().unwrap_or_else(session::next_transaction_id));
    }
}

pub fn steps() -> u32 {
    shared().steps.load(SeqCst)
}

/// All transactions from before the latest step, or the start, have earlier ids than this.
pub fn steady_since() -> u32 {
    shared().steady_since.load(SeqCst)
}

pub fn now() -> Moment {
    let (shared, wall) = (shared(), clock::wall());
    // In this order a reading in between makes the result too small, and never too large.
    let (run, unread) = (shared.run.load(SeqCst), wall - shared.latest.load(SeqCst));
    let uptime = run + if unread.abs() > STEP { 0 } else { unread };
    Moment { wall, boot: shared.boot.load(SeqCst), uptime, timeline: session::timeline() }
}
