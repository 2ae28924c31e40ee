//! Transactions.

use std::any::TypeId;
use std::cell::RefCell;
use std::ffi::c_void;

use pgrx::pg_sys::{self, Oid, SubTransactionId, SubXactEvent, XactEvent};

use crate::base::error::Result;
use crate::base::time::{Micros, MILLISECOND};
use crate::pg::ffi::{self, entry_point, guarded};
use crate::pg::global::{Finally, Global};
use crate::pg::{compat, error, memory, scope};

/// A transaction of a background process, which is rolled back if `work` fails.
pub fn bare<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    assert!(!scope::in_transaction());
    scope::require_no_light_lock();
    // SAFETY: no transaction is open. Recovery from an error follows autovacuum's.
    unsafe {
        let result = error::catch(|| {
            pg_sys::SetCurrentStatementStartTimestamp();
            pg_sys::StartTransactionCommand();
            let value = work()?;
            guarded(|| ffi::disable_all_timeouts(false));
            pg_sys::CommitTransactionCommand();
            Ok(value)
        });
        if result.is_err() {
            ffi::disable_all_timeouts(false);
            pg_sys::QueryCancelPending = 0;
            pg_sys::AbortOutOfAnyTransaction();
        }
        pg_sys::CurrentMemoryContext = pg_sys::TopMemoryContext;
        result
    }
}

/// The same with a snapshot.
pub fn run<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    bare(|| with_new_snapshot(work))
}

/// Runs `work` seeing what a statement that began now would see.
pub fn with_new_snapshot<T>(work: impl FnOnce() -> T) -> T {
    with_snapshot(pg_sys::GetTransactionSnapshot, work)
}

/// Runs `work` seeing all that is committed, whatever the isolation level.
pub fn with_latest_snapshot<T>(work: impl FnOnce() -> T) -> T {
    with_snapshot(pg_sys::GetLatestSnapshot, work)
}

fn with_snapshot<T>(take: unsafe fn() -> pg_sys::Snapshot, work: impl FnOnce() -> T) -> T {
    scope::require_transaction();
    // SAFETY: the snapshot is popped here, or by the abort that follows an error.
    unsafe {
        pg_sys::CommandCounterIncrement();
        pg_sys::PushActiveSnapshot(take());
        let result = scope::lending(work);
        pg_sys::PopActiveSnapshot();
        result
    }
}

/// Panics if there is none. The pointer is good until the caller's snapshot is popped.
#[inline]
pub fn active_snapshot() -> pg_sys::Snapshot {
    // SAFETY: these read variables.
    unsafe {
        assert!(ffi::ActiveSnapshotSet(), "this needs a snapshot");
        ffi::GetActiveSnapshot()
    }
}

/// Cancels a background transaction that is still at work after this long.
pub fn limit_time(limit: Micros) {
    // SAFETY: every process with a database connection has this timeout registered.
    unsafe { guarded(|| ffi::enable_timeout_after(compat::STATEMENT_TIMEOUT.into(), (limit / MILLISECOND) as i32)) }
}

/// SET CONSTRAINTS ALL IMMEDIATE, for a transaction that has no deferred triggers pending.
pub fn defer_nothing() {
    scope::require_transaction();
    // SAFETY: an empty list stands for all constraints.
    unsafe {
        pg_sys::AfterTriggerSetState(&mut pg_sys::ConstraintsSetStmt {
            type_: pg_sys::NodeTag::T_ConstraintsSetStmt,
            ..Default::default()
        })
    }
}

/// Runs `work` in a subtransaction, which is rolled back if it fails.
pub fn attempt<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    subtransaction(true, work)
}

/// Runs `work` in a subtransaction that is always rolled back.
pub fn trial<T>(work: impl FnOnce() -> T) -> Result<T> {
    subtransaction(false, || Ok(work()))
}

