//! What the server's other processes are doing. The process table is read without locks: a stale value only affects
//! pacing.

use pgrx::pg_sys::{self, Datum, Oid, PGPROC};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::time::Micros;
use crate::pg::memory::Scratch;

struct Backend {
    pid: i32,
    wait_event: u32,
    /// The address of the LOCK that it waits for, or 0.
    awaited_lock: usize,
    awaited_mode: i32,
    /// It is committing, and waits for its turn to add to the queue of notifications.
    is_notifying: bool,
}

fn backends() -> impl Iterator<Item = Backend> {
    // SAFETY: the table has this many entries and never moves.
    unsafe {
        let table = &*pg_sys::ProcGlobal;
        (0..table.allProcCount as usize).filter_map(|index| {
            let process: *const PGPROC = table.allProcs.add(index);
            let pid = (&raw const (*process).pid).read_volatile();
            // An entry keeps its pid and database after its process has gone, but its latch has no owner.
            let alive = pid != 0 && (&raw const (*process).procLatch.owner_pid).read_volatile() == pid;
            // A LOCK stays in shared memory when it is freed.
            let lock = (&raw const (*process).waitLock).read_volatile();
            let tag = (!lock.is_null()).then(|| (&raw const (*lock).tag).read_volatile());
            (alive && (&raw const (*process).databaseId).read_volatile() != Oid::INVALID).then(|| Backend {
                pid,
                wait_event: (&raw const (*process).wait_event_info).read_volatile(),
                awaited_lock: lock.addr(),
                is_notifying: tag.is_some_and(|tag| {
                    u32::from(tag.locktag_type) == pg_sys::LockTagType::LOCKTAG_OBJECT
                        && (tag.locktag_field2, tag.locktag_field3) == (pg_sys::DatabaseRelationId.to_u32(), 0)
                }),
                awaited_mode: (&raw const (*process).waitLockMode).read_volatile(),
            })
        })
    }
}

/// Measures how many cores the backends want.
#[derive(Default)]
pub struct Demand {
    /// For each backend, the nanoseconds that it had spent on a core or waiting for one.
    totals: FxHashMap<i32, u64>,
}

impl Demand {
    /// The average over the `elapsed` microseconds since the last call, leaving out the pids that are `ours`.
    ///
    /// What backends are doing at one instant misses short queries, which mostly show as waiting for their clients. It
    /// does tell those that wait for the disk.
    pub fn measure(&mut self, elapsed: Micros, ours: impl Fn(i32) -> bool) -> f64 {
        let before = std::mem::take(&mut self.totals);
        let (mut nanoseconds, mut working) = (0, 0u32);
        for backend in backends().filter(|backend| !ours(backend.pid)) {
            working += u32::from(
                [0, pg_sys::PG_WAIT_LWLOCK, pg_sys::PG_WAIT_IO].contains(&(backend.wait_event & 0xff00_0000)),
            );
            let figures = std::fs::read_to_string(format!("/proc/{}/schedstat", backend.pid)).unwrap_or_default();
            let total: u64 = figures.split(' ').take(2).filter_map(|figure| figure.parse::<u64>().ok()).sum();
            nanoseconds += total.saturating_sub(before.get(&backend.pid).copied().unwrap_or(0));
            self.totals.insert(backend.pid, total);
        }
        (nanoseconds as f64 / 1e3 / elapsed as f64).max(working.into())
    }
}

/// The processes that others wait for, each with whether the wait is for the lock that VACUUM and ANALYZE take.
pub fn blockers(is_ours: impl Fn(i32) -> bool) -> Vec<(i32, bool)> {
    // Each question stops the whole lock manager for a moment, so one waiter speaks for those like it.
    let mut queues = FxHashSet::default();
    let waiters = backends()
        .filter(|backend| backend.awaited_lock != 0 && !backend.is_notifying && !is_ours(backend.pid))
        .filter(|backend| queues.insert((backend.awaited_lock, backend.awaited_mode)));
    let blockers = waiters.flat_map(|waiter| {
        let is_maintenance = waiter.awaited_mode == pg_sys::ShareUpdateExclusiveLock as i32;
        blockers_of(waiter.pid).into_iter().map(move |pid| (pid, is_maintenance))
    });
    blockers.collect()
}

/// `pg_blocking_pids`. A prepared transaction is 0.
pub fn blockers_of(pid: i32) -> Vec<i32> {
    // SAFETY: it takes a pid, and returns an array of integers with no nulls.
    let ask = || unsafe {
        let array = pgrx::direct_function_call_as_datum(pg_sys::pg_blocking_pids, &[Some(Datum::from(pid))]);
        let array = array.expect("not null").cast_mut_ptr::<pg_sys::ArrayType>();
        let (mut pids, mut count, nulls) = (std::ptr::null_mut(), 0, std::ptr::null_mut());
        pg_sys::deconstruct_array(array, pg_sys::INT4OID, 4, true, b'i' as _, &mut pids, nulls, &mut count);
        (0..count as usize).map(|index| (*pids.add(index)).value() as i32).collect()
    };
    Scratch::with(|scratch| scratch.run(ask))
}

/// The bytes of WAL that the server has ever written.
pub fn wal_position() -> u64 {
    // SAFETY: callers run on a primary.
    unsafe { pg_sys::GetXLogInsertRecPtr() }
}

fn wal_senders() -> impl Iterator<Item = i32> {
    // SAFETY: the array has this many entries and never moves.
    let pid = |index| unsafe { (&raw const (*(*pg_sys::WalSndCtl).walsnds.as_ptr().add(index)).pid).read_volatile() };
    // SAFETY: reads a variable.
    (0..unsafe { pg_sys::max_wal_senders } as usize).map(pid).filter(|&pid| pid != 0)
}

pub fn has_replicas() -> bool {
    wal_senders().next().is_some()
}

pub fn is_wal_sender(pid: i32) -> bool {
    wal_senders().any(|sender| sender == pid)
}
