//! Background processes.

use std::ptr::null;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::time::Duration;

use pgrx::bgworkers::{BackgroundWorkerBuilder, BackgroundWorkerStatus, DynamicBackgroundWorker};
use pgrx::pg_sys::{self, Oid};

use super::session;
use crate::base::plain::Plain;
use crate::base::time::{Micros, MILLISECOND};
use crate::pg::memory::{self, Scratch};
use crate::pg::{compat, error, ffi, scope, text};

/// Exports `fn name(usize)` as the main function `<crate>_name` of a background process.
macro_rules! process_main {
    ($name:ident) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[export_name = concat!(env!("CARGO_PKG_NAME"), "_", stringify!($name))]
            extern "C-unwind" fn main(argument: usize) {
                // SAFETY: the server called us, and this frame has nothing to drop.
                unsafe { $crate::pg::ffi::entry_point(|| $name(argument)) }
            }
        };
    };
}
pub(crate) use process_main;

/// Nothing runs on a standby until it is promoted.
fn definition(role: &str) -> BackgroundWorkerBuilder {
    let library = env!("CARGO_PKG_NAME");
    let worker = BackgroundWorkerBuilder::new(&format!("{library} {role}"));
    worker.set_library(library).set_function(&format!("{library}_{role}")).enable_spi_access()
}

/// Has the server run the main function of this name, and restart it whenever it ends.
pub fn register_permanent(role: &str) {
    definition(role).set_restart_time(Some(Duration::from_secs(1))).load();
}

/// A process that this one has started. Its start and its end set our latch.
pub struct Child {
    worker: DynamicBackgroundWorker,
    /// pgrx does not free the worker's handle.
    memory: Scratch,
}

impl Child {
    /// None if `max_worker_processes` leaves no room.
    pub fn start(role: &str, argument: usize) -> Option<Self> {
        let worker = definition(role).set_argument(Some(argument.into())).set_notify_pid(session::pid());
        // SAFETY: the top context lasts as long as the process.
        let memory = unsafe { Scratch::under(pg_sys::TopMemoryContext) };
        // SAFETY: the handle is kept beside its memory.
        let worker = unsafe { memory::within(memory.context(), || worker.load_dynamic()) }.ok()?;
        Some(Self { worker, memory })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.worker.pid(), Err(BackgroundWorkerStatus::Stopped))
    }

    /// Returns at once, with a function that waits until the process has ended.
    pub fn terminate(self) -> impl FnOnce() {
        let (ending, memory) = (self.worker.terminate(), self.memory);
        move || {
            // This fails only if the postmaster is gone, and then so is the process.
            let _ = ending.wait_for_shutdown();
            drop(memory);
        }
    }
}

/// Connects as a superuser. With a database, SIGTERM ends the process wherever it is; with none, only the shared
/// catalogs can be read, and SIGTERM sets `shutdown_requested`.
pub fn connect(database: Option<Oid>) {
    // SAFETY: the handlers are the server's own.
    unsafe {
        let is_new_worker =
            !pg_sys::MyBgworkerEntry.is_null() && pg_sys::Mode == pg_sys::ProcessingMode::InitProcessing;
        assert!(is_new_worker, "only a background process connects, and once");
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

/// Has `malloc` keep up to this much of what is freed. Taking a batch's arrays from the kernel anew would be a sixth of its time.
pub fn keep_freed_memory(_bytes: i32) {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only tune the allocator.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, _bytes);
        libc::mallopt(libc::M_MMAP_THRESHOLD, _bytes / 2);
    }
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
    assert!(!scope::in_transaction());
    // SAFETY: a cancel takes no resource, and the rest is the server's usual handling of SIGHUP.
    unsafe {
        let _cancel = error::catch(|| {
            error::check_for_interrupts();
            Ok(())
        });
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
    assert!(!scope::in_transaction());
    // SAFETY: checked above.
    unsafe { pg_sys::pgstat_report_stat(force) };
}

/// A process's latch, as others find it in shared memory. Setting that of a process that has ended does no harm.
pub struct Latch(AtomicPtr<pg_sys::Latch>);

// SAFETY: it is null or points into shared memory, which every process has at the same address.
unsafe impl Plain for Latch {}

impl Latch {
    /// Points it at the calling process's own latch.
    pub fn claim(&self) {
        // SAFETY: a process that has a PGPROC keeps it, and its latch there.
        self.0.store(unsafe { &raw mut pg_sys::MyProc.as_mut().expect("the process is connected").procLatch }, SeqCst);
    }

    pub fn set(&self) {
        let latch = self.0.load(SeqCst);
        if !latch.is_null() {
            // SAFETY: shared latches are never freed.
            unsafe { pg_sys::SetLatch(latch) }
        }
    }
}
