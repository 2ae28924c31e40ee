//! One expiry: the deletion of some row versions, as a DELETE by the table's owner would do it.
//!
//! Where nothing observes the deletion, that is `heap_delete` (`delete`), or its work done a page at a time (`page`).
//! Otherwise [`as_owner`] becomes the owner and opens a frame, `delete` fires the triggers as ExecDelete does, and
//! `deferred` keeps the constraint triggers among them from waiting for the commit. An RI trigger or a user's may cause
//! another expiry, which opens a frame on top of this one. All that an expiry in progress has is in its `frame`.

pub(super) mod deferred;
pub mod delete;
pub(super) mod frame;
pub mod owner;
mod page;

pub use frame::{nest_or_postpone, Reached};
use pgrx::pg_sys::Oid;

/// What became of an expiry that ran triggers.
pub struct Outcome<R> {
    pub result: R,
    pub reached: Reached,
}

/// Runs `work`, and then the deferred triggers that it set off, as `role`. `table` gives the search path its schema.
///
/// `Outcome::reached` is looked for only on request.
pub fn as_owner<R>(role: Oid, table: Oid, look_for_new_children: bool, work: impl FnOnce() -> R) -> Outcome<R> {
    let (result, reached) = owner::run_as(role, table, || {
        frame::within_new(look_for_new_children, || {
            let result = work();
            frame::run_postponed();
            deferred::fire_all();
            result
        })
    });
    Outcome { result, reached }
}
