//! Runs a DELETE's twin (`plan::twin`), to learn which hidden rows its condition matches.
//!
//! The twin runs once for all of them, with the DELETE's snapshot and parameters, in a subtransaction that is always
//! rolled back. If it fails it runs for ever smaller ranges of places around the row in question, and a row on which it
//! fails alone is no match. It also runs alone for a version that EvalPlanQual has fetched, which the DELETE's snapshot
//! cannot see.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{self, CmdType, CommonTableExpr, CteScanState, Datum, Oid, Query, QueryDesc, QueryEnvironment};
use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::twin::{self, Twin};
use super::rule::Signature;
use super::running;
use crate::base::error::{Error, Result};
use crate::base::time::{Micros, SECOND};
use crate::pg::datum::FromSql;
use crate::pg::fmgr::Call;
use crate::pg::global::{Finally, Global};
use crate::pg::memory::{self, Scratch};
use crate::pg::tuple::{Row, Tid};
use crate::pg::{clock, error, guc, identity, list, plan, syscat, xact};

/// How long one statement goes on with runs that fail.
const PATIENCE: Micros = SECOND;

type Rows = FxHashSet<(Oid, Tid)>;

/// The places in a table that differ from `first` in their last `bits` only.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Places {
    table: Oid,
    first: Tid,
    bits: u8,
}

/// A twin's number, and what it is limited to.
type Run = (usize, Option<Places>);

/// The runs of a statement's twins.
#[derive(Default)]
struct Runs {
    /// None for a run that failed.
    results: RefCell<FxHashMap<Run, Option<Rc<Rows>>>>,
    failing_time: Cell<Micros>,
}

/// While a twin runs: its table, and whether a function that it calls has read that table.
static WATCHED: Global<Cell<Option<(Oid, bool)>>> = Global::new(Cell::new(None));

/// An application's scan of a table with hidden rows has found its first row.
#[inline]
pub fn note_scan(table: Oid) {
    if let Some((target, false)) = WATCHED.get() {
        WATCHED.set(Some((target, twin::is_same_family(table, target))));
    }
}

/// `call` is that of the qual on the DELETE's scan, and `row` the row that it is being asked about.
pub fn contains(call: &Call, row: &Row) -> Result<bool> {
    let wanted = (row.tuple().t_tableOid, row.tid());
    let unknown = || Call::wrong_context("by a plan of pg_ttl's making");
    // SAFETY: the query is running, since it makes the call. Node types are checked.
    unsafe {
        let query = running::query_of(call).ok_or_else(unknown)?;
        let place = call.expression().and_then(|call| list::pointers::<pg_sys::Node>(call.args).nth(Signature::PLACE));
        let place =
            place.and_then(|node| list::node_as::<pg_sys::Var>(node, pg_sys::NodeTag::T_Var)).ok_or_else(unknown)?;
        let twin = Twin::in_plan((*query).plannedstmt, place.varno as usize).ok_or_else(unknown)?;

        let around = |bits| Places { table: wanted.0, first: Tid(wanted.1 .0 >> bits << bits), bits };
        if call.context() != (*(*query).estate).es_query_cxt {
            let rows = xact::with_latest_snapshot(|| run(query, twin, Some(around(0)), xact::active_snapshot()))?;
            return Ok(rows.is_some_and(|rows| rows.contains(&wanted)));
        }
        let runs = running::shared_state::<Runs>(call);
        // Everything, 256 blocks, 16 blocks, one block, the row.
        for places in [None].into_iter().chain([24, 20, 16, 0].map(|bits| Some(around(bits)))) {
            if let Some(rows) = runs.result(query, twin, places)? {
                return Ok(rows.contains(&wanted));
            }
        }
        Ok(false)
    }
}

impl Runs {
    unsafe fn result(&self, delete: *mut QueryDesc, twin: Twin, places: Option<Places>) -> Result<Option<Rc<Rows>>> {
        let known = self.results.borrow().get(&(twin.number(), places)).cloned();
        if known.is_some() || self.failing_time.get() > PATIENCE {
            return Ok(known.flatten());
        }
        let started = clock::wall();
        let rows = run(delete, twin, places, (*delete).snapshot)?;
        self.results.borrow_mut().insert((twin.number(), places), rows.clone());
        if rows.is_none() && places.is_some() {
            self.failing_time.set(self.failing_time.get() + clock::wall() - started);
        }
        if self.failing_time.get() > PATIENCE {
            let table = syscat::name(twin.table);
            error::warn(
                Error::note(format!("this DELETE may leave hidden rows of \"{table}\" that its condition matches"))
                    .detail("The condition fails on too many others."),
            );
        }
        Ok(rows)
    }
}

