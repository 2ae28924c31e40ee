//! Why a query is being planned: for a user, for a foreign key, or for a dump.
//!
//! Both special kinds are told by signs that a user could imitate. So a purpose covers only the tables that the query
//! itself names, which its author may read in full anyway, and never those behind a view, a subquery or a row
//! security policy.

use std::cell::Cell;
use std::ffi::{c_char, c_int, CStr};

use pgrx::pg_sys::{self, Oid, ParamListInfo, PlannedStmt, PlannerInfo, Query, RelOptInfo};

use crate::engine::foreign_keys::queries::{classify, is_altering, KeyQuery};
use crate::pg::ffi::{self, entry_point, guarded};
use crate::pg::global::Global;
use crate::pg::{identity, list};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScanKind {
    Query,
    ForeignKey(KeyQuery),
    /// The statement was announced to `exporting`.
    Export,
    /// Not a scan: the row that ON CONFLICT DO UPDATE has found.
    Conflict,
}

type Planner = unsafe extern "C-unwind" fn(*mut Query, *const c_char, c_int, ParamListInfo) -> *mut PlannedStmt;

static NEXT: Global<Cell<Planner>> = Global::new(Cell::new(ffi::standard_planner));
/// With how many entries at the start of the range table it covers.
static PURPOSE: Global<Cell<(ScanKind, u32)>> = Global::new(Cell::new((ScanKind::Query, 0)));
static EXPORT: Global<Cell<*const c_char>> = Global::new(Cell::new(std::ptr::null()));

pub fn install() {
    // SAFETY: runs once, while the library loads.
    unsafe { NEXT.set((&raw mut pg_sys::planner_hook).replace(Some(plan)).unwrap_or(NEXT.get())) }
}

/// The query is known by the address of its text, which nothing that it calls shares.
pub fn exporting<R>(source: *const c_char, work: impl FnOnce() -> R) -> R {
    EXPORT.during(source, work)
}

unsafe extern "C-unwind" fn plan(
    query: *mut Query,
    source: *const c_char,
    options: c_int,
    params: ParamListInfo,
) -> *mut PlannedStmt {
    // The server sets this flag only around foreign-key queries.
    let for_key = ffi::InNoForceRLSOperation() || is_altering();
    if !for_key && EXPORT.get().is_null() && PURPOSE.get().0 == ScanKind::Query {
        return NEXT.get()(query, source, options, params);
    }
    entry_point(|| {
        let entries = || list::pointers::<pg_sys::RangeTblEntry>((*query).rtable);
        let named: Vec<Oid> = entries()
            .take_while(|&entry| (*entry).rtekind == pg_sys::RTEKind::RTE_RELATION)
            .map(|entry| (*entry).relid)
            .collect();
        let purpose = if source.is_null() || named.is_empty() {
            None
        } else if source == EXPORT.get() {
            (entries().len() == 1).then_some((ScanKind::Export, 1))
        } else {
            for_key.then(|| for_foreign_key(&*query, CStr::from_ptr(source), &named)).flatten()
        };
        PURPOSE
            .during(purpose.unwrap_or((ScanKind::Query, 0)), || guarded(|| NEXT.get()(query, source, options, params)))
    })
}

unsafe fn for_foreign_key(query: &Query, source: &CStr, named: &[Oid]) -> Option<(ScanKind, u32)> {
    let kind = classify(source.to_bytes())?;
    if kind == KeyQuery::Validate {
        // The text may hold more statements than this one, and a write to a view names the view's table too.
        let reads = query.commandType == pg_sys::CmdType::CMD_SELECT && query.rowMarks.is_null();
        return (is_altering() && reads && named.len() == 2).then_some((ScanKind::ForeignKey(kind), 2));
    }
    // The server runs these as the table's owner.
    (ffi::InNoForceRLSOperation() && identity::owns(identity::current_role(), named[0]))
        .then_some((ScanKind::ForeignKey(kind), 1))
}

/// The purpose of one scan in the query that is being planned.
pub unsafe fn of_scan(root: *mut PlannerInfo, rel: *mut RelOptInfo) -> ScanKind {
    let (purpose, covered) = PURPOSE.get();
    let is_scan_of =
        |entry: u32| (*rel).relid == entry || pg_sys::bms_is_member(entry as c_int, (*rel).top_parent_relids);
    if (*root).parent_root.is_null() && (1..=covered).any(is_scan_of) {
        purpose
    } else {
        ScanKind::Query
    }
}
