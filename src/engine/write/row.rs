//! A row on its way into a table, as a BEFORE trigger sees it.

use std::cell::{OnceCell, RefCell};
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, EState, ExprState, NodeTag, Oid, TriggerData, TupleTableSlot};

use crate::base::error::Result;
use crate::base::time::Micros;
use crate::domain::rule::{Lifetime, Time};
use crate::engine::rule::{RowRule, Values};
use crate::pg::datum::ToSql;
use crate::pg::fmgr::Call;
use crate::pg::syscat::Column;
use crate::pg::tuple::{Row, Tid};
use crate::pg::{compat, ffi, list, memory};

/// What one statement keeps between its rows for evaluating a table's expressions. Most tables need none of it.
#[derive(Default)]
pub(super) struct Expressions {
    executor: OnceCell<(*mut EState, *mut TupleTableSlot)>,
    generated: RefCell<Vec<(i16, *mut ExprState)>>,
    pub indexes: RefCell<Vec<(Oid, *mut pg_sys::IndexInfo)>>,
}

/// The trigger's state: the engine's, and its caller's.
struct TriggerState<T> {
    expressions: Expressions,
    kept: T,
}

pub struct Write<'a> {
    pub(super) expressions: &'a Expressions,
    pub(super) data: &'a TriggerData,
    /// Lasts as long as the statement.
    context: pg_sys::MemoryContext,
    /// Lasts as long as the call.
    row_context: pg_sys::MemoryContext,
    tuple: pg_sys::HeapTuple,
    old: Option<Row>,
}

