//! Settings, where pgrx's `GucRegistry` is not enough.

use std::ffi::{c_char, c_void, CStr, CString};

use pgrx::pg_sys::{self, GucAction, GucSource};
pub use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::pg::ffi::entry_point;
use crate::pg::{scope, text};

/// A text setting that is parsed as it is set. The server's hooks carry no argument, hence a type for each.
pub trait Parsed: Sized {
    type Value;
    /// What to give instead of a value that `parse` refuses.
    const HINT: &'static CStr;

    fn parse(text: &str) -> Option<Self::Value>;
    /// This may not fail.
    fn assign(value: Self::Value);

    fn define(name: &'static CStr, about: &'static CStr, default: &'static CStr, context: GucContext, flags: GucFlags) {
        let storage = Box::leak(Box::new(GucSetting::<Option<CString>>::new(Some(default))));
        let (check, assign) = (Some(check::<Self> as _), Some(assign::<Self> as _));
        // SAFETY: the hooks are guarded against panics.
        unsafe {
            GucRegistry::define_string_guc_with_hooks(name, about, c"", storage, context, flags, check, assign, None)
        }
    }
}

unsafe fn parse<S: Parsed>(value: *const c_char) -> Option<S::Value> {
    S::parse(CStr::from_ptr(value.as_ref()?).to_str().ok()?)
}

unsafe extern "C-unwind" fn check<S: Parsed>(value: *mut *mut c_char, _: *mut *mut c_void, _: GucSource::Type) -> bool {
    entry_point(|| {
        let valid = parse::<S>(*value).is_some();
        if !valid {
            pg_sys::GUC_check_errhint_string = S::HINT.as_ptr().cast_mut();
        }
        valid
    })
}

unsafe extern "C-unwind" fn assign<S: Parsed>(value: *const c_char, _: *mut c_void) {
    entry_point(|| parse::<S>(value).map(S::assign));
}

/// A flag that any role may set, and that cached plans depend on.
pub fn define_planner_flag(name: &'static CStr, about: &'static CStr, setting: &'static GucSetting<bool>) {
    unsafe extern "C-unwind" fn assign(_: bool, _: *mut c_void) {
        entry_point(|| pg_sys::ResetPlanCache());
    }
    let (context, flags) = (GucContext::Userset, GucFlags::default());
    // SAFETY: the hook is guarded against panics.
    unsafe {
        GucRegistry::define_bool_guc_with_hooks(name, about, c"", setting, context, flags, None, Some(assign), None)
    }
}

/// For a setting that only carries a process's state to its parallel workers, and that an abort restores.
pub fn internal() -> GucFlags {
    GucFlags::NO_SHOW_ALL | GucFlags::NO_RESET_ALL | GucFlags::DISALLOW_IN_FILE
}

pub fn reserve_prefix(prefix: &'static CStr) {
    // SAFETY: takes a terminated string.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) }
}

pub fn get(name: &CStr) -> String {
    // SAFETY: raises an error for an unknown setting, and otherwise returns null or a terminated string.
    unsafe {
        let value = pg_sys::GetConfigOption(name.as_ptr(), false, false);
        value.as_ref().map_or_else(String::new, |value| text::lossy(CStr::from_ptr(value).to_bytes()))
    }
}

/// What RESET would make it.
pub fn reset_value(name: &CStr) -> String {
    // SAFETY: raises an error for an unknown setting, and otherwise returns null or a terminated string.
    unsafe {
        pg_sys::GetConfigOptionResetString(name.as_ptr()).as_ref().map_or_else(String::new, |value| text::from_c(value))
    }
}

fn set(name: &CStr, value: &str, action: GucAction::Type) {
    scope::require_transaction();
    let (value, context, source) = (text::encode(value), pg_sys::GucContext::PGC_SUSET, GucSource::PGC_S_SESSION);
    // SAFETY: takes terminated strings.
    unsafe { pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false) };
}

pub fn set_for_session(name: &CStr, value: &str) {
    set(name, value, GucAction::GUC_ACTION_SET);
}

pub fn set_for_transaction(name: &CStr, value: &str) {
    set(name, value, GucAction::GUC_ACTION_LOCAL);
}

/// Runs `work` under `settings`, then undoes them and whatever else it has set.
pub fn with<R>(settings: &[(&CStr, &str)], work: impl FnOnce() -> R) -> R {
    // SAFETY: the level is closed here, or by the abort that follows an error.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        settings
            .iter()
            .filter(|(name, value)| !value.is_ascii() || get(name) != *value)
            .for_each(|(name, value)| set(name, value, GucAction::GUC_ACTION_SAVE));
        let result = scope::lending(work);
        pg_sys::AtEOXact_GUC(false, level);
        result
    }
}
