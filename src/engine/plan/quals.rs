//! Adds a qual to every scan of a table.
//!
//! The planner asks about each table that it will scan, after it has expanded views, inlined functions and listed
//! partitions. A qual added there is an ordinary filter on that scan, whatever the query's shape.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, NodeTag, Oid, PlannerInfo, RelOptInfo, RestrictInfo};

use super::policies::{Policies, Qual};
use super::scan_kind::ScanKind;
use crate::base::error::Result;
use crate::engine::rule::Signature;
use crate::pg::datum::ToSql;
use crate::pg::ffi::{self, entry_point, guarded};
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::global::Global;
use crate::pg::lock::Mode;
use crate::pg::table::Table;
use crate::pg::tuple::Row;
use crate::pg::{compat, heap, hook, list};

static NEXT_RELATION: Global<Cell<pg_sys::get_relation_info_hook_type>> = Global::new(Cell::new(None));
static NEXT_PATHS: Global<Cell<pg_sys::set_rel_pathlist_hook_type>> = Global::new(Cell::new(None));
static NEXT_STAGE: Global<Cell<pg_sys::create_upper_paths_hook_type>> = Global::new(Cell::new(None));

/// The functions that our quals have used.
static FUNCTIONS: Global<RefCell<Vec<Oid>>> = Global::new(RefCell::new(Vec::new()));

pub(super) fn install<P: Policies>() {
    // SAFETY: the hooks are the server's.
    unsafe {
        hook::chain(&raw mut pg_sys::create_upper_paths_hook, on_stage::<P>, |next| NEXT_STAGE.set(Some(next)));
        hook::chain(&raw mut pg_sys::get_relation_info_hook, on_relation::<P>, |next| NEXT_RELATION.set(Some(next)));
        hook::chain(&raw mut pg_sys::set_rel_pathlist_hook, on_paths, |next| NEXT_PATHS.set(Some(next)));
    }
}

/// ON CONFLICT DO UPDATE finds its row through an index, with no scan to filter.
unsafe extern "C-unwind" fn on_stage<P: Policies>(
    root: *mut PlannerInfo,
    stage: pg_sys::UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: *mut c_void,
) {
    if let Some(next) = NEXT_STAGE.get() {
        next(root, stage, input, output, extra);
    }
    let Some(conflict) = (*(*root).parse).onConflict.as_mut() else { return };
    if stage != pg_sys::UpperRelationKind::UPPERREL_FINAL
        || conflict.action != pg_sys::OnConflictAction::ONCONFLICT_UPDATE
    {
        return;
    }
    entry_point(|| {
        let target = (*(*root).parse).resultRelation as usize;
        let entry = list::pointers::<pg_sys::RangeTblEntry>((*(*root).parse).rtable).nth(target - 1);
        let table = (*entry.expect("an INSERT has a target")).relid;
        let qual = match P::qual(table, ScanKind::Conflict) {
            Some(qual) => Some(expression(table, target as u32, &qual, false)),
            None => P::partitions_conflict_qual(table).map(|function| by_place(function, target as u32)),
        };
        if let Some(qual) = qual {
            // By now the WHERE clause is a list of quals.
            conflict.onConflictWhere = pg_sys::lcons(qual.cast(), conflict.onConflictWhere.cast()).cast();
        }
    });
}

unsafe extern "C-unwind" fn on_relation<P: Policies>(
    root: *mut PlannerInfo,
    table: Oid,
    has_children: bool,
    rel: *mut RelOptInfo,
) {
    if let Some(next) = NEXT_RELATION.get() {
        next(root, table, has_children, rel);
    }
    // A parent is not scanned as such: each table under it comes here in turn, with its own columns.
    if has_children || table.to_u32() < pg_sys::FirstNormalObjectId || P::is_known_plain(table) {
        return;
    }
    entry_point(|| {
        let kind = ScanKind::of(&**(*root).simple_rte_array.add((*rel).relid as usize));
        if let Some(qual) = P::qual(table, kind) {
            attach(root, rel, expression(table, (*rel).relid, &qual, kind.acts()));
            if !FUNCTIONS.borrow().contains(&qual.function) {
                FUNCTIONS.borrow_mut().push(qual.function);
            }
        }
    });
}

// These four raise an error only for lack of memory, and share their caller's guard.

