//! Per-process state.

use std::cell::Cell;
use std::ops::Deref;

/// A static for a `Cell` or `RefCell`. Hooks read these in every statement, where `thread_local!` would cost a call.
pub struct Global<T>(T);

// SAFETY: a server process has one thread, and a test checks that nothing here starts another.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Global<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Copy> Global<Cell<T>> {
    /// Holds `value` while `work` runs, however it ends.
    pub fn during<R>(&self, value: T, work: impl FnOnce() -> R) -> R {
        let before = self.replace(value);
        let _restore = Finally(|| self.set(before));
        work()
    }
}

/// Runs when dropped, unwinding or not.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)()
    }
}
