//! Joining the server's chains of hooks.

use std::cell::RefCell;

use super::global::Global;

/// Puts `ours` in `hook`, and gives `keep` the function that was there. Panics for a hook that has been chained before,
/// which would then call itself.
pub unsafe fn chain<F>(hook: *mut Option<F>, ours: F, keep: impl FnOnce(F)) {
    static CHAINED: Global<RefCell<Vec<usize>>> = Global::new(RefCell::new(Vec::new()));
    assert!(!CHAINED.borrow().contains(&hook.addr()), "the hook is installed already");
    CHAINED.borrow_mut().push(hook.addr());
    if let Some(next) = hook.replace(Some(ours)) {
        keep(next);
    }
}