unsafe fn constant(type_oid: Oid, length: i32, value: Option<Datum>) -> *mut c_void {
    ffi::makeConst(type_oid, -1, Oid::INVALID, length, value.unwrap_or(Datum::from(0)), value.is_none(), length > 0)
        .cast()
}

unsafe fn column(relid: u32, number: i32, type_oid: Oid, modifier: i32) -> *mut c_void {
    ffi::makeVar(relid as c_int, number as i16, type_oid, modifier, Oid::INVALID, 0).cast()
}

/// `NULL::internal, ctid`
unsafe fn row_place(relid: u32) -> [*mut c_void; 2] {
    [constant(pg_sys::INTERNALOID, 8, None), column(relid, pg_sys::SelfItemPointerAttributeNumber, pg_sys::TIDOID, -1)]
}

unsafe fn call(function: Oid, arguments: impl Iterator<Item = *mut c_void>) -> *mut pg_sys::Expr {
    let (arguments, form) = (
        arguments.fold(null_mut(), |list, argument| ffi::lappend(list, argument)),
        pg_sys::CoercionForm::COERCE_EXPLICIT_CALL,
    );
    ffi::makeFuncExpr(function, pg_sys::BOOLOID, arguments, Oid::INVALID, Oid::INVALID, form).cast()
}

unsafe fn expression(table: Oid, relid: u32, qual: &Qual, acts: bool) -> *mut pg_sys::Expr {
    guarded(|| {
        let rule = ffi::cstring_to_text(qual.rule.json().as_ptr()).into();
        let first = [constant(pg_sys::REGCLASSOID, 4, table.to_sql()), constant(pg_sys::TEXTOID, -1, Some(rule))];
        let inputs =
            qual.rule.columns().iter().map(|own| column(relid, own.number.into(), own.type_oid, own.declared_modifier));
        call(qual.function, first.into_iter().chain(acts.then(|| row_place(relid)).into_iter().flatten()).chain(inputs))
    })
}

unsafe fn by_place(function: Oid, relid: u32) -> *mut pg_sys::Expr {
    guarded(|| {
        let first =
            [column(relid, pg_sys::TableOidAttributeNumber, pg_sys::OIDOID, -1), constant(pg_sys::TEXTOID, -1, None)];
        call(function, first.into_iter().chain(row_place(relid)))
    })
}

unsafe fn attach(root: *mut PlannerInfo, rel: *mut RelOptInfo, clause: *mut pg_sys::Expr) {
    if (*rel).reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL {
        // What the planner would otherwise look up, at a cost that shows in short queries.
        let restriction = compat::restriction(root, clause);
        (*restriction).norm_selec = 1.0;
        (*restriction).eval_cost = pg_sys::QualCost { startup: 0.0, per_tuple: pg_sys::cpu_operator_cost };
        (*rel).baserestrictinfo = pg_sys::lappend((*rel).baserestrictinfo, restriction.cast());
        return;
    }
    // A child's quals are about to be replaced by its parent's, plus those in its entry's `securityQuals`, a list
    // of lists by security level. Ours goes at a level that the child has anyway: a lower one would act as a barrier,
    // and keep the user's quals from their indexes.
    const RAISED: u32 = 1 << 30;
    let entry = *(*root).simple_rte_array.add((*rel).relid as usize);
    let link = *(*root).append_rel_array.add((*rel).relid as usize);
    let parent = *(*root).simple_rel_array.add((*link).parent_relid as usize);
    if (*entry).securityQuals.is_null() {
        let level = (*parent).baserestrict_min_security.min((*root).qual_security_level & !RAISED);
        (*entry).securityQuals = (0..=level).fold(null_mut(), |levels, _| pg_sys::lappend(levels, null_mut()));
        // The user's quals have their levels by now. This only satisfies an assertion about the list's length.
        (*root).qual_security_level |= RAISED;
    }
    let levels = &*(*entry).securityQuals;
    let last = &mut (*levels.elements.add(levels.length as usize - 1)).ptr_value;
    *last = pg_sys::lappend(last.cast(), clause.cast()).cast();
}

