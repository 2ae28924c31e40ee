//! The statement that the client has sent, as opposed to those that its functions and triggers run.

use std::ffi::{c_char, CStr};
use std::marker::PhantomData;

use pgrx::pg_sys::{self, CommandTag, NodeTag, PlannedStmt};

use crate::pg::list::{self, node_as};
use crate::pg::syscat::Column;
use crate::pg::{compat, ffi, text};

/// The source text of a statement. It may be long, so it is never measured or copied.
#[derive(Clone, Copy)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl Text<'_> {
    /// `text` is null, or terminated and outlives the result.
    #[inline]
    pub unsafe fn new(text: *const c_char) -> Option<Self> {
        (!text.is_null()).then_some(Self(text, PhantomData))
    }

    #[inline]
    pub fn begins(self, prefix: &CStr) -> bool {
        // SAFETY: a prefix has no NUL in it, so the comparison stops at the text's end.
        prefix.to_bytes().iter().enumerate().all(|(at, &byte)| unsafe { *self.0.add(at) } as u8 == byte)
    }
}

#[inline]
pub fn application_name_begins(prefix: &CStr) -> bool {
    // SAFETY: the setting's value is null or terminated, and nothing changes it meanwhile.
    unsafe { Text::new(pg_sys::application_name) }.is_some_and(|name| name.begins(prefix))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Copy,
    Declare,
    /// Also any statement that is planned before it has a portal.
    Other,
}

#[inline]
pub fn kind() -> Kind {
    // SAFETY: the active portal is null or valid.
    match unsafe { pg_sys::ActivePortal.as_ref() }.map(|portal| portal.commandTag) {
        Some(CommandTag::CMDTAG_COPY) => Kind::Copy,
        Some(CommandTag::CMDTAG_DECLARE_CURSOR) => Kind::Declare,
        _ => Kind::Other,
    }
}

/// Whether what is running now is the client's statement itself, with the client's own rights.
///
/// SPI, SQL functions and every procedural language push an error context before they plan or run anything.
pub fn is_clients_own() -> bool {
    let own = [ffi::ParamsErrorCallback as *const (), ffi::CopyFromErrorCallback as *const ()];
    // SAFETY: each entry lives in a frame that is still on the stack. The functions only read variables.
    unsafe {
        std::iter::successors(pg_sys::error_context_stack.as_ref(), |context| context.previous.as_ref())
            .all(|context| context.callback.is_some_and(|callback| own.contains(&(callback as *const ()))))
            && !ffi::InLocalUserIdChange()
            && !ffi::InSecurityRestrictedOperation()
    }
}

/// Whether the client's statement gives this column a value, or with None, any. None unless it is an INSERT or a COPY.
pub fn inserts(column: Option<&str>) -> Option<bool> {
    // SAFETY: the active portal is null or valid, and its statements outlast this call. Node types are checked.
    unsafe {
        let statement =
            list::pointers::<PlannedStmt>(pg_sys::ActivePortal.as_ref()?.stmts).find(|&own| (*own).canSetTag)?;
        if let Some(copy) = node_as::<pg_sys::CopyStmt>((*statement).utilityStmt, NodeTag::T_CopyStmt) {
            let mut names = list::pointers::<pg_sys::String>(copy.attlist).map(|name| text::from_c((*name).sval));
            return Some(copy.attlist.is_null() || column.is_none_or(|column| names.any(|name| name == column)));
        }
        ((*statement).commandType == pg_sys::CmdType::CMD_INSERT).then(|| {
            column.is_none_or(|name| {
                compat::inserted_columns(statement).any(|(table, columns)| {
                    !columns.is_null()
                        && Column::named(table, name).is_some_and(|column| list::has_column(columns, column.number))
                })
            })
        })
    }
}
