//! Adds a condition to every scan of a table.
//!
//! The planner asks about each table that it will scan, after it has expanded views, inlined functions and listed
//! partitions. A condition added there is an ordinary filter on that scan, whatever the query's shape.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, NodeTag, Oid, PlannerInfo, RelOptInfo, RestrictInfo};

use crate::base::error::Result;
use crate::engine::plan::scan_kind::{self, ScanKind};
use crate::engine::rule::RowRule;
use crate::pg::datum::ToSql;
use crate::pg::ffi::{self, entry_point, guarded};
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::global::Global;
use crate::pg::heap;
use crate::pg::lock::Mode;
use crate::pg::table::Table;
use crate::pg::tuple::Row;
use crate::pg::{compat, list};

/// `function(table, rule, columns...)`, or if it acts, `function(table, rule, NULL::internal, ctid, columns...)`.
pub struct Condition {
    pub function: Oid,
    pub rule: Rc<RowRule>,
    /// It has effects, so it runs after all other conditions.
    pub acts: bool,
}

pub trait Conditions {
    /// A test that cannot fail, to keep other tables' cost low.
    fn is_known_plain(table: Oid) -> bool;
    fn for_scan(table: Oid, purpose: ScanKind) -> Option<Condition>;
}

static NEXT_RELATION: Global<Cell<pg_sys::get_relation_info_hook_type>> = Global::new(Cell::new(None));
static NEXT_PATHS: Global<Cell<pg_sys::set_rel_pathlist_hook_type>> = Global::new(Cell::new(None));
static NEXT_STAGE: Global<Cell<pg_sys::create_upper_paths_hook_type>> = Global::new(Cell::new(None));

/// The functions that conditions have used, and whether they act.
static FUNCTIONS: Global<RefCell<Vec<(Oid, bool)>>> = Global::new(RefCell::new(Vec::new()));

pub fn install<C: Conditions>() {
    scan_kind::install();
    // SAFETY: runs once, while the library loads.
    unsafe {
        NEXT_STAGE.set((&raw mut pg_sys::create_upper_paths_hook).replace(Some(on_stage::<C>)));
        NEXT_RELATION.set((&raw mut pg_sys::get_relation_info_hook).replace(Some(on_relation::<C>)));
        NEXT_PATHS.set((&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(on_paths)));
    }
}

/// ON CONFLICT DO UPDATE finds its row through an index, with no scan to filter.
unsafe extern "C-unwind" fn on_stage<C: Conditions>(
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
        if let Some(condition) = C::for_scan(table, ScanKind::Conflict) {
            // By now the WHERE clause is a list of conditions.
            conflict.onConflictWhere =
                pg_sys::lcons(expression(table, target as u32, &condition).cast(), conflict.onConflictWhere.cast())
                    .cast();
        }
    });
}

unsafe extern "C-unwind" fn on_relation<C: Conditions>(
    root: *mut PlannerInfo,
    table: Oid,
    has_children: bool,
    rel: *mut RelOptInfo,
) {
    if let Some(next) = NEXT_RELATION.get() {
        next(root, table, has_children, rel);
    }
    // A parent is not scanned as such: each table under it comes here in turn, with its own columns.
    if has_children || table.to_u32() < pg_sys::FirstNormalObjectId || C::is_known_plain(table) {
        return;
    }
    entry_point(|| {
        if let Some(condition) = C::for_scan(table, scan_kind::of_scan(root, rel)) {
            attach(root, rel, expression(table, (*rel).relid, &condition));
            if !FUNCTIONS.borrow().contains(&(condition.function, condition.acts)) {
                FUNCTIONS.borrow_mut().push((condition.function, condition.acts));
            }
        }
    });
}