unsafe extern "C-unwind" fn on_paths(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    index: u32,
    entry: *mut pg_sys::RangeTblEntry,
) {
    if !FUNCTIONS.borrow().is_empty() {
        for restriction in list::pointers::<RestrictInfo>((*rel).baserestrictinfo) {
            let call = list::node_as::<pg_sys::FuncExpr>((*restriction).clause, NodeTag::T_FuncExpr);
            if call.is_some_and(|call| FUNCTIONS.borrow().contains(&call.funcid)) {
                let is_last = (*entry).rtekind == pg_sys::RTEKind::RTE_RELATION && ScanKind::of(&*entry).runs_last();
                entry_point(|| place(root, rel, restriction, is_last));
            }
        }
    }
    if let Some(next) = NEXT_PATHS.get() {
        next(root, rel, index, entry);
    }
}

/// Paths have their costs by now, so a qual's cost only decides its turn. Ours runs before any that could fail on
/// a hidden row or reveal it, and after the cheaper ones that cannot.
unsafe fn place(root: *mut PlannerInfo, rel: *mut RelOptInfo, ours: *mut RestrictInfo, is_last: bool) {
    (*ours).security_level = if is_last { u32::MAX } else { 0 };
    // For a few rows from an index, finding the best turn would cost more than it saves.
    let is_look_up = |path: *mut pg_sys::Path| (*path).type_ == NodeTag::T_IndexPath && (*path).total_cost < 100.0;
    if is_last || list::pointers((*rel).pathlist).all(is_look_up) {
        (*ours).eval_cost = cost(if is_last { 11.0 * pg_sys::cpu_operator_cost } else { 0.0 });
        return;
    }
    let others = list::pointers::<RestrictInfo>((*rel).baserestrictinfo).chain(list::pointers((*rel).joininfo));
    let risky = others.filter(|&other| other != ours && pg_sys::contain_leaked_vars((*other).clause.cast()));
    let costs = risky.map(|other| {
        let mut its = pg_sys::QualCost::default();
        pg_sys::cost_qual_eval_node(&mut its, other.cast(), root);
        its.per_tuple
    });
    let cheapest = costs.fold(if (*rel).has_eclass_joins { 0.0 } else { 9.0 * pg_sys::cpu_operator_cost }, f64::min);
    (*ours).eval_cost = cost(cheapest);
}

/// Just ahead of any qual that costs this much for each row.
fn cost(per_row: f64) -> pg_sys::QualCost {
    pg_sys::QualCost { startup: 0.0, per_tuple: per_row - 1e-9 }
}

/// What a planner support function returns: its request, or null to leave the matter to the planner.
struct Answer(*mut pg_sys::SupportRequestSelectivity);

// SAFETY: the planner takes any pointer back that it passed in, or a null one.
unsafe impl ToSql for Answer {
    fn writes(type_oid: Oid) -> bool {
        type_oid == pg_sys::INTERNALOID
    }

    fn to_sql(&self) -> Option<Datum> {
        Some(self.0.into())
    }
}

/// Tells the planner that a qual keeps nearly every row. Left to itself it would expect a third.
fn planner_support(call: &Call) -> Result<Answer> {
    // SAFETY: only the planner calls a function that returns `internal`, and with a request node.
    let request = call.datum(0).and_then(|node| unsafe {
        list::node_as::<pg_sys::SupportRequestSelectivity>(
            node.cast_mut_ptr::<pg_sys::Node>(),
            NodeTag::T_SupportRequestSelectivity,
        )
    });
    Ok(Answer(request.map_or(null_mut(), |request| {
        request.selectivity = 1.0;
        request
    })))
}

sql_functions!(planner_support);

/// Lends out the row that a qual which acts is being asked about, with its table. None if the table is gone.
pub fn with_scanned_row<R>(call: &Call, work: impl FnOnce(&Table, &Row) -> R) -> Result<Option<R>> {
    // No expression in SQL has this type, so the call is one that this file made.
    if call.type_of(Signature::GUARD) != pg_sys::INTERNALOID {
        return Err(Call::wrong_context("by a plan of pg_ttl's making"));
    }
    let (table, place) = (call.require(Signature::TABLE)?, call.require(Signature::PLACE)?);
    // SAFETY: the scan has found the row at this place visible, and keeps its page pinned.
    let lend = |table: &Table| unsafe { heap::with_row_at(table, place, |row| work(table, row)) };
    Ok(Table::open(table, Mode::RowExclusive, lend).flatten())
}
