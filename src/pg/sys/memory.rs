//! Memory contexts.

use pgrx::pg_sys::{self, MemoryContext};
use pgrx::PgMemoryContexts;

/// Runs `work` with `context` current. An error leaves the choice of context to whoever catches it.
pub unsafe fn within<R>(context: MemoryContext, work: impl FnOnce() -> R) -> R {
    let before = pg_sys::MemoryContextSwitchTo(context);
    let result = work();
    pg_sys::MemoryContextSwitchTo(before);
    result
}

/// Keeps `value` until `context` is reset or deleted.
pub unsafe fn keep<T>(context: MemoryContext, value: T) -> *mut T {
    PgMemoryContexts::For(context).leak_and_drop_on_delete(value)
}

/// A place for what the server allocates during one step of a long loop.
pub struct Scratch(pub MemoryContext);

impl Scratch {
    pub fn new() -> Self {
        // SAFETY: the parent outlives this value, or is deleted by the abort that follows an error.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(pg_sys::CurrentMemoryContext, c"pg_ttl".as_ptr(), 0, 8 << 10, 8 << 20)
        })
    }

    pub fn run<R: 'static>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: the result borrows nothing from the context.
        unsafe {
            let result = within(self.0, work);
            if !(*self.0).isReset {
                pg_sys::MemoryContextReset(self.0);
            }
            result
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the context is ours and not current.
            unsafe { pg_sys::MemoryContextDelete(self.0) }
        }
    }
}
