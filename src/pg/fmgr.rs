//! SQL functions written in Rust.
//!
//! Their declarations are in `sql/`, and may be those of an earlier release. So each argument, result and result column
//! is checked against the declaration as it is read or written.

use std::any::TypeId;
use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo, NodeTag, Oid};

use crate::base::error::{Code, Error, Result};
use crate::pg::datum::{self, FromSql, ToSql, Value};
use crate::pg::error::OrRaise;
use crate::pg::tuple::Row;
use crate::pg::{compat, ffi, list, memory, syscat, text};

/// Exports `fn name(&Call) -> Result<impl ToSql>` as the symbol `<crate>_name`.
///
/// With `name => shortcut`, a `fn shortcut(&Call) -> Option<bool>` is asked first, once a call from the
/// same place has made its state. It runs with no error guard, so a panic in it aborts the process.
macro_rules! sql_functions {
    ($($name:ident $(=> $shortcut:ident)?),* $(,)?) => {$(
        #[allow(unsafe_code)]
        const _: () = {
            #[export_name = concat!("pg_finfo_", env!("CARGO_PKG_NAME"), "_", stringify!($name))]
            extern "C" fn version() -> &'static i32 {
                &1
            }

            #[export_name = concat!(env!("CARGO_PKG_NAME"), "_", stringify!($name))]
            extern "C-unwind" fn function(entry: $crate::pg::fmgr::Entry) -> usize {
                let call = entry.into_call();
                $(
                    let _: fn(&$crate::pg::fmgr::Call) -> $crate::base::error::Result<bool> = $name;
                    if let Some(answer) = call.shortcut($shortcut) {
                        return answer.into();
                    }
                )?
                call.answer($name)
            }
        };
    )*};
}
pub(crate) use sql_functions;

/// What an exported function is called with. Only the server makes one.
#[repr(transparent)]
pub struct Entry(FunctionCallInfo);

impl Entry {
    #[inline(always)]
    pub fn into_call(self) -> Call {
        // SAFETY: reads a variable.
        Call { raw: self.0, result_context: unsafe { pg_sys::CurrentMemoryContext } }
    }
}

/// Functions get it by reference.
pub struct Call {
    raw: FunctionCallInfo,
    result_context: pg_sys::MemoryContext,
}

/// An argument's declared name, or for one that has none, its position.
pub trait Argument: Copy + std::fmt::Display {
    fn position(self, call: &Call) -> usize;
}

impl Argument for usize {
    #[inline]
    fn position(self, _: &Call) -> usize {
        self
    }
}

impl Argument for &str {
    fn position(self, call: &Call) -> usize {
        call.position_of(self).unwrap_or_else(|| panic!("the function has no argument {self}"))
    }
}

/// An argument of any type, as that type prints it.
pub struct Printed {
    pub type_oid: Oid,
    /// `pg_type.typcategory`
    pub category: u8,
    pub text: String,
}

#[repr(C)]
struct State<T> {
    type_id: TypeId,
    value: T,
}

impl Call {
    /// `extern "C"` keeps a panic from unwinding into the server.
    #[inline(always)]
    #[allow(improper_ctypes_definitions)]
    pub extern "C" fn shortcut(&self, function: impl FnOnce(&Call) -> Option<bool>) -> Option<bool> {
        self.has_state().then(|| function(self))?
    }

    #[inline(never)]
    pub fn answer<'a, T: ToSql>(&'a self, function: impl FnOnce(&'a Call) -> Result<T>) -> usize {
        // SAFETY: the server called us, and this frame has nothing to drop.
        unsafe {
            let result = ffi::entry_point(|| {
                // A set is returned through `rows`.
                let returns_set = self.info().fn_retset;
                assert!(returns_set || T::writes(self.result_type()), "the function is declared with another result");
                let value = function(self).or_raise();
                (!returns_set).then(|| value.to_sql())?
            });
            (*self.raw).isnull = result.is_none();
            result.map_or(0, Datum::value)
        }
    }

    #[inline]
    pub fn as_ptr(&self) -> FunctionCallInfo {
        self.raw
    }

    /// A copy, since `state` changes the original.
    #[inline]
    fn info(&self) -> pg_sys::FmgrInfo {
        // SAFETY: the server calls a function that it has looked up with its FmgrInfo.
        unsafe { *(*self.raw).flinfo }
    }

