//! Raising, reporting and catching errors.

use std::ffi::{c_char, CStr};
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, panic::CaughtError};

use crate::base::error::{Code, Error, Result};
use crate::pg::memory::Scratch;
use crate::pg::text;

fn report(level: u32, error: &Error) {
    let [message, detail, hint] = [Some(&error.message), error.detail.as_ref(), error.hint.as_ref()]
        .map(|part| part.map(|part| text::encode(part)));
    let pointer = |part: &Option<std::ffi::CString>| part.as_ref().map_or(null_mut(), |part| part.as_ptr().cast_mut());
    let mut data = pg_sys::ErrorData {
        elevel: level as i32,
        sqlerrcode: error.code.0.iter().rev().fold(0, |code, &digit| code << 6 | i32::from(digit - b'0')),
        message: pointer(&message),
        detail: pointer(&detail),
        hint: pointer(&hint),
        filename: concat!(env!("CARGO_PKG_NAME"), "\0").as_ptr().cast(),
        ..Default::default()
    };
    // SAFETY: the server copies the strings before it returns or jumps.
    unsafe { pg_sys::ThrowErrorData(&mut data) }
}

pub fn raise(error: Error) -> ! {
    report(pg_sys::PGERROR, &error);
    unreachable!("an error does not return")
}

pub fn notice(note: Error) {
    report(pg_sys::NOTICE, &note);
}

pub fn warn(note: Error) {
    report(pg_sys::WARNING, &Error { code: Code::WARNING, ..note });
}

pub fn log(note: Error) {
    report(pg_sys::LOG, &note);
}

pub trait OrRaise<T> {
    fn or_raise(self) -> T;
}

impl<T> OrRaise<T> for Result<T> {
    #[inline]
    fn or_raise(self) -> T {
        self.unwrap_or_else(|error| raise(error))
    }
}

/// Unless `work` takes no lock or other resource, the caller must abort a (sub)transaction after an error.
pub unsafe fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let context = pg_sys::CurrentMemoryContext;
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        if !matches!(payload.downcast_ref(), Some(CaughtError::PostgresError(_))) {
            let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
            return Err(Error::new(
                Code::INTERNAL,
                format!("{} panicked: {}", env!("CARGO_PKG_NAME"), text.unwrap_or("no message")),
            ));
        }
        // The server's error is still on its stack. FreeErrorData would not free all of a copy.
        pg_sys::CurrentMemoryContext = context;
        Scratch::under(context).run(|| {
            let data = pg_sys::CopyErrorData();
            pg_sys::FlushErrorState();
            let read = |part: *mut c_char| (!part.is_null()).then(|| text::lossy(CStr::from_ptr(part).to_bytes()));
            Err(Error {
                code: Code([0, 6, 12, 18, 24].map(|shift| ((*data).sqlerrcode >> shift & 0x3f) as u8 + b'0')),
                message: read((*data).message).unwrap_or_default(),
                detail: read((*data).detail),
                hint: read((*data).hint),
            })
        })
    })
}

/// Raises the server's error if the stack is nearly used up.
pub fn check_stack() {
    // SAFETY: only raises an error.
    unsafe { super::ffi::guarded(|| super::ffi::check_stack_depth()) }
}

/// Lets a cancel or a shutdown take effect.
pub fn check_for_interrupts() {
    // SAFETY: this is the server's CHECK_FOR_INTERRUPTS.
    unsafe {
        if (&raw const pg_sys::InterruptPending).read_volatile() != 0 {
            pg_sys::ProcessInterrupts();
        }
    }
}
