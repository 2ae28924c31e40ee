//! The calling convention of SQL functions. Their declarations are in `sql/`, and fix the types of their arguments.

use pgrx::pg_sys::{self, Datum, FunctionCallInfo, NodeTag, Oid};

use crate::base::error::{Code, Error, Result};
use crate::base::time::Span;
use crate::domain::duration;
use crate::pg::datum::{FromSql, ToSql};
use crate::pg::error::OrRaise;
use crate::pg::{ffi, list, memory, syscat, text};

/// Exports `fn name(&Call) -> Result<impl ToSql>` as the symbol `pg_ttl_name`.
///
/// With `name => shortcut`, a `fn shortcut(&Call) -> Option<bool>` that cannot fail is asked first.
macro_rules! sql_functions {
    ($($name:ident $(=> $shortcut:ident)?),* $(,)?) => {$(
        const _: () = {
            #[export_name = concat!("pg_finfo_pg_ttl_", stringify!($name))]
            extern "C" fn version() -> &'static i32 {
                &1
            }

            #[export_name = concat!("pg_ttl_", stringify!($name))]
            extern "C-unwind" fn function(call: $crate::pg::call::Call) -> usize {
                $(if let Some(answer) = $shortcut(&call) {
                    return answer.into();
                })?
                call.answer($name)
            }
        };
    )*};
}
pub(crate) use sql_functions;

#[repr(transparent)]
pub struct Call(pub FunctionCallInfo);

/// An argument that may be a number of seconds, an interval or text.
pub enum Duration {
    Seconds(f64),
    Interval(Span),
    Text(String),
}

impl Duration {
    pub fn span(&self, argument: &str) -> Result<Span> {
        match self {
            Self::Seconds(seconds) => duration::from_seconds(argument, *seconds),
            Self::Interval(span) => Ok(*span),
            Self::Text(text) => duration::from_text(argument, text, crate::pg::clock::parse_interval),
        }
    }
}

impl Call {
    #[inline(never)]
    pub fn answer<T: ToSql>(self, function: impl FnOnce(&Call) -> Result<T>) -> usize {
        // SAFETY: the server called us, and this frame has nothing to drop.
        unsafe {
            let result = ffi::entry_point(|| function(&self).or_raise().to_sql());
            (*self.0).isnull = result.is_none();
            result.map_or(0, Datum::value)
        }
    }

    #[inline]
    pub fn argument_count(&self) -> usize {
        // SAFETY: the call's data is valid throughout the call.
        unsafe { (*self.0).nargs as usize }
    }

    /// None also past the last argument.
    #[inline]
    pub fn datum(&self, index: usize) -> Option<Datum> {
        if index >= self.argument_count() {
            return None;
        }
        // SAFETY: the index is in range.
        let argument = unsafe { *(*self.0).args.as_ptr().add(index) };
        (!argument.isnull).then_some(argument.value)
    }

    pub fn get<T: FromSql>(&self, index: usize) -> Option<T> {
        // SAFETY: callers ask for the type that the declaration gives.
        self.datum(index).map(|datum| unsafe { T::from_sql(datum) })
    }

    pub fn require<T: FromSql>(&self, index: usize, name: &str) -> Result<T> {
        self.get(index).ok_or_else(|| Error::bad_argument(format!("{name} must not be null")))
    }

    pub fn type_of(&self, index: usize) -> Oid {
        // SAFETY: gives an invalid OID where the call has no expression.
        unsafe { pg_sys::get_fn_expr_argtype((*self.0).flinfo, index as i32) }
    }

    /// A text argument that is the same in every call from this place.
    pub fn constant(&self, index: usize) -> Result<&[u8]> {
        // SAFETY: node types are checked.
        let constant = unsafe {
            list::node_as::<pg_sys::FuncExpr>((*(*self.0).flinfo).fn_expr, NodeTag::T_FuncExpr)
                .and_then(|call| list::pointers::<pg_sys::Node>(call.args).nth(index))
                .is_some_and(|argument| (*argument).type_ == NodeTag::T_Const)
        };
        let text =
            self.datum(index).filter(|_| constant).ok_or_else(|| Error::bad_argument("the rule must be a constant"))?;
        // SAFETY: the argument is declared as text.
        Ok(unsafe { crate::pg::datum::bytes(text) })
    }

    /// An `anycompatible` argument.
    pub fn duration(&self, index: usize, name: &str) -> Result<Option<Duration>> {
        let Some(datum) = self.datum(index) else { return Ok(None) };
        let type_oid = syscat::base_type(self.type_of(index));
        let (mut category, mut preferred, mut output, mut varlena) = (0, false, Oid::INVALID, false);
        // SAFETY: the datum has the type that the call's expression gives.
        let text = unsafe {
            if type_oid == pg_sys::INTERVALOID {
                return Ok(Some(Duration::Interval(Span::from_sql(datum))));
            }
            pg_sys::get_type_category_preferred(type_oid, &mut category, &mut preferred);
            pg_sys::getTypeOutputInfo(type_oid, &mut output, &mut varlena);
            text::from_c(pg_sys::OidOutputFunctionCall(output, datum))
        };
        match (category as u8, text.parse()) {
            (b'N', Ok(seconds)) => Ok(Some(Duration::Seconds(seconds))),
            (b'S', _) => Ok(Some(Duration::Text(text))),
            _ => Err(Error::bad_argument(format!("{name} cannot have type {}", syscat::type_name(type_oid)))
                .hint("Give a number of seconds, an interval or text.")),
        }
    }

    /// State that lasts for all calls from this place in a query. A function always asks for the same type.
    #[inline]
    pub fn state<T: 'static>(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        // SAFETY: `fn_extra` is ours, and lasts as long as `fn_mcxt`.
        unsafe {
            let info = (*self.0).flinfo;
            if (*info).fn_extra.is_null() {
                (*info).fn_extra = memory::keep((*info).fn_mcxt, make()?).cast();
            }
            Ok(&*(*info).fn_extra.cast())
        }
    }

    /// The same, if an earlier call has made it.
    #[inline]
    pub fn known_state<T: 'static>(&self) -> Option<&T> {
        // SAFETY: as for `state`.
        unsafe { (*(*self.0).flinfo).fn_extra.cast::<T>().as_ref() }
    }

    /// Makes this the call of a set-returning function.
    pub fn rows(&self) -> Rows<'_> {
        // SAFETY: raises an error if the caller does not take a set.
        unsafe {
            pg_sys::InitMaterializedSRF(self.0, pg_sys::MAT_SRF_USE_EXPECTED_DESC);
            Rows(&*(*self.0).resultinfo.cast())
        }
    }

    pub fn wrong_context(what: &str) -> Error {
        Error::new(Code::NOT_SUPPORTED, format!("this function must be called {what}"))
    }
}

pub struct Rows<'a>(&'a pg_sys::ReturnSetInfo);

impl Rows<'_> {
    /// The values must have the declared types of the result's columns.
    pub fn push(&self, row: &[&dyn ToSql]) {
        let (mut values, mut nulls): (Vec<_>, Vec<_>) =
            row.iter().map(|value| value.to_sql().map_or((Datum::from(0), true), |datum| (datum, false))).unzip();
        // SAFETY: there is a value for each column.
        unsafe {
            assert_eq!(row.len(), (*self.0.setDesc).natts as usize);
            pg_sys::tuplestore_putvalues(self.0.setResult, self.0.setDesc, values.as_mut_ptr(), nulls.as_mut_ptr());
        }
    }
}
