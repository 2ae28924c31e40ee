//! Text between the database's encoding and Rust's, and quoting.

use std::ffi::{c_char, CStr, CString};

use pgrx::pg_sys::{self, pg_enc::PG_UTF8};

use super::{list, scope};

pub fn database_is_utf8() -> bool {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetDatabaseEncoding() == PG_UTF8 as i32 }
}

/// For where a conversion cannot run, since it needs a working transaction.
pub fn lossy(bytes: &[u8]) -> String {
    if database_is_utf8() {
        String::from_utf8_lossy(bytes).into_owned()
    } else {
        bytes.iter().map(|&byte| if byte.is_ascii() { byte as char } else { '?' }).collect()
    }
}

pub fn decode(bytes: &[u8]) -> String {
    if bytes.is_ascii() || database_is_utf8() {
        return lossy(bytes);
    }
    if !scope::in_transaction() {
        return lossy(bytes);
    }
    let source = CString::new(bytes).unwrap_or_default();
    // SAFETY: the result is the source or a new string, both terminated.
    let converted = unsafe {
        CStr::from_ptr(pg_sys::pg_server_to_any(source.as_ptr(), source.count_bytes() as i32, PG_UTF8 as i32))
    };
    converted.to_string_lossy().into_owned()
}

/// `text` must be a terminated string.
pub unsafe fn from_c(text: *const c_char) -> String {
    decode(CStr::from_ptr(text).to_bytes())
}

pub fn encode(text: &str) -> CString {
    let source = CString::new(text.replace('\0', "")).expect("no NUL is left");
    if text.is_ascii() || database_is_utf8() {
        return source;
    }
    if !scope::in_transaction() {
        return encode(&lossy(text.as_bytes()));
    }
    // SAFETY: the result is the source or a new string, both terminated.
    unsafe {
        CStr::from_ptr(pg_sys::pg_any_to_server(source.as_ptr(), source.count_bytes() as i32, PG_UTF8 as i32))
            .to_owned()
    }
}

pub fn identifier(name: &str) -> String {
    let name = encode(name);
    // SAFETY: takes and returns terminated strings; the result may be the argument, which is still alive.
    unsafe { from_c(pg_sys::quote_identifier(name.as_ptr())) }
}

/// The names in a setting such as `search_path`.
pub fn identifiers(setting: &str) -> Vec<String> {
    let mut names = std::ptr::null_mut();
    // SAFETY: the names point into the copy, which lasts as long as the memory context.
    unsafe {
        pg_sys::SplitIdentifierString(pg_sys::pstrdup(encode(setting).as_ptr()), b',' as c_char, &mut names);
        list::pointers::<c_char>(names).map(|name| from_c(name)).collect()
    }
}

pub fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(name))
}

pub fn literal(text: &str) -> String {
    // SAFETY: takes and returns terminated strings.
    unsafe { from_c(pg_sys::quote_literal_cstr(encode(text).as_ptr())) }
}
