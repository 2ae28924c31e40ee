//! What a transaction tells others besides its rows: logical messages and notifications.

use std::ffi::CStr;

use crate::pg::{compat, ffi, scope, text};

/// Writes a message that logical decoding delivers in its place among the transaction's changes.
pub fn log_message(prefix: &CStr, message: &str) {
    scope::require_transaction();
    // SAFETY: takes terminated strings.
    unsafe { compat::log_transactional_message(prefix, &text::encode(message)) }
}

pub fn notify(channel: &str, payload: &str) {
    scope::require_transaction();
    let (channel, payload) = (text::encode(channel), text::encode(payload));
    // SAFETY: takes terminated strings.
    unsafe { ffi::guarded(|| ffi::Async_Notify(channel.as_ptr(), payload.as_ptr())) }
}
