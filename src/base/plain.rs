//! Plain data: types that may live in memory that processes share.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU32, AtomicU64, AtomicU8};

/// # Safety
/// All zeroes must be a valid value, and no value may point into one process's memory.
pub unsafe trait Plain: 'static {}

/// `plain!(Type { every, field })` makes a struct [`Plain`]. It does not compile unless each field is named and plain.
macro_rules! plain {
    ($type:ident { $($field:ident),* $(,)? }) => {
        #[allow(unsafe_code)]
        // SAFETY: the constant below proves that the struct is made of plain fields alone.
        unsafe impl $crate::base::plain::Plain for $type {}

        const _: fn(&$type) = |$type { $($field),* }| {
            $($crate::base::plain::is_plain($field);)*
        };
    };
}
pub(crate) use plain;

pub const fn is_plain<T: Plain>(_: &T) {}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        // SAFETY: zero is a value of each, and none is a pointer.
        unsafe impl Plain for $type {}
    )*};
}

numbers!(bool, u8, u32, u64, i64, f64, AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicI32, AtomicI64);

// SAFETY: an array holds nothing but its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

pub fn zeroed<T: Plain>() -> T {
    // SAFETY: that is what `Plain` promises.
    unsafe { std::mem::zeroed() }
}

/// An `Option` of which all zeroes is None.
#[derive(Clone, Copy, Debug, Default)]
pub struct Maybe<T>(bool, T);

// SAFETY: both fields are plain.
unsafe impl<T: Plain> Plain for Maybe<T> {}

impl<T> Maybe<T> {
    pub fn get(self) -> Option<T> {
        self.0.then_some(self.1)
    }
}

impl<T: Default> From<Option<T>> for Maybe<T> {
    fn from(value: Option<T>) -> Self {
        Self(value.is_some(), value.unwrap_or_default())
    }
}

/// Text cut to fit in `N` bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FixedText<const N: usize>([u8; N]);

// SAFETY: it holds bytes alone.
unsafe impl<const N: usize> Plain for FixedText<N> {}

impl<const N: usize> FixedText<N> {
    pub fn new(text: &str) -> Self {
        let mut bytes = [0; N];
        let length = text.floor_char_boundary(N);
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self(bytes)
    }

    /// None if the text is empty.
    pub fn get(&self) -> Option<&str> {
        Some(std::str::from_utf8(&self.0).ok()?.trim_end_matches('\0')).filter(|text| !text.is_empty())
    }
}
