//! Walks an index in order of expiry. An index only suggests blocks: every row is checked in the table.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, IndexScanDesc, Oid, ScanDirection};

use crate::base::time::{Micros, NEVER};
use crate::pg::compat;
use crate::pg::ffi::{self, guarded};
use crate::pg::heap::{Row, RowReader, Tid};
use crate::pg::lock::{self, Mode};
use crate::pg::table::Table;

/// An index on a policy's time column, or on its expiry expression. Either way the key is passed by value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpiryIndex {
    pub oid: Oid,
    pub on_column: bool,
}

/// A key that a walk has passed, for the next to start after.
pub type Position = u64;

pub struct Walk<'a> {
    scan: IndexScanDesc,
    direction: ScanDirection::Type,
    /// None where the key is the expiry itself.
    reader: Option<&'a RowReader>,
    table: &'a Table,
}

impl<'a> Walk<'a> {
    /// None if the index is locked or gone.
    pub fn begin(table: &'a Table, index: ExpiryIndex, reader: &'a RowReader, after: Option<Position>) -> Option<Self> {
        if !lock::try_table(index.oid, Mode::AccessShare) {
            return None;
        }
        let reader = index.on_column.then_some(reader);
        // Counts of 0 or less never expire, and zero has the same bits in every numeric type.
        let after = after.or(reader.filter(|reader| reader.reader.time.is_number()).map(|_| 0));
        // SAFETY: the index is a locked B-tree of this table, and a position is a key that came from it.
        unsafe {
            let relation = pg_sys::try_relation_open(index.oid, 0).as_mut()?;
            let mut key = pg_sys::ScanKeyData::default();
            if let Some(position) = after {
                let (strategy, key_type) = (pg_sys::BTGreaterStrategyNumber as u16, *relation.rd_opcintype);
                let operator = pg_sys::get_opfamily_member(*relation.rd_opfamily, key_type, key_type, strategy as i16);
                pg_sys::ScanKeyInit(&mut key, 1, strategy, pg_sys::get_opcode(operator), Datum::from(position));
            } else {
                key.sk_flags = (pg_sys::SK_ISNULL | pg_sys::SK_SEARCHNOTNULL) as i32;
                key.sk_attno = 1;
            }
            let descending = *relation.rd_indoption & pg_sys::INDOPTION_DESC as i16 != 0;
            let scan = compat::begin_index_scan(table.relation, relation, pg_sys::GetActiveSnapshot(), 1);
            (*scan).xs_want_itup = true;
            pg_sys::index_rescan(scan, &mut key, 1, null_mut(), 0);
            let direction =
                if descending { ScanDirection::BackwardScanDirection } else { ScanDirection::ForwardScanDirection };
            Some(Self { scan, direction, reader, table })
        }
    }

    /// Visits entries, whether or not their rows are still there, until `visit` returns false. It may not panic.
    pub fn entries(&mut self, mut visit: impl FnMut(Position, Micros, Tid) -> bool) {
        // SAFETY: the scan returns index tuples, whose first key is not null and is passed by value.
        unsafe {
            let width = compat::attribute((*(*self.scan).indexRelation).rd_att, 0).attlen;
            guarded(|| {
                while let Some(&pointer) = ffi::index_getnext_tid(self.scan, self.direction).as_ref() {
                    let tuple = (*self.scan).xs_itup;
                    let has_nulls = u32::from((*tuple).t_info) & pg_sys::INDEX_NULL_MASK != 0;
                    let nulls = if has_nulls { size_of::<pg_sys::IndexAttributeBitMapData>() } else { 0 };
                    let data = tuple.byte_add(pg_sys::MAXALIGN(size_of_val(&*tuple) + nulls));
                    let key = match width {
                        2 => Datum::from(*data.cast::<i16>()),
                        4 => Datum::from(*data.cast::<i32>()),
                        _ => Datum::from(*data.cast::<i64>()),
                    };
                    let expiry =
                        self.reader.map_or(key.value() as Micros, |reader| reader.reader.expiry(Some(key), None));
                    if !visit(key.value() as Position, expiry, Tid::of(pointer)) {
                        break;
                    }
                }
            });
        }
    }

    /// The position past all that has expired by `cutoff`, where that can be told without walking there.
    pub fn position_at(&self, cutoff: Micros) -> Option<Position> {
        self.reader.map_or(Some(cutoff), |reader| reader.reader.last_expired_instant(cutoff)).map(|key| key as Position)
    }

    pub fn table_blocks(&self) -> u32 {
        self.table.blocks()
    }

    /// The expiry of the next row that is visible.
    pub fn next_visible(&mut self, reader: &RowReader) -> Micros {
        // SAFETY: the slot is of the scanned heap, and holds the row until it is dropped.
        unsafe {
            let slot = pg_sys::table_slot_create(self.table.relation, null_mut());
            let expiry = if pg_sys::index_getnext_slot(self.scan, self.direction, slot) {
                reader.expiry(&row_in(slot))
            } else {
                NEVER
            };
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            expiry
        }
    }
}

/// The row that a heap's slot holds, valid until the slot changes.
pub unsafe fn row_in(slot: *mut pg_sys::TupleTableSlot) -> Row {
    Row::new(*pg_sys::ExecFetchSlotHeapTuple(slot, false, null_mut()), (*slot).tts_tupleDescriptor)
}

impl Drop for Walk<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: ends what `begin` began.
            unsafe {
                let index = (*self.scan).indexRelation;
                pg_sys::index_endscan(self.scan);
                pg_sys::index_close(index, Mode::AccessShare as i32);
            }
        }
    }
}
