//! Checks on when a call is made, where the server itself has only assertions.

use std::cell::Cell;

use super::ffi;
use super::global::Global;

static LOANS: Global<Cell<usize>> = Global::new(Cell::new(0));

static UNDER_LIGHT_LOCK: Global<Cell<bool>> = Global::new(Cell::new(false));

/// Whether catalogs can be read and locks taken.
#[inline]
pub fn in_transaction() -> bool {
    // SAFETY: reads a variable.
    unsafe { ffi::IsTransactionState() }
}

#[inline]
#[track_caller]
pub fn require_transaction() {
    assert!(in_transaction(), "this needs a transaction");
}

/// Runs `work`, which has been lent something that the end of the transaction would take away.
pub fn lending<R>(work: impl FnOnce() -> R) -> R {
    LOANS.during(LOANS.get() + 1, work)
}

/// How many calls of `lending` are running. Whatever may commit checks that it is within none of its caller's.
pub fn loans() -> usize {
    LOANS.get()
}

/// Runs `work`, which has been lent something that an LWLock guards.
pub fn under_light_lock<R>(work: impl FnOnce() -> R) -> R {
    UNDER_LIGHT_LOCK.during(true, work)
}

/// For whatever may abort a transaction or a subtransaction, which releases every LWLock.
pub fn require_no_light_lock() {
    assert!(!UNDER_LIGHT_LOCK.get(), "an abort would release the lock");
}
