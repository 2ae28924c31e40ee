//! Runs a DELETE's twin (`plan::twin`), to learn which hidden rows its condition matches.
//!
//! The twin runs once for all of them, with the DELETE's snapshot and parameters, in a subtransaction that is always
//! rolled back. If it fails it runs once for each hidden row that the DELETE meets, and a row on which it fails again
//! is no match. So it does for a version that EvalPlanQual has fetched, which the DELETE's snapshot cannot see.

use std::cell::RefCell;
use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{self, CmdType, CommonTableExpr, CteScanState, Datum, Oid, Query, QueryDesc, QueryEnvironment};
use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::twin::Twin;
use super::running;
use crate::base::error::Result;
use crate::pg::datum::FromSql;
use crate::pg::fmgr::Call;
use crate::pg::memory::{self, Scratch};
use crate::pg::tuple::{Row, Tid};
use crate::pg::{error, guc, list, plan, syscat, xact};

type Rows = FxHashSet<(Oid, Tid)>;

/// For each twin of a statement that has been run: its rows, or None if it failed.
#[derive(Default)]
struct Known(RefCell<FxHashMap<usize, Option<Rc<Rows>>>>);

/// `call` is that of the qual on the DELETE's scan, and `row` the row that it is being asked about.
pub fn contains(call: &Call, row: &Row) -> Result<bool> {
    let wanted = (row.tuple().t_tableOid, row.tid());
    let unknown = || Call::wrong_context("by a plan of pg_ttl's making");
    // SAFETY: the query is running, since it makes the call. Node types are checked.
    unsafe {
        let query = running::query_of(call).ok_or_else(unknown)?;
        let place = call.expression().and_then(|call| list::pointers::<pg_sys::Node>(call.args).nth(3));
        let place =
            place.and_then(|node| list::node_as::<pg_sys::Var>(node, pg_sys::NodeTag::T_Var)).ok_or_else(unknown)?;
        let twin = Twin::in_plan((*query).plannedstmt, place.varno as usize).ok_or_else(unknown)?;

        if call.context() != (*(*query).estate).es_query_cxt {
            let rows = xact::with_latest_snapshot(|| run(query, twin, Some(wanted), xact::active_snapshot()))?;
            return Ok(rows.is_some_and(|rows| rows.contains(&wanted)));
        }
        let known = running::shared_state::<Known>(call);
        let all = known.0.borrow().get(&twin.number()).cloned();
        let all = all.map_or_else(|| run(query, twin, None, (*query).snapshot), Ok)?;
        known.0.borrow_mut().insert(twin.number(), all.clone());
        let rows = if all.is_some() { all } else { run(query, twin, Some(wanted), (*query).snapshot)? };
        Ok(rows.is_some_and(|rows| rows.contains(&wanted)))
    }
}

/// None if the condition fails. An error that is not the condition's, such as a cancel, is returned.
unsafe fn run(
    delete: *mut QueryDesc,
    twin: Twin,
    only: Option<(Oid, Tid)>,
    snapshot: pg_sys::Snapshot,
) -> Result<Option<Rc<Rows>>> {
    Scratch::with(|scratch| {
        scratch.run(|| {
            let inner = pg_sys::copyObjectImpl(twin.query.cast()).cast::<Query>();
            let outer = plan::analyze(
                c"SELECT a, b FROM (SELECT 0::pg_catalog.oid, '(0,0)'::pg_catalog.tid) s (a, b)",
                null_mut(),
            );
            (*list::pointers::<pg_sys::RangeTblEntry>((*outer).rtable).next().expect("the subquery")).subquery = inner;
            (*outer).cteList = pg_sys::copyObjectImpl(twin.outer_ctes.cast()).cast();
            if let Some(row) = only {
                restrict(inner, row);
            }

            let environment = if (*delete).queryEnv.is_null() { pg_sys::create_queryEnv() } else { (*delete).queryEnv };
            let ctes = [outer, inner].into_iter().flat_map(|query| list::pointers::<CommonTableExpr>((*query).cteList));
            let lent: Vec<CString> = ctes.filter_map(|cte| lend_rows(delete, &mut *cte, environment)).collect();
            let mut rows = Rows::default();
            let outcome = xact::trial(|| {
                guc::with(&[(c"client_min_messages", "error")], || {
                    plan::select(outer, snapshot, (*delete).params, environment, |values| {
                        rows.insert((Oid::from_sql(values[0]), Tid::from_sql(values[1])));
                    })
                })
            });
            lent.iter().for_each(|name| pg_sys::unregister_ENR(environment, name.as_ptr()));
            match outcome {
                Ok(()) => Ok(Some(Rc::new(rows))),
                Err(failure) if failure.code.is_about_data() => Ok(None),
                Err(failure) => Err(failure),
            }
        })
    })
}

