//! Memory contexts.

use std::cell::Cell;

use pgrx::pg_sys::{self, MemoryContext};
use pgrx::PgMemoryContexts;

use super::global::Finally;
use super::scope;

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
pub struct Scratch {
    context: MemoryContext,
    in_use: Cell<bool>,
}

impl Scratch {
    /// The parent must outlive this value, or be deleted by the abort that follows an error.
    pub unsafe fn under(parent: MemoryContext) -> Self {
        let context = pg_sys::AllocSetContextCreateInternal(parent, c"scratch".as_ptr(), 0, 8 << 10, 8 << 20);
        Self { context, in_use: Cell::new(false) }
    }

    pub fn with<R>(work: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: the current context outlasts this call.
        scope::lending(|| work(&unsafe { Self::under(pg_sys::CurrentMemoryContext) }))
    }

    pub fn context(&self) -> MemoryContext {
        self.context
    }

    /// Runs `work` here, and frees what it allocated.
    #[inline]
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        assert!(!self.in_use.get(), "an inner step would free the outer one's memory");
        let _idle = Finally(|| self.in_use.set(false));
        self.in_use.set(true);
        // SAFETY: no safe function returns anything that points into the server's memory.
        unsafe {
            let result = within(self.context, work);
            if !(*self.context).isReset {
                pg_sys::MemoryContextReset(self.context);
            }
            result
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the context is ours and not current.
            unsafe { pg_sys::MemoryContextDelete(self.context) }
        }
    }
}
