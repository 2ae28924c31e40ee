//! What kind of process and connection this is.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use crate::pg::ffi;

/// Reads server variables, and calls functions that only do the same.
macro_rules! facts {
    ($($(#[$doc:meta])* $name:ident -> $type:ty = $value:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name() -> $type {
            // SAFETY: the variables are set before any of our code runs, and their strings are terminated.
            unsafe { $value }
        }
    )*};
}

facts! {
    database -> Oid = pg_sys::MyDatabaseId;
    pid -> i32 = pg_sys::MyProcPid;
    is_preloading -> bool = pg_sys::process_shared_preload_libraries_in_progress;
    is_upgrading -> bool = pg_sys::IsBinaryUpgrade;
    is_standby -> bool = pg_sys::RecoveryInProgress();
    writes_logical_wal -> bool = pg_sys::wal_level >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL as i32;
    /// The bytes of WAL that this process has written.
    wal_written -> u64 = pg_sys::pgWalUsage.wal_bytes;
    trigger_depth -> usize = pgrx::direct_function_call_as_datum(pg_sys::pg_trigger_depth, &[]).map_or(0, pg_sys::Datum::value);
    is_background_worker -> bool = !pg_sys::MyBgworkerEntry.is_null();
    is_parallel_worker -> bool = pg_sys::ParallelWorkerNumber >= 0;
    is_replication_connection -> bool = pg_sys::am_db_walsender;
    /// Whether this is a subscription's worker, or applies another server's changes as such a worker does.
    applies_changes -> bool = pg_sys::SessionReplicationRole == pg_sys::SESSION_REPLICATION_ROLE_REPLICA as i32
        && (pg_sys::replorigin_session_origin != 0 || ffi::IsLogicalWorker());
    transaction_began -> i64 = ffi::GetCurrentTransactionStartTimestamp();
    lock_timeout_milliseconds -> i32 = pg_sys::LockTimeout;
    deadlock_timeout_milliseconds -> i32 = pg_sys::DeadlockTimeout;
    /// 0 on a standby.
    timeline -> u32 = if pg_sys::RecoveryInProgress() { 0 } else { pg_sys::GetWALInsertionTimeLine() };
    next_full_transaction_id -> u64 = pg_sys::ReadNextFullTransactionId().value;
    next_transaction_id -> u32 = pg_sys::ReadNextFullTransactionId().value as u32;

    /// Whether this transaction is set up as pg_dump sets up its own.
    has_dump_settings -> bool = pg_sys::XactReadOnly
        && pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32
        && !pg_sys::synchronize_seqscans
        && *pg_sys::namespace_search_path == 0;

    /// Whether the settings are those that a dump's script begins with. They linger after it has been loaded.
    has_restore_settings -> bool = !pg_sys::check_function_bodies && *pg_sys::namespace_search_path == 0;
}

/// Raises the server's error in a read-only transaction, which on a standby is any.
pub fn require_writable(command: &CStr) {
    // SAFETY: takes a terminated string.
    unsafe { pg_sys::PreventCommandIfReadOnly(command.as_ptr()) }
}

/// Whether recovery has stopped short of the end of the WAL since the server was on timeline `earlier`.
pub fn has_stopped_at_target(earlier: u32) -> bool {
    // A line has a timeline, where it was left, and why. There is no file for the first timeline.
    let history = std::fs::read(format!("pg_wal/{:08X}.history", timeline())).unwrap_or_default();
    String::from_utf8_lossy(&history).lines().filter_map(|line| line.split_once('\t')).any(|(left, why)| {
        left.parse().is_ok_and(|left: u32| left >= earlier) && !why.ends_with("no recovery target specified")
    })
}
