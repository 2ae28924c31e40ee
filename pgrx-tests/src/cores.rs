//! Keeps the tests that fill the cores away from those with time bounds.
//!
//! A test takes at most one of these guards, on its first line, so that its clusters stop before the guard is dropped.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static CORES: RwLock<()> = RwLock::new(());

/// For a test that asserts a rate or a duration. It runs beside any test but a [`heavy`] one.
pub fn timed() -> RwLockReadGuard<'static, ()> {
    CORES.read().unwrap_or_else(PoisonError::into_inner)
}

/// For a test that keeps the cores busy. No other heavy test runs beside it, so it may have time bounds of its own.
pub fn heavy() -> RwLockWriteGuard<'static, ()> {
    CORES.write().unwrap_or_else(PoisonError::into_inner)
}
