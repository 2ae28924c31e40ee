//! The rows that are written to a table which has no write trigger.
//!
//! A trigger would lock each row before it is updated, at a cost in time and WAL. So an UPDATE gets a WITH CHECK OPTION
//! that is always true (`plan::checks`). The server evaluates it for the finished row on every path: ON CONFLICT, MERGE
//! and a move between partitions. Of an INSERT only the last row is looked at, which costs next to nothing.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, CmdType, ModifyTableState, NodeTag, Oid, QueryDesc, ResultRelInfo, TupleTableSlot};

use crate::base::error::Result;
use crate::engine::running;
use crate::pg::fmgr::Call;
use crate::pg::list;
use crate::pg::tuple::Row;

/// A row that is being updated.
pub struct Update<'a> {
    query: *mut QueryDesc,
    new: *mut TupleTableSlot,
    _call: &'a Call,
}

unsafe fn is_filled(slot: *mut TupleTableSlot) -> bool {
    slot.as_ref().is_some_and(|slot| u32::from(slot.tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0)
}

unsafe fn with_row<R>(slot: *mut TupleTableSlot, work: impl FnOnce(&Row) -> R) -> R {
    work(&Row::new(*pg_sys::ExecFetchSlotHeapTuple(slot, false, null_mut()), (*slot).tts_tupleDescriptor))
}

impl<'a> Update<'a> {
    /// `call` is that of the check.
    pub fn of(call: &'a Call) -> Result<Self> {
        let query = running::query_of(call);
        // No expression in SQL has this type, so the call is one that `plan::checks` made.
        let (Some(query), pg_sys::INTERNALOID) = (query, call.type_of(0)) else {
            return Err(Call::wrong_context("by a plan of pg_ttl's making"));
        };
        // SAFETY: ExecWithCheckOptions evaluates the check in this context, with the new row as its scan tuple.
        Ok(Self { query, new: unsafe { (*(*(*query).estate).es_per_tuple_exprcontext).ecxt_scantuple }, _call: call })
    }

    /// The table that is to store the row.
    pub fn table(&self) -> Oid {
        // SAFETY: the slot lasts for the call.
        unsafe { (*self.new).tts_tableOid }
    }

    pub fn with_new_row<R>(&self, work: impl FnOnce(&Row) -> R) -> R {
        // SAFETY: the slot lasts for the call.
        unsafe { with_row(self.new, work) }
    }

    /// Visits the row that each of the statement's ModifyTable nodes has last fetched for updating, with its table. The
    /// one that this row replaces is among them.
    pub fn old_rows(&self, mut visit: impl FnMut(Oid, &Row)) {
        // SAFETY: node types are checked, and each slot is of its ResultRelInfo's relation.
        unsafe {
            let estate = &*(*self.query).estate;
            let nodes = list::pointers(estate.es_auxmodifytables).chain([(*self.query).planstate]);
            let mut visit = |target: *mut ResultRelInfo, slot: *mut TupleTableSlot| {
                let table = (*target).ri_RelationDesc;
                if is_filled(slot) && (*table).rd_tableam == pg_sys::GetHeapamTableAmRoutine() {
                    visit((*table).rd_id, &Row::in_slot(slot, table));
                }
            };
            for node in nodes.filter_map(|node| list::node_as::<ModifyTableState>(node, NodeTag::T_ModifyTableState)) {
                if node.operation != CmdType::CMD_INSERT {
                    let target = node.resultRelInfo.add(node.mt_lastResultIndex as usize);
                    visit(target, (*target).ri_oldTupleSlot);
                    continue;
                }
                for target in list::pointers(estate.es_tuple_routing_result_relations).chain([node.resultRelInfo]) {
                    (*target).ri_onConflict.as_ref().inspect(|conflict| visit(target, conflict.oc_Existing));
                }
            }
        }
    }
}

/// The table of an INSERT that has run and has written rows.
#[inline]
pub(in crate::engine) unsafe fn inserted_table(query: *mut QueryDesc) -> Option<(Oid, *mut TupleTableSlot)> {
    let node = list::node_as::<ModifyTableState>((*query).planstate, NodeTag::T_ModifyTableState)?;
    let target = &*node.resultRelInfo;
    let has_row = node.operation == CmdType::CMD_INSERT && (*(*query).estate).es_processed > 0;
    // A virtual slot that has not been materialized may point into per-tuple memory that is gone by now.
    let owns_row = |slot: &TupleTableSlot| u32::from(slot.tts_flags) & pg_sys::TTS_FLAG_SHOULDFREE != 0;
    let slot = target.ri_newTupleSlot;
    (has_row && is_filled(slot) && owns_row(&*slot)).then(|| ((*target.ri_RelationDesc).rd_id, slot))
}

/// The last row of an INSERT.
pub struct Inserted(pub(in crate::engine) *mut TupleTableSlot);

impl Inserted {
    pub fn with_row<R>(&self, work: impl FnOnce(&Row) -> R) -> R {
        // SAFETY: it is only lent out, while its query lasts.
        unsafe { with_row(self.0, work) }
    }
}
