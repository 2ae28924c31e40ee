//! A row as a JSON object, which `jsonb_populate_record` turns back into that row.

use std::ffi::{c_char, CStr, CString};

use pgrx::pg_sys::{self, Datum, Oid};

use crate::pg::datum::Verbatim;
use crate::pg::memory::Scratch;
use crate::pg::tuple::Row;
use crate::pg::{guc, list, scope, syscat, xact};

/// Under these every value is written so that any connection reads it back.
const SETTINGS: [(&CStr, &str); 3] =
    [(c"extra_float_digits", "1"), (c"DateStyle", "ISO"), (c"IntervalStyle", "postgres")];

/// A value of a built-in type is as `to_jsonb` gives it. Any other is its text, since a cast to `json` would run a user's
/// code and could not be undone. So is a `json` value that `jsonb` cannot hold.
pub fn of_row(row: &Row) -> Verbatim {
    scope::require_transaction();
    let mut object = vec![b'{'];
    // SAFETY: each value goes with its column's type, and each string is terminated.
    let write = || unsafe {
        for number in (1..=row.column_count()).filter(|&number| !row.attribute(number).attisdropped) {
            let column = *row.attribute(number);
            let type_oid = syscat::base_type(column.atttypid);
            let json = row.datum(number).map_or(c"null".as_ptr(), |value| match type_oid {
                pg_sys::JSONOID | pg_sys::JSONARRAYOID => {
                    xact::attempt(|| Ok(as_jsonb(value, type_oid))).unwrap_or_else(|_| quoted(printed(value, type_oid)))
                }
                _ if type_oid.to_u32() < pg_sys::FirstGenbkiObjectId => as_jsonb(value, type_oid),
                _ => quoted(printed(value, type_oid)),
            });
            let [name, json] = [quoted(column.attname.data.as_ptr()), json].map(|text| CStr::from_ptr(text).to_bytes());
            let comma: &[u8] = if object.len() > 1 { b"," } else { b"" };
            object.extend([comma, name, b":", json].concat());
        }
    };
    Scratch::with(|scratch| scratch.run(|| guc::with(&SETTINGS, write)));
    object.push(b'}');
    Verbatim(CString::new(object).expect("its parts have no NUL"))
}

unsafe fn printed(value: Datum, type_oid: Oid) -> *const c_char {
    let mut output = Oid::INVALID;
    pg_sys::getTypeOutputInfo(type_oid, &mut output, &mut false);
    pg_sys::OidOutputFunctionCall(output, value)
}

unsafe fn quoted(text: *const c_char) -> *const c_char {
    let json = pg_sys::makeStringInfo();
    pg_sys::escape_json(json, text);
    (*json).data
}

/// `to_jsonb` learns its argument's type from the expression that calls it.
unsafe fn as_jsonb(value: Datum, type_oid: Oid) -> *const c_char {
    let (oid, mut function) = (Oid::from(pg_sys::F_TO_JSONB), pg_sys::FmgrInfo::default());
    pg_sys::fmgr_info(oid, &mut function);
    let arguments = list::of([pg_sys::makeNullConst(type_oid, -1, Oid::INVALID).cast()]);
    let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
    function.fn_expr = pg_sys::makeFuncExpr(oid, pg_sys::JSONBOID, arguments, Oid::INVALID, Oid::INVALID, form).cast();
    printed(pg_sys::FunctionCall1Coll(&mut function, Oid::INVALID, value), pg_sys::JSONBOID)
}
