//! Rust values as SQL values, and back. Each Rust type says which SQL types it stands for.

use pgrx::pg_sys::{self, Datum, Oid};

use super::text;
use crate::base::time::{Span, DAY};

/// # Safety
/// `from_sql` must be sound for every type that `reads` accepts.
pub unsafe trait FromSql {
    fn reads(type_oid: Oid) -> bool;

    /// # Safety
    /// `datum` must be a value of a type that `reads` accepts.
    unsafe fn from_sql(datum: Datum) -> Self;
}

/// # Safety
/// `to_sql` must give a value of every type that `writes` accepts.
pub unsafe trait ToSql {
    fn writes(type_oid: Oid) -> bool;

    /// None is NULL. The value lives in the current memory context.
    fn to_sql(&self) -> Option<Datum>;
}

/// [`ToSql`] for values of several types in one slice.
pub trait Value: private::Sealed {
    /// Panics unless the value can have this type.
    fn to_datum(&self, type_oid: Oid) -> Option<Datum>;
}

mod private {
    pub trait Sealed {}

    impl<T: super::ToSql> Sealed for T {}
}

impl<T: ToSql> Value for T {
    fn to_datum(&self, type_oid: Oid) -> Option<Datum> {
        assert!(T::writes(type_oid), "{} is no value of type {}", std::any::type_name::<T>(), type_oid.to_u32());
        self.to_sql()
    }
}

macro_rules! from_sql {
    ($($type:ty: $oids:pat => |$datum:ident| $value:expr;)*) => {$(
        // SAFETY: each conversion is that of the server's DatumGet macro for these types.
        unsafe impl FromSql for $type {
            #[inline]
            fn reads(type_oid: Oid) -> bool {
                matches!(type_oid, $oids)
            }

            #[inline]
            unsafe fn from_sql($datum: Datum) -> Self {
                $value
            }
        }
    )*};
}

macro_rules! to_sql {
    ($($type:ty: $oids:pat => |$value:pat_param| $datum:expr;)*) => {$(
        // SAFETY: each conversion is that of the server's GetDatum macro for these types.
        unsafe impl ToSql for $type {
            #[inline]
            fn writes(type_oid: Oid) -> bool {
                matches!(type_oid, $oids)
            }

            #[inline]
            fn to_sql(&self) -> Option<Datum> {
                let $value = self;
                Some($datum)
            }
        }
    )*};
}

/// `name`
pub struct Name(pub String);

/// `text` in the database's encoding, which may have no conversion to Rust's.
pub struct Verbatim(pub(in crate::pg) std::ffi::CString);

from_sql! {
    Verbatim: pg_sys::TEXTOID => |datum| Verbatim(std::ffi::CString::new(bytes(datum)).expect("text has no NUL"));
    bool: pg_sys::BOOLOID => |datum| datum.value() as u8 != 0;
    i32: pg_sys::INT4OID => |datum| datum.value() as i32;
    i64: pg_sys::INT8OID | pg_sys::TIMESTAMPTZOID => |datum| datum.value() as i64;
    Oid: pg_sys::OIDOID | pg_sys::REGCLASSOID => |datum| Oid::from(datum.value() as u32);
    String: pg_sys::TEXTOID => |datum| text::decode(bytes(datum));
    Name: pg_sys::NAMEOID => |datum| Name(text::from_c(datum.cast_mut_ptr()));
    Span: pg_sys::INTERVALOID => |datum| span(&*datum.cast_mut_ptr());
    Vec<Option<String>>: pg_sys::TEXTARRAYOID => |datum| {
        elements(datum).map(|element| element.map(|element| String::from_sql(element))).collect()
    };
}

to_sql! {
    (): pg_sys::VOIDOID => |_| Datum::from(0);
    bool: pg_sys::BOOLOID => |&value| value.into();
    i32: pg_sys::INT4OID => |&value| value.into();
    i64: pg_sys::INT8OID | pg_sys::TIMESTAMPTZOID => |&value| value.into();
    u64: pg_sys::INT8OID => |&value| i64::try_from(value).unwrap_or(i64::MAX).into();
    Oid: pg_sys::OIDOID | pg_sys::REGCLASSOID => |&value| value.into();
    Verbatim: pg_sys::TEXTOID => |value| {
        // SAFETY: takes a terminated string.
        unsafe { pg_sys::cstring_to_text(value.0.as_ptr()) }.into()
    };
    &str: pg_sys::TEXTOID => |value| text_value(value);
    String: pg_sys::TEXTOID => |value| text_value(value);
    Span: pg_sys::INTERVALOID => |&value| interval(value);
    Vec<String>: pg_sys::TEXTARRAYOID => |value| text_array(value);
}

// SAFETY: NULL is a value of every type.
unsafe impl<T: ToSql> ToSql for Option<T> {
    fn writes(type_oid: Oid) -> bool {
        T::writes(type_oid)
    }

    fn to_sql(&self) -> Option<Datum> {
        self.as_ref()?.to_sql()
    }
}

/// NULL, of whatever type.
pub struct Null;

// SAFETY: NULL is a value of every type.
unsafe impl ToSql for Null {
    fn writes(_: Oid) -> bool {
        true
    }

    fn to_sql(&self) -> Option<Datum> {
        None
    }
}

/// The content of a `text`, `bytea` or `json` value, valid as long as the datum and the current memory context.
pub unsafe fn bytes<'a>(datum: Datum) -> &'a [u8] {
    pgrx::varlena::varlena_to_byte_slice(pg_sys::pg_detoast_datum_packed(datum.cast_mut_ptr()))
}

/// The elements of an array of any dimensions.
pub unsafe fn elements(datum: Datum) -> impl Iterator<Item = Option<Datum>> {
    let array = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
    let (mut length, mut by_value, mut align) = (0, false, 0);
    let element = (*array).elemtype;
    pg_sys::get_typlenbyvalalign(element, &mut length, &mut by_value, &mut align);
    let (mut values, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
    pg_sys::deconstruct_array(array, element, length.into(), by_value, align, &mut values, &mut nulls, &mut count);
    (0..count as usize).map(move |i| (!*nulls.add(i)).then(|| *values.add(i)))
}

fn text_value(value: &str) -> Datum {
    // SAFETY: takes a terminated string.
    unsafe { pg_sys::cstring_to_text(text::encode(value).as_ptr()) }.into()
}

fn text_array(values: &[String]) -> Datum {
    let mut items: Vec<Datum> = values.iter().map(|value| text_value(value)).collect();
    // SAFETY: the items are text values, whose length, passing and alignment these are.
    unsafe { pg_sys::construct_array(items.as_mut_ptr(), items.len() as i32, pg_sys::TEXTOID, -1, false, b'i' as _) }
        .into()
}

fn span(interval: &pg_sys::Interval) -> Span {
    Span { months: interval.month, micros: i64::from(interval.day).saturating_mul(DAY).saturating_add(interval.time) }
}

/// Whole days show as days, as they do in the difference of two timestamps.
fn interval(span: Span) -> Datum {
    let value = pg_sys::Interval { month: span.months, day: (span.micros / DAY) as i32, time: span.micros % DAY };
    // SAFETY: the allocation has the size of the value.
    unsafe {
        let interval = pg_sys::palloc(size_of_val(&value)).cast::<pg_sys::Interval>();
        interval.write(value);
        interval.into()
    }
}