impl<'a> Write<'a> {
    /// Also returns what `begin` made of the table's OID, at the first row that the statement wrote there.
    pub fn of<T: 'static>(call: &'a Call, begin: impl FnOnce(Oid) -> Result<T>) -> Result<(Self, &'a T)> {
        // SAFETY: the node's type is checked, and with it which tuples are set.
        unsafe {
            let data = list::node_as::<TriggerData>((*call.as_ptr()).context, NodeTag::T_TriggerData).filter(|data| {
                let event = data.tg_event & pg_sys::TRIGGER_EVENT_OPMASK;
                data.tg_event & pg_sys::TRIGGER_EVENT_TIMINGMASK == pg_sys::TRIGGER_EVENT_BEFORE
                    && data.tg_event & pg_sys::TRIGGER_EVENT_ROW != 0
                    && [pg_sys::TRIGGER_EVENT_INSERT, pg_sys::TRIGGER_EVENT_UPDATE].contains(&event)
            });
            let data = data.ok_or_else(|| Call::wrong_context("before each inserted or updated row"))?;
            let updating = data.tg_event & pg_sys::TRIGGER_EVENT_OPMASK == pg_sys::TRIGGER_EVENT_UPDATE;
            let statement = call.state(|| {
                Ok(TriggerState { expressions: Expressions::default(), kept: begin((*data.tg_relation).rd_id)? })
            })?;
            let write = Self {
                expressions: &statement.expressions,
                context: call.context(),
                row_context: call.result_context(),
                tuple: if updating { data.tg_newtuple } else { data.tg_trigtuple },
                old: updating.then(|| Row::stored(*data.tg_trigtuple, data.tg_relation)),
                data,
            };
            Ok((write, &statement.kept))
        }
    }

    pub fn table(&self) -> Oid {
        // SAFETY: the table is open throughout the call.
        unsafe { (*self.data.tg_relation).rd_id }
    }

    fn description(&self) -> pg_sys::TupleDesc {
        // SAFETY: the table is open throughout the call.
        unsafe { (*self.data.tg_relation).rd_att }
    }

    fn attribute(&self, column: i16) -> &pg_sys::FormData_pg_attribute {
        // SAFETY: the column is in range.
        unsafe {
            assert!(column > 0 && i32::from(column) <= (*self.description()).natts);
            compat::attribute(self.description(), column as usize - 1)
        }
    }

    fn row(&self) -> Row {
        // SAFETY: the tuple lasts for the call.
        unsafe { Row::new(*self.tuple, self.description()) }
    }

    /// The row that an UPDATE replaces.
    pub fn old_row(&self) -> Option<&Row> {
        self.old.as_ref()
    }

    /// The expiry that the row will be stored with.
    pub fn expiry(&self, rule: &RowRule) -> Micros {
        let value = |column: &Column| {
            assert!(self.attribute(column.number).atttypid == column.type_oid);
            self.value(column.number)
        };
        let columns = rule.columns();
        // SAFETY: the types are checked above.
        unsafe {
            rule.reader()
                .expiry(Values { time: value(&columns.time), lifetime: columns.lifetime.as_ref().and_then(value) })
        }
    }

    /// The version that an UPDATE replaces.
    pub(super) fn replaced(&self) -> Option<Tid> {
        self.old.as_ref().map(Row::tid)
    }

    /// A column's value as it will be stored. The server computes generated columns only after BEFORE triggers.
    pub(super) fn value(&self, column: i16) -> Option<Datum> {
        if self.attribute(column).attgenerated == 0 {
            return self.row().datum(column);
        }
        // SAFETY: the expression is the table's own, prepared for the statement's life, and reads a slot of the table.
        unsafe {
            let (estate, _) = self.load();
            let known = self.expressions.generated.borrow().iter().find(|entry| entry.0 == column).map(|entry| entry.1);
            let expression = known.unwrap_or_else(|| {
                let prepared = memory::within(self.context, || {
                    pg_sys::ExecPrepareExpr(
                        pg_sys::build_column_default(self.data.tg_relation, column.into()).cast(),
                        estate,
                    )
                });
                self.expressions.generated.borrow_mut().push((column, prepared));
                prepared
            });
            let mut null = false;
            let value = pg_sys::ExecEvalExpr(expression, (*estate).es_per_tuple_exprcontext, &mut null);
            (!null).then_some(value)
        }
    }

    /// An executor whose scan slot holds the new row, generated columns aside.
    pub(super) unsafe fn load(&self) -> (*mut EState, *mut TupleTableSlot) {
        let (estate, slot) = *self.expressions.executor.get_or_init(|| {
            memory::within(self.context, || {
                let estate = pg_sys::CreateExecutorState();
                pg_sys::MakePerTupleExprContext(estate);
                // A copy, since nobody will be there to release a reference to the table's own.
                let description = pg_sys::CreateTupleDescCopyConstr(self.description());
                (estate, pg_sys::MakeSingleTupleTableSlot(description, &raw const pg_sys::TTSOpsVirtual))
            })
        });
        pg_sys::ExecClearTuple(slot);
        pg_sys::heap_deform_tuple(self.tuple, self.description(), (*slot).tts_values, (*slot).tts_isnull);
        pg_sys::ExecStoreVirtualTuple(slot);
        (*slot).tts_tableOid = self.table();
        (*(*estate).es_per_tuple_exprcontext).ecxt_scantuple = slot;
        (estate, slot)
    }

    pub(super) fn context(&self) -> pg_sys::MemoryContext {
        self.context
    }

    /// Always true of an INSERT.
    pub fn changes(&self, column: i16) -> bool {
        let Some(old) = &self.old else { return true };
        let attribute = self.attribute(column);
        match (old.datum(column), self.value(column)) {
            (Some(old), Some(new)) if old == new => false,
            (Some(_), Some(_)) if attribute.attbyval => true,
            // SAFETY: both are values of this column.
            (Some(old), Some(new)) => unsafe {
                !ffi::guarded(|| ffi::datum_image_eq(old, new, false, attribute.attlen.into()))
            },
            (old, new) => old.is_some() != new.is_some(),
        }
    }

    pub fn is_insert(&self) -> bool {
        self.old.is_none()
    }

    /// Whether the column is given a value, as it always is by an INSERT. None if an UPDATE's executor does not say.
    pub fn assigns(&self, column: i16) -> Option<bool> {
        let assigned = self.data.tg_updatedcols;
        if self.is_insert() {
            return Some(true);
        }
        // SAFETY: the set is that of the columns which this UPDATE assigns.
        (!assigned.is_null()).then(|| unsafe { list::has_column(assigned, column) })
    }

    /// The time that the row has now. None if it is null.
    pub fn stamp_of(&self, rule: &RowRule) -> Option<Micros> {
        match rule.time(&self.row()) {
            Time::At(time) => Some(time),
            Time::Absent | Time::Unreadable => None,
        }
    }

    /// Sets the time column of an `expire_after` rule.
    pub fn stamp(&mut self, rule: &RowRule, now: Micros) {
        let column = &rule.columns().time;
        assert!(self.attribute(column.number).atttypid == column.type_oid);
        let time = rule.reader().stamp_for(now).expect("the rule has been checked");
        // A column of lower precision is rounded up, so that no row expires early.
        let step = if (0..6).contains(&column.type_modifier) { 10i64.pow(6 - column.type_modifier as u32) } else { 1 };
        // SAFETY: `stamp_for` has an answer only for a column of timestamps.
        unsafe { self.set(column.number, Some(time.saturating_add((-time).rem_euclid(step)).into())) }
    }

    /// Gives an updated row the time that it had.
    pub fn restore_stamp(&mut self, rule: &RowRule) {
        let column = rule.columns().time.number;
        if let (Some(old), true) = (&self.old, self.changes(column)) {
            // SAFETY: the value is this column's.
            unsafe { self.set(column, old.datum(column)) }
        }
    }

    unsafe fn set(&mut self, column: i16, value: Option<Datum>) {
        let (column, datum, null) =
            (&mut i32::from(column), &mut value.unwrap_or(Datum::from(0)), &mut value.is_none());
        self.tuple = memory::within(self.row_context, || {
            pg_sys::heap_modify_tuple_by_cols(self.tuple, self.description(), 1, column, datum, null)
        });
    }

    pub fn lifetime(&self, rule: &RowRule) -> Lifetime {
        let Some(column) = &rule.columns().lifetime else { return Lifetime::Absent };
        assert!(self.attribute(column.number).atttypid == column.type_oid);
        // SAFETY: the type is checked above.
        self.value(column.number).map_or(Lifetime::Absent, |value| unsafe { rule.reader().lifetime(value) })
    }

    /// The trigger's result.
    pub fn finish(self) -> TriggerResult<'a> {
        TriggerResult(self.tuple, PhantomData)
    }
}

/// A trigger returns a null pointer, and never NULL.
pub struct TriggerResult<'a>(pg_sys::HeapTuple, PhantomData<&'a Call>);

impl TriggerResult<'_> {
    pub const NOTHING: Self = Self(null_mut(), PhantomData);
}

// SAFETY: a BEFORE trigger returns the row to write, or a null pointer.
unsafe impl ToSql for TriggerResult<'_> {
    fn writes(type_oid: Oid) -> bool {
        type_oid == pg_sys::TRIGGEROID
    }

    fn to_sql(&self) -> Option<Datum> {
        Some(self.0.into())
    }
}
