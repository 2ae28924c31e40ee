//! Rust values as SQL values, and back.

use pgrx::pg_sys::{self, Datum, Oid};

use crate::base::time::{Span, DAY};
use crate::pg::text;

pub trait FromSql {
    /// # Safety
    /// `datum` must be a value of the SQL type that this type stands for.
    unsafe fn from_sql(datum: Datum) -> Self;
}

pub trait ToSql {
    /// None is NULL. The value lives in the current memory context.
    fn to_sql(&self) -> Option<Datum>;
}

macro_rules! by_value {
    ($($type:ty),*) => {$(
        impl FromSql for $type {
            unsafe fn from_sql(datum: Datum) -> Self {
                datum.value() as Self
            }
        }

        impl ToSql for $type {
            fn to_sql(&self) -> Option<Datum> {
                Some(Datum::from(*self))
            }
        }
    )*};
}

// `i64` also stands for `timestamptz`.
by_value!(i32, i64);

impl ToSql for u64 {
    fn to_sql(&self) -> Option<Datum> {
        i64::try_from(*self).unwrap_or(i64::MAX).to_sql()
    }
}

impl FromSql for bool {
    unsafe fn from_sql(datum: Datum) -> Self {
        datum.value() as u8 != 0
    }
}

impl ToSql for bool {
    fn to_sql(&self) -> Option<Datum> {
        Some(Datum::from(*self))
    }
}

impl FromSql for Oid {
    unsafe fn from_sql(datum: Datum) -> Self {
        Oid::from(datum.value() as u32)
    }
}

impl ToSql for Oid {
    fn to_sql(&self) -> Option<Datum> {
        Some(Datum::from(*self))
    }
}

/// `void`
impl ToSql for () {
    fn to_sql(&self) -> Option<Datum> {
        Some(Datum::from(0))
    }
}

impl<T: ToSql> ToSql for Option<T> {
    fn to_sql(&self) -> Option<Datum> {
        self.as_ref()?.to_sql()
    }
}

/// The content of a `text`, `bytea` or `json` value, valid as long as the datum and the current memory context.
pub unsafe fn bytes<'a>(datum: Datum) -> &'a [u8] {
    pgrx::varlena::varlena_to_byte_slice(pg_sys::pg_detoast_datum_packed(datum.cast_mut_ptr()))
}

impl FromSql for String {
    unsafe fn from_sql(datum: Datum) -> Self {
        text::decode(bytes(datum))
    }
}

impl ToSql for &str {
    fn to_sql(&self) -> Option<Datum> {
        // SAFETY: takes a terminated string.
        Some(unsafe { pg_sys::cstring_to_text(text::encode(self).as_ptr()) }.into())
    }
}

impl ToSql for String {
    fn to_sql(&self) -> Option<Datum> {
        self.as_str().to_sql()
    }
}

/// `name`
pub struct Name(pub String);

impl FromSql for Name {
    unsafe fn from_sql(datum: Datum) -> Self {
        Self(text::from_c(datum.cast_mut_ptr()))
    }
}

/// `interval`
impl FromSql for Span {
    unsafe fn from_sql(datum: Datum) -> Self {
        let interval = &*datum.cast_mut_ptr::<pg_sys::Interval>();
        Span {
            months: interval.month,
            micros: i64::from(interval.day).saturating_mul(DAY).saturating_add(interval.time),
        }
    }
}

/// Whole days show as days, as they do in the difference of two timestamps.
impl ToSql for Span {
    fn to_sql(&self) -> Option<Datum> {
        let value = pg_sys::Interval { month: self.months, day: (self.micros / DAY) as i32, time: self.micros % DAY };
        // SAFETY: the allocation has the size of the value.
        unsafe {
            let interval = pg_sys::palloc(size_of_val(&value)).cast::<pg_sys::Interval>();
            interval.write(value);
            Some(interval.into())
        }
    }
}

/// The elements of an array of any dimensions.
pub unsafe fn elements(datum: Datum) -> impl Iterator<Item = Option<Datum>> {
    let array = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
    let (mut length, mut by_value, mut align) = (0, false, 0);
    pg_sys::get_typlenbyvalalign((*array).elemtype, &mut length, &mut by_value, &mut align);
    let (mut values, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
    pg_sys::deconstruct_array(
        array,
        (*array).elemtype,
        length.into(),
        by_value,
        align,
        &mut values,
        &mut nulls,
        &mut count,
    );
    (0..count as usize).map(move |i| (!*nulls.add(i)).then(|| *values.add(i)))
}

impl<T: FromSql> FromSql for Vec<Option<T>> {
    unsafe fn from_sql(datum: Datum) -> Self {
        elements(datum).map(|element| element.map(|element| T::from_sql(element))).collect()
    }
}

/// `text[]`
impl ToSql for Vec<String> {
    fn to_sql(&self) -> Option<Datum> {
        let mut items: Vec<Datum> = self.iter().filter_map(ToSql::to_sql).collect();
        // SAFETY: the items are text values, whose length, passing and alignment these are.
        let array = unsafe {
            pg_sys::construct_array(items.as_mut_ptr(), items.len() as i32, pg_sys::TEXTOID, -1, false, b'i' as _)
        };
        Some(array.into())
    }
}
