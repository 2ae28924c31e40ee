//! Running a Query tree, where SPI would need its text.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use pgrx::pg_sys::{self, Datum, ParamListInfo, PlanState, Query, QueryEnvironment, TupleTableSlot};

use crate::pg::ffi::guarded;
use crate::pg::{list, memory};

/// One statement that needs no rewriting. No hook hears of it. `environment` is null or valid.
pub unsafe fn analyze(sql: &CStr, environment: *mut QueryEnvironment) -> *mut Query {
    let state = pg_sys::make_parsestate(null_mut());
    (*state).p_sourcetext = sql.as_ptr();
    (*state).p_queryEnv = environment;
    let raw = list::pointers(pg_sys::pg_parse_query(sql.as_ptr())).next().expect("one statement");
    pg_sys::transformTopLevelStmt(state, raw)
}

/// ExecProcNode, in the memory context of the node's query. None at the end.
pub unsafe fn next_row(node: *mut PlanState) -> Option<*mut TupleTableSlot> {
    if !(*node).chgParam.is_null() {
        pg_sys::ExecReScan(node);
    }
    let next = (*node).ExecProcNode.expect("a node has a function");
    let slot = guarded(|| next(node));
    slot.as_ref().is_some_and(|slot| u32::from(slot.tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0).then_some(slot)
}

/// Plans a rewritten SELECT, whose tables are locked and whose columns are never null, and visits its rows.
pub unsafe fn select(
    query: *mut Query,
    snapshot: pg_sys::Snapshot,
    params: ParamListInfo,
    environment: *mut QueryEnvironment,
    mut visit: impl FnMut(&[Datum]),
) {
    pg_sys::PushActiveSnapshot(snapshot);
    let plan = pg_sys::pg_plan_query(query, null(), 0, params);
    let (snapshot, nowhere) = (pg_sys::GetActiveSnapshot(), pg_sys::CreateDestReceiver(pg_sys::CommandDest::DestNone));
    let running = pg_sys::CreateQueryDesc(plan, c"".as_ptr(), snapshot, null_mut(), nowhere, params, environment, 0);
    pg_sys::standard_ExecutorStart(running, 0);
    memory::within((*(*running).estate).es_query_cxt, || {
        let columns = (*(*running).tupDesc).natts;
        while let Some(slot) = next_row((*running).planstate) {
            pg_sys::slot_getsomeattrs(slot, columns);
            visit(std::slice::from_raw_parts((*slot).tts_values, columns as usize));
        }
    });
    pg_sys::standard_ExecutorFinish(running);
    pg_sys::standard_ExecutorEnd(running);
    pg_sys::FreeQueryDesc(running);
    pg_sys::PopActiveSnapshot();
}