    /// The memory that lasts for all calls from this place.
    pub fn context(&self) -> pg_sys::MemoryContext {
        self.info().fn_mcxt
    }

    /// The memory that was current when the call began, where its result belongs.
    pub fn result_context(&self) -> pg_sys::MemoryContext {
        self.result_context
    }

    /// The node that makes the call. A trigger or a support function has none.
    #[inline]
    pub fn expression(&self) -> Option<&pg_sys::FuncExpr> {
        // SAFETY: the node's tag is checked, and it outlasts the call.
        unsafe { list::node_as(self.info().fn_expr, NodeTag::T_FuncExpr).map(|call| &*call) }
    }

    #[inline]
    fn result_type(&self) -> Oid {
        // SAFETY: a call's context is null or a node, and the function exists.
        unsafe {
            match self.expression() {
                Some(call) => call.funcresulttype,
                None if list::is_a((*self.raw).context, NodeTag::T_TriggerData) => pg_sys::TRIGGEROID,
                None => pg_sys::get_func_rettype(self.info().fn_oid),
            }
        }
    }

    #[inline]
    pub fn argument_count(&self) -> usize {
        // SAFETY: the call's data is valid throughout the call.
        unsafe { (*self.raw).nargs as usize }
    }

    /// None if the function is declared without an input argument of this name.
    pub fn position_of(&self, name: &str) -> Option<usize> {
        let (mut types, mut names, mut modes) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the running function has a row in pg_proc. The names are copies, one for each argument, inputs first.
        unsafe {
            let function =
                pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as i32, self.info().fn_oid.into());
            let count = pg_sys::get_func_arg_info(function.as_mut()?, &mut types, &mut names, &mut modes);
            pg_sys::ReleaseSysCache(function);
            let named = if names.is_null() { 0 } else { self.argument_count().min(count as usize) };
            (0..named).find(|&index| CStr::from_ptr(*names.add(index)).to_bytes() == name.as_bytes())
        }
    }

    /// None also past the last argument.
    #[inline]
    pub fn datum(&self, index: usize) -> Option<Datum> {
        if index >= self.argument_count() {
            return None;
        }
        // SAFETY: the index is in range.
        let argument = unsafe { *(*self.raw).args.as_ptr().add(index) };
        (!argument.isnull).then_some(argument.value)
    }

    /// Invalid where the call has no expression.
    pub fn type_of(&self, argument: impl Argument) -> Oid {
        // SAFETY: the function checks the index.
        unsafe { pg_sys::get_fn_expr_argtype((*self.raw).flinfo, argument.position(self) as i32) }
    }

    pub fn get<T: FromSql>(&self, argument: impl Argument) -> Option<T> {
        let index = argument.position(self);
        let (datum, type_oid) = (self.datum(index)?, self.type_of(index));
        assert!(T::reads(type_oid) || T::reads(syscat::base_type(type_oid)), "argument {argument} has another type");
        // SAFETY: the type is checked above.
        Some(unsafe { T::from_sql(datum) })
    }

    pub fn require<T: FromSql>(&self, argument: impl Argument) -> Result<T> {
        self.get(argument).ok_or_else(|| Error::bad_argument(format!("{argument} must not be null")))
    }

    pub fn printed(&self, argument: impl Argument) -> Option<Printed> {
        let index = argument.position(self);
        let (datum, type_oid) = (self.datum(index)?, syscat::base_type(self.type_of(index)));
        let (mut category, mut preferred, mut output, mut varlena) = (0, false, Oid::INVALID, false);
        // SAFETY: the datum has the type that the call's expression gives.
        let text = unsafe {
            pg_sys::get_type_category_preferred(type_oid, &mut category, &mut preferred);
            pg_sys::getTypeOutputInfo(type_oid, &mut output, &mut varlena);
            text::from_c(pg_sys::OidOutputFunctionCall(output, datum))
        };
        Some(Printed { type_oid, category: category as u8, text })
    }

    /// Lends out an argument that is a Const of type text, and so is the same in every call from this place.
    pub fn with_constant<R>(&self, index: usize, work: impl FnOnce(&[u8]) -> R) -> Option<R> {
        // SAFETY: the node's tag and its type are checked.
        unsafe {
            let node = list::pointers::<pg_sys::Node>(self.expression()?.args).nth(index)?;
            let constant = list::node_as::<pg_sys::Const>(node, NodeTag::T_Const)?;
            (constant.consttype == pg_sys::TEXTOID && !constant.constisnull)
                .then(|| work(datum::bytes(constant.constvalue)))
        }
    }

    /// Lends out a composite argument, with the relation whose row type it has, if any. None if the argument is NULL.
    pub fn with_row<R>(&self, index: usize, work: impl FnOnce(Oid, &Row) -> R) -> Option<R> {
        let datum = self.datum(index)?;
        // SAFETY: a composite value names its type, which gives its description.
        unsafe {
            assert!(pg_sys::type_is_rowtype(self.type_of(index)), "argument {index} is not a row");
            let header = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast::<pg_sys::HeapTupleHeaderData>();
            let fields = (*header).t_choice.t_datum;
            let description = pg_sys::lookup_rowtype_tupdesc(fields.datum_typeid, fields.datum_typmod);
            let t_len = pgrx::varlena::varsize(header.cast()) as u32;
            let row = Row::new(pg_sys::HeapTupleData { t_len, t_data: header, ..Default::default() }, description);
            let result = work(pg_sys::get_typ_typrelid(fields.datum_typeid), &row);
            if (*description).tdrefcount >= 0 {
                pg_sys::DecrTupleDescRefCount(description);
            }
            Some(result)
        }
    }

    #[inline]
    fn has_state(&self) -> bool {
        !self.info().fn_extra.is_null()
    }

    /// State that lasts for all calls from this place in a query. Panics if an earlier call made another type's.
    #[inline]
    pub fn state<T: 'static>(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if !self.has_state() {
            let state = State { type_id: TypeId::of::<T>(), value: make()? };
            // SAFETY: `fn_extra` is ours, and lasts as long as `fn_mcxt`.
            unsafe { (*(*self.raw).flinfo).fn_extra = memory::keep(self.context(), state).cast() };
        }
        Ok(self.known_state().expect("a function keeps one type of state"))
    }

    /// The state, if an earlier call has made one of this type.
    #[inline]
    pub fn known_state<T: 'static>(&self) -> Option<&T> {
        let state = self.info().fn_extra;
        // SAFETY: only `state` sets `fn_extra`, and every `State` begins with its type's id.
        unsafe { (*state.cast::<TypeId>().as_ref()? == TypeId::of::<T>()).then(|| &(*state.cast::<State<T>>()).value) }
    }

    /// Makes this the call of a set-returning function.
    pub fn rows(&self) -> Rows<'_> {
        // SAFETY: raises an error if the caller does not take a set. The store and its description are the query's.
        unsafe {
            pg_sys::InitMaterializedSRF(self.raw, pg_sys::MAT_SRF_USE_EXPECTED_DESC);
            let result = &*(*self.raw).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            Rows { store: result.setResult, description: result.setDesc, _call: self }
        }
    }

    pub fn wrong_context(what: &str) -> Error {
        Error::new(Code::NOT_SUPPORTED, format!("this function must be called {what}"))
    }
}