fn subtransaction<T>(commits: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
    scope::require_transaction();
    scope::require_no_light_lock();
    // SAFETY: this follows PL/pgSQL's exception blocks.
    unsafe {
        let (context, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = context;
        let result = error::catch(|| scope::lending(work));
        if commits && result.is_ok() {
            pg_sys::ReleaseCurrentSubTransaction();
        } else {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (context, owner);
        result
    }
}

/// Has `work` run when this transaction has ended, however it ends. It may not fail.
pub fn at_end(work: impl FnMut() + 'static) {
    scope::require_transaction();
    // SAFETY: that context goes at the end of each transaction.
    unsafe { memory::keep(pg_sys::TopTransactionContext, Finally(work)) };
}

/// Makes what the running command has changed visible to what follows.
pub fn next_command() {
    scope::require_transaction();
    // SAFETY: checked above.
    unsafe { pg_sys::CommandCounterIncrement() }
}

/// The id that rows written now get.
pub fn writing_id() -> u32 {
    scope::require_transaction();
    // SAFETY: assigns one, or raises an error where that cannot be done.
    unsafe { pg_sys::GetCurrentTransactionId() }.into()
}

/// That of the whole transaction, if it has one.
pub fn top_id() -> Option<u32> {
    // SAFETY: reads a variable.
    Some(unsafe { ffi::GetTopTransactionIdIfAny() }.into()).filter(|&id| id != 0)
}

pub fn subtransaction_id() -> SubTransactionId {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetCurrentSubTransactionId() }
}

/// What happens at the end of a transaction. Only `committing` may fail.
pub trait Listener {
    /// The transaction is about to commit or be prepared, and its deferred triggers have fired. There is no snapshot.
    fn committing() {}
    fn ended(_committed: bool) {}
    /// The subtransaction with this id is rolled back, and with it all that have a greater one.
    fn rolled_back_to(_subtransaction: SubTransactionId) {}
    /// It is released, and what it has done is its parent's.
    fn released(_subtransaction: SubTransactionId, _parent: SubTransactionId) {}
}

/// Has `work` run after each commit from now on, once other processes can learn of its catalog changes. That is later
/// than `Listener::ended`. It may not fail, and is called several times.
pub fn after_each_commit(work: fn()) {
    static WORK: std::sync::OnceLock<fn()> = std::sync::OnceLock::new();
    unsafe extern "C-unwind" fn on_release(
        phase: pg_sys::ResourceReleasePhase::Type,
        _: bool,
        top_level: bool,
        _: *mut c_void,
    ) {
        if top_level && phase == pg_sys::ResourceReleasePhase::RESOURCE_RELEASE_AFTER_LOCKS {
            entry_point(|| WORK.get().map(|work| work()));
        }
    }
    if WORK.set(work).is_ok() {
        // SAFETY: the callback needs no argument.
        unsafe { pg_sys::RegisterResourceReleaseCallback(Some(on_release), std::ptr::null_mut()) }
    }
}

/// Has `work` told, after each commit, of the tables in which rows were inserted or updated, or with None, that there are
/// tables unknown. It may not fail.
pub fn after_each_write(work: fn(Option<Oid>)) {
    static WORK: std::sync::OnceLock<fn(Option<Oid>)> = std::sync::OnceLock::new();
    static WRITTEN: Global<RefCell<Vec<Option<Oid>>>> = Global::new(RefCell::new(Vec::new()));
    unsafe extern "C-unwind" fn on_event(event: XactEvent::Type, _: *mut c_void) {
        match event {
            // The statistics system already lists the tables that a transaction has changed, by whatever route.
            XactEvent::XACT_EVENT_PRE_COMMIT if top_id().is_some() => {
                let first = (*ffi::pgstat_get_xact_stack_level(1).cast::<compat::TransactionCounts>()).first;
                let tables = std::iter::successors(first.as_ref(), |counts| counts.next.as_ref());
                let written = tables.filter(|counts| counts.tuples_inserted + counts.tuples_updated > 0);
                WRITTEN.borrow_mut().extend(written.map(|counts| Some(compat::counted_table(counts.parent))));
                if !pg_sys::pgstat_track_counts {
                    WRITTEN.borrow_mut().push(None);
                }
            }
            XactEvent::XACT_EVENT_COMMIT if !WRITTEN.borrow().is_empty() => {
                entry_point(|| WORK.get().map(|&work| WRITTEN.borrow_mut().drain(..).for_each(work)));
            }
            XactEvent::XACT_EVENT_ABORT | XactEvent::XACT_EVENT_PREPARE => WRITTEN.borrow_mut().clear(),
            _ => {}
        }
    }
    if WORK.set(work).is_ok() {
        // SAFETY: the callback needs no argument.
        unsafe { pg_sys::RegisterXactCallback(Some(on_event), std::ptr::null_mut()) }
    }
}

/// From the first call on, which may be in the middle of a transaction. Later listeners are told first.
pub fn listen<L: Listener + 'static>() {
    static LISTENERS: Global<RefCell<Vec<TypeId>>> = Global::new(RefCell::new(Vec::new()));
    if !LISTENERS.borrow().contains(&TypeId::of::<L>()) {
        // SAFETY: the callbacks need no argument.
        unsafe {
            pg_sys::RegisterXactCallback(Some(on_transaction::<L>), std::ptr::null_mut());
            pg_sys::RegisterSubXactCallback(Some(on_subtransaction::<L>), std::ptr::null_mut());
        }
        LISTENERS.borrow_mut().push(TypeId::of::<L>());
    }
}

unsafe extern "C-unwind" fn on_transaction<L: Listener>(event: XactEvent::Type, _: *mut c_void) {
    match event {
        XactEvent::XACT_EVENT_PRE_COMMIT | XactEvent::XACT_EVENT_PRE_PREPARE => entry_point(L::committing),
        // Nobody is told how a prepared transaction ends. Most commit.
        XactEvent::XACT_EVENT_COMMIT | XactEvent::XACT_EVENT_PREPARE => entry_point(|| L::ended(true)),
        XactEvent::XACT_EVENT_ABORT => entry_point(|| L::ended(false)),
        _ => {}
    }
}

unsafe extern "C-unwind" fn on_subtransaction<L: Listener>(
    event: SubXactEvent::Type,
    id: SubTransactionId,
    parent: SubTransactionId,
    _: *mut c_void,
) {
    match event {
        SubXactEvent::SUBXACT_EVENT_ABORT_SUB => entry_point(|| L::rolled_back_to(id)),
        SubXactEvent::SUBXACT_EVENT_COMMIT_SUB => entry_point(|| L::released(id, parent)),
        _ => {}
    }
}
