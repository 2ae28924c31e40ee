//! Settings.

use std::cell::Cell;
use std::ffi::{c_char, c_void, CStr};
use std::ptr::{null, null_mut};

use pgrx::pg_sys::{self, GucAction, GucContext, GucSource};

use crate::base::time::Span;
use crate::domain::duration;
pub use crate::pg::compat::TIME_LIMITS;
use crate::pg::ffi::entry_point;
use crate::pg::global::Global;
use crate::pg::{clock, text};

#[derive(Clone, Copy)]
pub enum Scope {
    /// The configuration file, with a reload.
    Server = GucContext::PGC_SIGHUP as isize,
    Superuser = GucContext::PGC_SUSET as isize,
    Connection = GucContext::PGC_USERSET as isize,
}

pub struct Flag(Global<Cell<bool>>);

impl Flag {
    pub const fn new(default: bool) -> Self {
        Self(Global::new(Cell::new(default)))
    }

    pub fn define(&'static self, name: &'static CStr, description: &'static CStr, scope: Scope) {
        // SAFETY: everything passed is static.
        unsafe {
            pg_sys::DefineCustomBoolVariable(
                name.as_ptr(),
                description.as_ptr(),
                null(),
                self.0.as_ptr(),
                self.get(),
                scope as _,
                0,
                None,
                None,
                None,
            )
        }
    }

    pub fn get(&self) -> bool {
        self.0.get()
    }
}

pub struct Int(Global<Cell<i32>>);

impl Int {
    pub const fn new(default: i32) -> Self {
        Self(Global::new(Cell::new(default)))
    }

    fn register(
        &'static self,
        name: &'static CStr,
        description: &'static CStr,
        range: [i32; 2],
        scope: Scope,
        flags: u32,
    ) {
        // SAFETY: everything passed is static.
        unsafe {
            pg_sys::DefineCustomIntVariable(
                name.as_ptr(),
                description.as_ptr(),
                null(),
                self.0.as_ptr(),
                self.get(),
                range[0],
                range[1],
                scope as _,
                flags as i32,
                None,
                None,
                None,
            )
        }
    }

    pub fn define(&'static self, name: &'static CStr, description: &'static CStr, range: [i32; 2]) {
        self.register(name, description, range, Scope::Server, 0);
    }

    pub fn define_kilobytes(&'static self, name: &'static CStr, description: &'static CStr) {
        self.register(name, description, [0, i32::MAX], Scope::Server, pg_sys::GUC_UNIT_KB);
    }

    pub fn define_internal(&'static self, name: &'static CStr) {
        let hidden = pg_sys::GUC_NO_SHOW_ALL
            | pg_sys::GUC_NO_RESET_ALL
            | pg_sys::GUC_NOT_IN_SAMPLE
            | pg_sys::GUC_DISALLOW_IN_FILE;
        self.register(name, c"Internal to pg_ttl.", [i32::MIN, i32::MAX], Scope::Superuser, hidden);
    }

    pub fn get(&self) -> i32 {
        self.0.get()
    }
}

/// A setting that takes what a duration argument takes. The server's hooks carry no argument, hence a type for each.
pub trait Interval {
    const NEGATIVE_ALLOWED: bool = false;

    fn assign(value: Span);

    fn define(name: &'static CStr, description: &'static CStr, default: &'static CStr, scope: Scope)
    where
        Self: Sized,
    {
        let storage = Box::leak(Box::new(null_mut()));
        // SAFETY: everything passed is static.
        unsafe {
            pg_sys::DefineCustomStringVariable(
                name.as_ptr(),
                description.as_ptr(),
                null(),
                storage,
                default.as_ptr(),
                scope as _,
                0,
                Some(check::<Self>),
                Some(assign::<Self>),
                None,
            )
        }
    }
}

unsafe fn parse(value: *const c_char) -> Option<Span> {
    duration::from_text("the setting", CStr::from_ptr(value.as_ref()?).to_str().ok()?, clock::parse_interval).ok()
}

unsafe extern "C-unwind" fn check<S: Interval>(
    value: *mut *mut c_char,
    _: *mut *mut c_void,
    _: GucSource::Type,
) -> bool {
    entry_point(|| {
        let valid = parse(*value).is_some_and(|span| S::NEGATIVE_ALLOWED || span.nominal() >= 0);
        if !valid {
            pg_sys::GUC_check_errhint_string = c"Give a duration such as '90s' or '10 minutes'.".as_ptr().cast_mut();
        }
        valid
    })
}

unsafe extern "C-unwind" fn assign<S: Interval>(value: *const c_char, _: *mut c_void) {
    entry_point(|| S::assign(parse(value).unwrap_or_default()));
}

pub fn reserve_prefix(prefix: &'static CStr) {
    // SAFETY: takes a terminated string.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) }
}

pub fn get(name: &CStr) -> String {
    // SAFETY: raises an error for an unknown setting, and otherwise returns a terminated string.
    text::lossy(unsafe { CStr::from_ptr(pg_sys::GetConfigOption(name.as_ptr(), false, false)) }.to_bytes())
}

fn set(name: &CStr, value: &str, action: GucAction::Type) {
    // SAFETY: takes terminated strings.
    unsafe {
        pg_sys::set_config_option(
            name.as_ptr(),
            text::encode(value).as_ptr(),
            GucContext::PGC_SUSET,
            GucSource::PGC_S_SESSION,
            action,
            true,
            0,
            false,
        )
    };
}

pub fn set_for_session(name: &CStr, value: &str) {
    set(name, value, GucAction::GUC_ACTION_SET);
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
        let result = work();
        pg_sys::AtEOXact_GUC(false, level);
        result
    }
}

/// `search_path` as the configuration file gave it when the server started, which no client or role has had a say in.
static SERVER_SEARCH_PATH: std::sync::OnceLock<String> = std::sync::OnceLock::new();

pub fn remember_server_search_path() {
    SERVER_SEARCH_PATH.get_or_init(|| get(c"search_path"));
}

pub fn server_search_path() -> String {
    SERVER_SEARCH_PATH.get().cloned().unwrap_or_default()
}
