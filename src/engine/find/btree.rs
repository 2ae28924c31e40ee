//! Walks an index in order of expiry. An index only suggests blocks: every row is judged in the table.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, IndexScanDesc, Oid, Relation, ScanDirection};

use crate::base::time::Micros;
use crate::engine::rule::{RowRule, Values};
use crate::pg::ffi::{self, guarded};
use crate::pg::lock::{self, Mode};
use crate::pg::table::Table;
use crate::pg::tuple::{Row, Tid};
use crate::pg::{compat, memory, xact};

/// Entries are fetched in runs under one error guard. Most walks end within the first few.
const FIRST_RUN: usize = 1;
const LONGEST_RUN: usize = 256;

/// An index on a policy's time column, or on its expiry expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpiryIndex {
    pub oid: Oid,
    pub on_column: bool,
}

impl ExpiryIndex {
    /// The position past all that has expired by `cutoff`, where that can be told without walking there.
    pub fn position_at(self, rule: &RowRule, cutoff: Micros) -> Option<Position> {
        let key = if self.on_column { rule.reader().last_expired_instant(cutoff)? } else { cutoff };
        Some(key as Position)
    }
}

/// A key that a walk has passed, for the next to start after.
pub type Position = u64;

pub struct Walk<'a> {
    scan: IndexScanDesc,
    /// The scan's, in which the index allocates as it goes.
    context: pg_sys::MemoryContext,
    direction: ScanDirection::Type,
    table: &'a Table,
    rule: &'a RowRule,
    on_column: bool,
}

/// Whether it is a valid B-tree of this heap whose first key is passed by value, so that any bits are a key.
unsafe fn is_walkable(index: Relation, table: &Table) -> bool {
    (*index).rd_index.as_ref().is_some_and(|form| form.indrelid == table.oid() && form.indisvalid)
        && table.has_heap()
        && (*(*index).rd_rel).relam == pg_sys::BTREE_AM_OID
        && compat::attribute((*index).rd_att, 0).attbyval
        && pg_sys::get_typbyval(*(*index).rd_opcintype)
}

impl Walk<'_> {
    /// Lends out a walk under the active snapshot. None if the index is locked, gone or of another kind.
    pub fn with<R>(
        table: &Table,
        index: ExpiryIndex,
        rule: &RowRule,
        after: Option<Position>,
        work: impl FnOnce(&mut Walk) -> R,
    ) -> Option<R> {
        let (reader, on_column) = (rule.reader(), index.on_column);
        if on_column && !reader.follows_column_order() || !lock::try_table(index.oid, Mode::AccessShare) {
            return None;
        }
        let after = after.or_else(|| reader.last_count_that_never_expires().filter(|_| on_column));
        // SAFETY: the index is locked, and is scanned only once `is_walkable` has passed it.
        unsafe {
            let relation = std::ptr::from_mut(pg_sys::try_relation_open(index.oid, 0).as_mut()?);
            let result = is_walkable(relation, table).then(|| {
                let mut key = start_key(relation, after);
                let scan = compat::begin_index_scan(table.as_ptr(), relation, xact::active_snapshot(), 1);
                (*scan).xs_want_itup = true;
                pg_sys::index_rescan(scan, &mut key, 1, null_mut(), 0);
                let descending = *(*relation).rd_indoption & pg_sys::INDOPTION_DESC as i16 != 0;
                let direction =
                    if descending { ScanDirection::BackwardScanDirection } else { ScanDirection::ForwardScanDirection };
                let result =
                    work(&mut Walk { scan, context: pg_sys::CurrentMemoryContext, direction, table, rule, on_column });
                pg_sys::index_endscan(scan);
                result
            });
            pg_sys::relation_close(relation, Mode::AccessShare as i32);
            result
        }
    }

    /// Visits entries, whether or not their rows are still there, until `visit` returns false. That ends the walk.
    pub fn entries(&mut self, mut visit: impl FnMut(Position, Micros, Tid) -> bool) {
        let (mut run, mut length) = (Vec::new(), FIRST_RUN);
        loop {
            // SAFETY: the context outlasts the walk.
            unsafe { memory::within(self.context, || self.fetch(&mut run, length)) };
            for &(key, place) in &run {
                let expiry = if self.on_column {
                    // SAFETY: a rule that follows its column's order reads that by value.
                    unsafe { self.rule.reader().expiry(Values::of_time(Some(key))) }
                } else {
                    key.value() as Micros
                };
                if !visit(key.value() as Position, expiry, place) {
                    return;
                }
            }
            if run.len() < length {
                return;
            }
            length = (length * 2).min(LONGEST_RUN);
        }
    }

    fn fetch(&mut self, run: &mut Vec<(Datum, Tid)>, most: usize) {
        run.clear();
        run.reserve(most);
        // SAFETY: the scan returns index tuples, whose first key is not null and is passed by value.
        unsafe {
            let width = compat::attribute((*(*self.scan).indexRelation).rd_att, 0).attlen;
            guarded(|| {
                while run.len() < most {
                    let Some(&pointer) = ffi::index_getnext_tid(self.scan, self.direction).as_ref() else { break };
                    let data = compat::index_tuple_data((*self.scan).xs_itup);
                    let key = match width {
                        8 => Datum::from(*data.cast::<i64>()),
                        4 => Datum::from(*data.cast::<i32>()),
                        2 => Datum::from(*data.cast::<i16>()),
                        _ => Datum::from(*data.cast::<i8>()),
                    };
                    run.push((key, Tid::of(pointer)));
                }
            });
        }
    }

    /// Lends out the next row that is visible.
    pub fn next_visible<R>(&mut self, visit: impl FnOnce(&Row) -> R) -> Option<R> {
        // SAFETY: the slot is of the scanned heap, and holds the row until it is dropped.
        unsafe {
            let slot = pg_sys::table_slot_create(self.table.as_ptr(), null_mut());
            let found = memory::within(self.context, || pg_sys::index_getnext_slot(self.scan, self.direction, slot));
            let result = found.then(|| visit(&Row::in_slot(slot, self.table.as_ptr())));
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            result
        }
    }
}

/// Greater than `after`, or else not null.
unsafe fn start_key(index: Relation, after: Option<Position>) -> pg_sys::ScanKeyData {
    let mut key = pg_sys::ScanKeyData::default();
    if let Some(position) = after {
        let (strategy, key_type) = (pg_sys::BTGreaterStrategyNumber as u16, *(*index).rd_opcintype);
        let operator = pg_sys::get_opfamily_member(*(*index).rd_opfamily, key_type, key_type, strategy as i16);
        pg_sys::ScanKeyInit(&mut key, 1, strategy, pg_sys::get_opcode(operator), Datum::from(position));
    } else {
        key.sk_flags = (pg_sys::SK_ISNULL | pg_sys::SK_SEARCHNOTNULL) as i32;
        key.sk_attno = 1;
    }
    key
}