pub struct Rows<'a> {
    store: *mut pg_sys::Tuplestorestate,
    description: pg_sys::TupleDesc,
    _call: &'a Call,
}

impl Rows<'_> {
    /// Every declared column must be named. A name that the declaration lacks, as an older one may, is passed over.
    pub fn push(&self, row: &[(&str, &dyn Value)]) {
        self.push_with(|name| {
            row.iter().find(|column| column.0 == name).unwrap_or_else(|| panic!("no value for column {name}")).1
        });
    }

    /// `value_of` is asked for each declared column, by name.
    pub fn push_with<'v>(&self, value_of: impl Fn(&str) -> &'v dyn Value) {
        // SAFETY: there is a value for each column, and `to_datum` checks its type.
        unsafe {
            let (mut values, mut nulls): (Vec<_>, Vec<_>) = (0..(*self.description).natts as usize)
                .map(|index| {
                    let column = compat::attribute(self.description, index);
                    let name = CStr::from_ptr(column.attname.data.as_ptr()).to_string_lossy();
                    value_of(&name).to_datum(column.atttypid).map_or((Datum::from(0), true), |datum| (datum, false))
                })
                .unzip();
            pg_sys::tuplestore_putvalues(self.store, self.description, values.as_mut_ptr(), nulls.as_mut_ptr());
        }
    }
}