unsafe fn expression(table: Oid, relid: u32, condition: &Condition) -> *mut pg_sys::Expr {
    guarded(|| {
        let constant = |type_oid, length: i32, value: Option<Datum>| {
            ffi::makeConst(
                type_oid,
                -1,
                Oid::INVALID,
                length,
                value.unwrap_or(Datum::from(0)),
                value.is_none(),
                length > 0,
            )
            .cast()
        };
        let column = |number, type_oid, modifier| {
            ffi::makeVar(relid as c_int, number, type_oid, modifier, Oid::INVALID, 0).cast()
        };
        let rule = ffi::cstring_to_text(condition.rule.json().as_ptr()).into();
        let row = || {
            [
                constant(pg_sys::INTERNALOID, 8, None),
                column(pg_sys::SelfItemPointerAttributeNumber as i16, pg_sys::TIDOID, -1),
            ]
        };
        let arguments = [constant(pg_sys::REGCLASSOID, 4, table.to_sql()), constant(pg_sys::TEXTOID, -1, Some(rule))]
            .into_iter()
            .chain(condition.acts.then(row).into_iter().flatten())
            .chain(condition.rule.columns().iter().map(|own| column(own.number, own.type_oid, own.declared_modifier)));
        let arguments = arguments.fold(null_mut(), |list, argument| ffi::lappend(list, argument));
        ffi::makeFuncExpr(
            condition.function,
            pg_sys::BOOLOID,
            arguments,
            Oid::INVALID,
            Oid::INVALID,
            pg_sys::CoercionForm::COERCE_EXPLICIT_CALL,
        )
        .cast()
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
    // A child's conditions are about to be replaced by its parent's, plus those in its entry's `securityQuals`, a list
    // of lists by security level. Ours goes at a level that the child has anyway: a lower one would act as a barrier,
    // and keep the user's conditions from their indexes.
    const RAISED: u32 = 1 << 30;
    let entry = *(*root).simple_rte_array.add((*rel).relid as usize);
    let link = *(*root).append_rel_array.add((*rel).relid as usize);
    let parent = *(*root).simple_rel_array.add((*link).parent_relid as usize);
    if (*entry).securityQuals.is_null() {
        let level = (*parent).baserestrict_min_security.min((*root).qual_security_level & !RAISED);
        (*entry).securityQuals = (0..=level).fold(null_mut(), |levels, _| pg_sys::lappend(levels, null_mut()));
        // The user's conditions have their levels by now. This only satisfies an assertion about the list's length.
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
            let ours = call.and_then(|call| FUNCTIONS.borrow().iter().find(|known| known.0 == call.funcid).copied());
            if let Some((_, acts)) = ours {
                entry_point(|| place(root, rel, restriction, acts));
            }
        }
    }
    if let Some(next) = NEXT_PATHS.get() {
        next(root, rel, index, entry);
    }
}

/// Paths have their costs by now, so a condition's cost only decides its turn. Ours runs before any that could fail on
/// a hidden row or reveal it, and after the cheaper ones that cannot.
unsafe fn place(root: *mut PlannerInfo, rel: *mut RelOptInfo, ours: *mut RestrictInfo, acts: bool) {
    (*ours).security_level = if acts { u32::MAX } else { 0 };
    // For a few rows from an index, finding the best turn would cost more than it saves.
    let is_look_up = |path: *mut pg_sys::Path| (*path).type_ == NodeTag::T_IndexPath && (*path).total_cost < 100.0;
    if acts || list::pointers((*rel).pathlist).all(is_look_up) {
        (*ours).eval_cost = cost(if acts { 11.0 * pg_sys::cpu_operator_cost } else { 0.0 });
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

/// Just ahead of any condition that costs this much for each row.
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
    // No expression in SQL has this type, so the call is one that `expression` made.
    if call.type_of(2) != pg_sys::INTERNALOID {
        return Err(Call::wrong_context("by a plan of pg_ttl's making"));
    }
    let (table, place) = (call.require(0)?, call.require(3)?);
    // SAFETY: the scan has found the row at this place visible, and keeps its page pinned.
    let lend = |table: &Table| unsafe { heap::with_row_at(table, place, |row| work(table, row)) };
    Ok(Table::open(table, Mode::RowExclusive, lend).flatten())
}
