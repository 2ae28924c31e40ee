//! Background processes.

use std::ffi::c_char;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use pgrx::pg_sys::{self, BackgroundWorker, BgwHandleStatus, Datum, Oid};

use crate::base::time::{Micros, MILLISECOND};
use crate::pg::{compat, error, ffi, memory, text};

/// Exports `fn name(usize)` as the main function `pg_ttl_name` of a background process.
macro_rules! process_main {
    ($name:ident) => {
        const _: () = {
            #[export_name = concat!("pg_ttl_", stringify!($name))]
            extern "C-unwind" fn main(argument: usize) {
                $crate::pg::process::run_main($name, argument)
            }
        };
    };
}
pub(crate) use process_main;

pub fn run_main(main: fn(usize), argument: usize) {
    // SAFETY: the server called us, and this frame has nothing to drop.
    unsafe { ffi::entry_point(|| main(argument)) }
}

fn definition(role: &str, restart_seconds: i32) -> BackgroundWorker {
    let fill = |field: &mut [c_char], text: &str| {
        field.iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char)
    };
    let mut worker = BackgroundWorker {
        bgw_flags: (pg_sys::BGWORKER_SHMEM_ACCESS | pg_sys::BGWORKER_BACKEND_DATABASE_CONNECTION) as i32,
        // So nothing runs on a standby until it is promoted.
        bgw_start_time: pg_sys::BgWorkerStartTime::BgWorkerStart_RecoveryFinished,
        bgw_restart_time: restart_seconds,
        ..Default::default()
    };
    fill(&mut worker.bgw_name, &format!("pg_ttl {role}"));
    fill(&mut worker.bgw_type, &format!("pg_ttl {role}"));
    fill(&mut worker.bgw_library_name, "pg_ttl");
    fill(&mut worker.bgw_function_name, &format!("pg_ttl_{role}"));
    worker
}

/// Has the server run the main function of this name, and restart it whenever it ends.
pub fn register_permanent(role: &str) {
    // SAFETY: the server copies the definition.
    unsafe { pg_sys::RegisterBackgroundWorker(&mut definition(role, 1)) }
}

/// A process that this one has started. Its start and its end set our latch.
pub struct Child(*mut pg_sys::BackgroundWorkerHandle);

impl Child {
    /// None if `max_worker_processes` leaves no room.
    pub fn start(role: &str, argument: usize) -> Option<Self> {
        let mut worker = definition(role, pg_sys::BGW_NEVER_RESTART);
        (worker.bgw_main_arg, worker.bgw_notify_pid) = (Datum::from(argument), crate::pg::session::pid());
        let mut handle = null_mut();
        // SAFETY: the handle is allocated where it lasts until it is dropped.
        unsafe {
            memory::within(pg_sys::TopMemoryContext, || {
                pg_sys::RegisterDynamicBackgroundWorker(&mut worker, &mut handle)
            })
        }
        .then(|| Self(handle))
    }

    pub fn has_ended(&self) -> bool {
        // SAFETY: the handle is valid.
        unsafe { pg_sys::GetBackgroundWorkerPid(self.0, &mut 0) == BgwHandleStatus::BGWH_STOPPED }
    }

    pub fn terminate(&self) {
        // SAFETY: the handle is valid.
        unsafe { pg_sys::TerminateBackgroundWorker(self.0) }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { pg_sys::pfree(self.0.cast()) }
    }
}

/// Connects as a superuser. With a database, SIGTERM ends the process wherever it is; with none, only the shared
/// catalogs can be read, and SIGTERM sets `shutdown_requested`.
pub fn connect(database: Option<Oid>) {
    // SAFETY: the handlers are the server's own.
    unsafe {
        compat::on_signal(libc::SIGHUP, ffi::SignalHandlerForConfigReload);
        compat::on_signal(libc::SIGINT, ffi::StatementCancelHandler);
        compat::on_signal(
            libc::SIGTERM,
            if database.is_some() { ffi::die } else { ffi::SignalHandlerForShutdownRequest },
        );
        pg_sys::BackgroundWorkerUnblockSignals();
        pg_sys::BackgroundWorkerInitializeConnectionByOid(database.unwrap_or(Oid::INVALID), Oid::INVALID, 0);
    }
}

pub fn shutdown_requested() -> bool {
    // SAFETY: reads a flag that a signal handler sets.
    unsafe { (&raw const pg_sys::ShutdownRequestPending).read_volatile() != 0 }
}

/// Ends the process in the way that has the server restart it, unless the server itself is stopping.
pub fn exit_for_restart() {
    // SAFETY: nothing is left to do.
    unsafe { pg_sys::proc_exit(1) }
}

/// Sleeps until the latch is set or the time has passed.
pub fn sleep(duration: Micros) {
    let milliseconds = (duration.clamp(0, 3_600_000 * MILLISECOND) + MILLISECOND - 1) / MILLISECOND;
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: the latch is this process's own.
    unsafe {
        pg_sys::WaitLatch(pg_sys::MyLatch, events as i32, milliseconds, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
}

/// For a background process between transactions, where a cancel has nothing left to stop.
pub fn handle_signals() {
    let _cancel = error::catch(|| {
        error::check_for_interrupts();
        Ok(())
    });
    // SAFETY: this is the server's usual handling of SIGHUP.
    unsafe {
        if (&raw mut pg_sys::ConfigReloadPending).replace(0) != 0 {
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
    }
}

/// Cancels what one of our own background processes is doing.
pub fn cancel(pid: i32) {
    if pid > 0 {
        // SAFETY: sends a signal.
        unsafe { libc::kill(pid, libc::SIGINT) };
    }
}

/// Shows in `pg_stat_activity`.
pub fn report_activity(activity: Option<&str>) {
    let activity = activity.map(text::encode);
    let state = if activity.is_some() { pg_sys::BackendState::STATE_RUNNING } else { pg_sys::BackendState::STATE_IDLE };
    // SAFETY: takes null or a terminated string.
    unsafe { pg_sys::pgstat_report_activity(state, activity.as_ref().map_or(null(), |activity| activity.as_ptr())) }
}

/// Hands this process's table statistics over, so that autovacuum sees its deletions.
pub fn flush_statistics(force: bool) {
    // SAFETY: callers are between transactions.
    unsafe { pg_sys::pgstat_report_stat(force) };
}

/// A way to wake a process, kept in shared memory. Waking a process that has since ended does no harm.
pub struct Bell(AtomicPtr<pg_sys::Latch>);

impl Bell {
    pub fn claim(&self) {
        // SAFETY: a connected process's latch is in shared memory.
        self.0.store(unsafe { pg_sys::MyLatch }, SeqCst);
    }

    pub fn ring(&self) {
        let latch = self.0.load(SeqCst);
        if !latch.is_null() {
            // SAFETY: shared latches are never freed.
            unsafe { pg_sys::SetLatch(latch) }
        }
    }
}