/// Puts `ctid = ... AND tableoid = ...` before the condition.
unsafe fn restrict(query: *mut Query, (table, place): (Oid, Tid)) {
    let pointer = pg_sys::palloc(size_of::<pg_sys::ItemPointerData>()).cast::<pg_sys::ItemPointerData>();
    pointer.write(place.pointer());
    let values = [
        (
            syscat::equality_operator(pg_sys::OIDOID),
            pg_sys::makeConst(pg_sys::OIDOID, -1, Oid::INVALID, 4, table.into(), false, true),
        ),
        (
            syscat::equality_operator(pg_sys::TIDOID),
            pg_sys::makeConst(pg_sys::TIDOID, -1, Oid::INVALID, 6, Datum::from(pointer), false, false),
        ),
    ];
    for (column, (operator, value)) in list::pointers::<pg_sys::TargetEntry>((*query).targetList).zip(values) {
        let column = pg_sys::copyObjectImpl((*column).expr.cast()).cast();
        let test =
            pg_sys::make_opclause(operator, pg_sys::BOOLOID, false, column, value.cast(), Oid::INVALID, Oid::INVALID);
        (*(*query).jointree).quals = pg_sys::make_and_qual(test.cast(), (*(*query).jointree).quals);
    }
}

/// A data-modifying CTE may not run twice, so the twin's copy reads the rows that the statement's own has returned.
/// Returns the name under which they are registered.
unsafe fn lend_rows(
    delete: *mut QueryDesc,
    cte: &mut CommonTableExpr,
    environment: *mut QueryEnvironment,
) -> Option<CString> {
    if (*cte.ctequery.cast::<Query>()).commandType == CmdType::CMD_SELECT {
        return None;
    }
    let plan_name = [b"CTE ", CStr::from_ptr(cte.ctename).to_bytes()].concat();
    let subplan = list::pointers::<pg_sys::SubPlan>((*(*(*delete).plannedstmt).planTree).initPlan)
        .find(|&subplan| CStr::from_ptr((*subplan).plan_name).to_bytes() == plan_name);
    let parameter =
        subplan.and_then(|subplan| list::integers((*subplan).setParam).next()).expect("a CTE has an initplan");
    let estate = &*(*delete).estate;
    let plan = list::pointers::<pg_sys::PlanState>(estate.es_subplanstates).nth((*subplan?).plan_id as usize - 1)?;

    // The first CteScan keeps the rows for all. There is none if the planner has proved that nothing needs them.
    let store = match (*estate.es_param_exec_vals.add(parameter as usize)).value.cast_mut_ptr::<CteScanState>().as_mut()
    {
        Some(leader) => memory::within(estate.es_query_cxt, || read_to_end(leader)),
        None => pg_sys::tuplestore_begin_heap(false, false, pg_sys::work_mem),
    };
    let name = CString::new(format!("pg_ttl_cte_{parameter}")).expect("it has no NUL");
    let relation =
        pg_sys::palloc0(size_of::<pg_sys::EphemeralNamedRelationData>()).cast::<pg_sys::EphemeralNamedRelationData>();
    (*relation).md.name = pg_sys::pstrdup(name.as_ptr());
    (*relation).md.tupdesc = pg_sys::ExecGetResultType(plan);
    (*relation).md.enrtuples = pg_sys::tuplestore_tuple_count(store) as f64;
    (*relation).reldata = store.cast();
    // The list of names belongs to the environment, which may be the caller's.
    memory::within(estate.es_query_cxt, || pg_sys::register_ENR(environment, relation));
    let select = CString::new(format!("TABLE pg_ttl_cte_{parameter}")).expect("it has no NUL");
    cte.ctequery = plan::analyze(&select, environment).cast();
    Some(name)
}

/// As CteScanNext does, but through a read pointer of its own, so that each CteScan still finds every row.
unsafe fn read_to_end(leader: &mut CteScanState) -> *mut pg_sys::Tuplestorestate {
    if !leader.eof_cte {
        let own = pg_sys::tuplestore_alloc_read_pointer(leader.cte_table, pg_sys::EXEC_FLAG_REWIND as i32);
        while let Some(slot) = plan::next_row(leader.cteplanstate) {
            error::check_for_interrupts();
            pg_sys::tuplestore_select_read_pointer(leader.cte_table, own);
            pg_sys::tuplestore_puttupleslot(leader.cte_table, slot);
        }
        leader.eof_cte = true;
    }
    leader.cte_table
}
