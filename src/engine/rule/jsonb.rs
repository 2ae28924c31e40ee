//! Walks a `jsonb` value in place.

use std::ffi::CStr;

use pgrx::pg_sys::{self, jbvType, Datum, JsonbValue};

use crate::domain::json::{Node, Scalar};
use crate::pg::text;

/// A value inside a detoasted `jsonb` that outlives it.
pub struct Jsonb(JsonbValue);

impl Jsonb {
    pub unsafe fn root(value: Datum) -> Self {
        let document = pg_sys::pg_detoast_datum(value.cast_mut_ptr()).cast::<pg_sys::Jsonb>();
        let mut root = JsonbValue::default();
        if !pg_sys::JsonbExtractScalar(&raw mut (*document).root, &mut root) {
            root.type_ = jbvType::jbvBinary;
            root.val.binary.data = &raw mut (*document).root;
        }
        Self(root)
    }

    fn container(&self, kind: u32) -> Option<*mut pg_sys::JsonbContainer> {
        // SAFETY: the tag says which member of the union is set.
        unsafe {
            (self.0.type_ == jbvType::jbvBinary && (*self.0.val.binary.data).header & kind != 0)
                .then_some(self.0.val.binary.data)
        }
    }
}

impl Node for Jsonb {
    fn field(&self, key: &[u8]) -> Option<Self> {
        let (object, mut value) = (self.container(pg_sys::JB_FOBJECT)?, JsonbValue::default());
        // SAFETY: the container is an object.
        let found =
            unsafe { pg_sys::getKeyJsonValueFromContainer(object, key.as_ptr().cast(), key.len() as i32, &mut value) };
        (!found.is_null()).then_some(Self(value))
    }

    fn elements(&self) -> Option<Vec<Self>> {
        let array = self.container(pg_sys::JB_FARRAY)?;
        // SAFETY: the container is an array of this length.
        unsafe {
            Some(
                (0..(*array).header & pg_sys::JB_CMASK)
                    .map(|i| Self(*pg_sys::getIthJsonbValueFromContainer(array, i)))
                    .collect(),
            )
        }
    }

    fn scalar(&self) -> Scalar {
        // SAFETY: the tag says which member of the union is set.
        unsafe {
            match self.0.type_ {
                jbvType::jbvNull => Scalar::Null,
                jbvType::jbvNumeric => Scalar::Number(numeric(self.0.val.numeric.into())),
                jbvType::jbvString => {
                    let text = self.0.val.string;
                    Scalar::Text(text::lossy(std::slice::from_raw_parts(text.val.cast(), text.len as usize)))
                }
                _ => Scalar::Other,
            }
        }
    }
}

/// A `numeric` as a float, by way of text, since the cast raises an error on overflow.
pub unsafe fn numeric(value: Datum) -> f64 {
    let digits = pgrx::direct_function_call_as_datum(pg_sys::numeric_out, &[Some(value)]);
    digits.and_then(|digits| CStr::from_ptr(digits.cast_mut_ptr()).to_str().ok()?.parse().ok()).unwrap_or(f64::NAN)
}