/// None if the condition fails. An error that is not the condition's, such as a cancel, is returned.
unsafe fn run(
    delete: *mut QueryDesc,
    twin: Twin,
    only: Option<Places>,
    snapshot: pg_sys::Snapshot,
) -> Result<Option<Rc<Rows>>> {
    // Only a role that could dump the hidden rows gets to run its own code on them.
    if !identity::may_read_whole(twin.table) && twin.has_users_code() {
        return Ok(Some(Rc::default()));
    }
    Scratch::with(|scratch| {
        scratch.run(|| {
            let inner = pg_sys::copyObjectImpl(twin.query.cast()).cast::<Query>();
            let outer = plan::analyze(
                c"SELECT a, b FROM (SELECT 0::pg_catalog.oid, '(0,0)'::pg_catalog.tid) s (a, b)",
                null_mut(),
            );
            (*list::pointers::<pg_sys::RangeTblEntry>((*outer).rtable).next().expect("the subquery")).subquery = inner;
            (*outer).cteList = pg_sys::copyObjectImpl(twin.outer_ctes.cast()).cast();
            if let Some(places) = only {
                restrict(inner, places);
            }

            let environment = if (*delete).queryEnv.is_null() { pg_sys::create_queryEnv() } else { (*delete).queryEnv };
            let ctes = [outer, inner].into_iter().flat_map(|query| list::pointers::<CommonTableExpr>((*query).cteList));
            // The environment may be the caller's, which outlasts an error here.
            let lent = RefCell::new(Vec::<CString>::new());
            let _take_back =
                Finally(|| lent.take().iter().for_each(|name| pg_sys::unregister_ENR(environment, name.as_ptr())));
            for cte in ctes {
                let name = lend_rows(delete, &mut *cte, environment);
                lent.borrow_mut().extend(name.clone());
                if let Some(name) = name {
                    let select = CString::new([b"TABLE ", name.to_bytes()].concat()).expect("it has no NUL");
                    (*cte).ctequery = plan::analyze(&select, environment).cast();
                }
            }
            let mut rows = Rows::default();
            let select = || {
                plan::select(outer, snapshot, (*delete).params, environment, |values| {
                    rows.insert((Oid::from_sql(values[0]), Tid::from_sql(values[1])));
                });
                WATCHED.get() == Some((twin.table, true))
            };
            let quietly = || guc::with(&[(c"client_min_messages", "error")], select);
            match xact::trial(|| WATCHED.during(Some((twin.table, false)), quietly)) {
                Ok(true) => Ok(Some(Rc::default())),
                Ok(false) => Ok(Some(Rc::new(rows))),
                Err(failure) if failure.code.is_about_data() => Ok(None),
                Err(failure) => Err(failure),
            }
        })
    })
}

/// Puts `ctid BETWEEN ... AND tableoid = ...` before the condition.
unsafe fn restrict(query: *mut Query, Places { table, first, bits }: Places) {
    let place = |place: Tid| {
        let pointer = pg_sys::palloc(size_of::<pg_sys::ItemPointerData>()).cast::<pg_sys::ItemPointerData>();
        pointer.write(place.pointer());
        pg_sys::makeConst(pg_sys::TIDOID, -1, Oid::INVALID, 6, Datum::from(pointer), false, false)
    };
    let columns: Vec<_> = list::pointers::<pg_sys::TargetEntry>((*query).targetList).collect();
    let table = pg_sys::makeConst(pg_sys::OIDOID, -1, Oid::INVALID, 4, table.into(), false, true);
    for (column, operator, value) in [
        (columns[0], syscat::equality_operator(pg_sys::OIDOID), table),
        (columns[1], pg_sys::TIDGreaterEqOperator.into(), place(first)),
        (columns[1], pg_sys::TIDLessEqOperator.into(), place(Tid(first.0 + (1 << bits) - 1))),
    ] {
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
