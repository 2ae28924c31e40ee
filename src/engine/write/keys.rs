//! Finds the rows that a new row would collide with in a unique index or an exclusion constraint.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid, Relation};

use super::row::Write;
use crate::pg::lock::Mode;
use crate::pg::tuple::Row;
use crate::pg::{compat, list, memory, xact};

const MOST_COLUMNS: usize = pg_sys::INDEX_MAX_KEYS as usize;

pub struct UniqueKey {
    index: Oid,
    /// The key's columns, unless it has expressions or a predicate.
    columns: Option<Vec<i16>>,
    /// Every column that decides the key, or whether the row has one.
    inputs: Vec<i16>,
    /// For each key column, the strategy and function that say two values collide.
    tests: Vec<(u16, Oid)>,
    is_immediate: bool,
}

pub struct Conflicts<T> {
    pub rows: Vec<T>,
    /// Another transaction had to end first.
    pub waited: bool,
}

struct Values {
    datums: [Datum; MOST_COLUMNS],
    nulls: [bool; MOST_COLUMNS],
}

impl Values {
    fn new() -> Self {
        Self { datums: [Datum::from(0); MOST_COLUMNS], nulls: [false; MOST_COLUMNS] }
    }
}

impl UniqueKey {
    pub fn all(write: &Write) -> Vec<Self> {
        // SAFETY: the table is open, and its indexes are locked as the executor locks them.
        unsafe {
            let indexes = list::oids(pg_sys::RelationGetIndexList(write.data.tg_relation)).filter_map(|oid| {
                let index = pg_sys::index_open(oid, Mode::RowExclusive as i32);
                let key = Self::of(index, (*(*write.data.tg_relation).rd_att).natts as i16);
                pg_sys::index_close(index, Mode::RowExclusive as i32);
                key
            });
            indexes.collect()
        }
    }

    unsafe fn of(index: Relation, table_columns: i16) -> Option<Self> {
        let form = &*(*index).rd_index;
        if !form.indisunique && !form.indisexclusion {
            return None;
        }
        let info = &*pg_sys::BuildIndexInfo(index);
        let count = info.ii_NumIndexKeyAttrs as usize;
        let tests = (0..count).map(|i| {
            if form.indisexclusion {
                return (*info.ii_ExclusionStrats.add(i), *info.ii_ExclusionProcs.add(i));
            }
            let (equal, input) = (pg_sys::BTEqualStrategyNumber as u16, *(*index).rd_opcintype.add(i));
            (
                equal,
                pg_sys::get_opcode(pg_sys::get_opfamily_member(
                    *(*index).rd_opfamily.add(i),
                    input,
                    input,
                    equal as i16,
                )),
            )
        });

        let numbers = &info.ii_IndexAttrNumbers[..count];
        let mut used = null_mut();
        pg_sys::pull_varattnos(info.ii_Expressions.cast(), 1, &mut used);
        pg_sys::pull_varattnos(info.ii_Predicate.cast(), 1, &mut used);
        // Column 0 is the whole row.
        let uses = |column: i16| list::has_column(used, column);
        let inputs =
            (1..=table_columns).filter(|&column| numbers.contains(&column) || uses(column) || uses(0)).collect();
        let columns = (info.ii_Expressions.is_null() && info.ii_Predicate.is_null()).then(|| numbers.to_vec());
        Some(Self { index: (*index).rd_id, columns, inputs, tests: tests.collect(), is_immediate: form.indimmediate })
    }

    /// False for a deferrable constraint.
    pub fn is_immediate(&self) -> bool {
        self.is_immediate
    }

    pub fn is_set_by(&self, write: &Write) -> bool {
        write.replaced().is_none() || self.inputs.iter().any(|&column| write.changes(column))
    }

    /// What `expired` makes of each row that holds the new row's key, leaving out those that this statement wrote.
    ///
    /// It first waits for transactions that are changing such a row, as the server's own check is about to.
    pub fn conflicts<T>(&self, write: &Write, expired: impl Fn(&Row) -> Option<T>) -> Conflicts<T> {
        // SAFETY: this follows check_exclusion_or_unique_constraint.
        unsafe {
            let index = pg_sys::index_open(self.index, Mode::RowExclusive as i32);
            let form = &*(*index).rd_index;
            assert!(form.indrelid == write.table(), "the key is another table's");
            let mut values = Values::new();
            let indexed = form.indisready && self.compute(index, write, &mut values);
            let collides = indexed && (form.indnullsnotdistinct || !values.nulls[..self.tests.len()].contains(&true));
            let mut conflicts = Conflicts { rows: Vec::new(), waited: false };
            if collides {
                let scans = std::iter::repeat_with(|| self.scan(index, write, &values, &expired));
                conflicts.rows =
                    scans.inspect(|rows| conflicts.waited |= rows.is_none()).flatten().next().unwrap_or_default();
            }
            pg_sys::index_close(index, Mode::RowExclusive as i32);
            conflicts
        }
    }

    unsafe fn info(&self, index: Relation, write: &Write, estate: *mut pg_sys::EState) -> *mut pg_sys::IndexInfo {
        let known = write.expressions.indexes.borrow().iter().find(|entry| entry.0 == self.index).map(|entry| entry.1);
        known.unwrap_or_else(|| {
            let info = memory::within(write.context(), || pg_sys::BuildIndexInfo(index));
            (*info).ii_PredicateState = pg_sys::ExecPrepareQual((*info).ii_Predicate, estate);
            write.expressions.indexes.borrow_mut().push((self.index, info));
            info
        })
    }

    /// Returns false if the index's predicate leaves the row out.
    unsafe fn compute(&self, index: Relation, write: &Write, values: &mut Values) -> bool {
        let split = |value: Option<Datum>| (value.unwrap_or(Datum::from(0)), value.is_none());
        if let Some(columns) = &self.columns {
            for (i, &column) in columns.iter().enumerate() {
                (values.datums[i], values.nulls[i]) = split(write.value(column));
            }
            return true;
        }
        let inputs: Vec<_> = self.inputs.iter().map(|&column| (column as usize - 1, write.value(column))).collect();
        let (estate, slot) = write.load();
        for (i, value) in inputs {
            (*(*slot).tts_values.add(i), *(*slot).tts_isnull.add(i)) = split(value);
        }
        let (info, context) = (self.info(index, write, estate), (*estate).es_per_tuple_exprcontext);
        pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
        let indexed = pg_sys::ExecQual((*info).ii_PredicateState, context);
        if indexed {
            pg_sys::FormIndexDatum(info, slot, estate, values.datums.as_mut_ptr(), values.nulls.as_mut_ptr());
        }
        indexed
    }

    /// None if it had to wait, and must look again.
    unsafe fn scan<T>(
        &self,
        index: Relation,
        write: &Write,
        values: &Values,
        expired: impl Fn(&Row) -> Option<T>,
    ) -> Option<Vec<T>> {
        let table = write.data.tg_relation;
        let mut keys = vec![pg_sys::ScanKeyData::default(); self.tests.len()];
        for (i, (key, &(strategy, function))) in keys.iter_mut().zip(&self.tests).enumerate() {
            let flags = if values.nulls[i] { pg_sys::SK_ISNULL | pg_sys::SK_SEARCHNULL } else { 0 };
            pg_sys::ScanKeyEntryInitialize(
                key,
                flags as i32,
                i as i16 + 1,
                strategy,
                Oid::INVALID,
                *(*index).rd_indcollation.add(i),
                function,
                values.datums[i],
            );
        }
        let mut dirty =
            pg_sys::SnapshotData { snapshot_type: pg_sys::SnapshotType::SNAPSHOT_DIRTY, ..Default::default() };
        let dirty = &raw mut dirty;
        let scan = compat::begin_index_scan(table, index, dirty, keys.len());
        pg_sys::index_rescan(scan, keys.as_mut_ptr(), keys.len() as i32, null_mut(), 0);
        let slot = pg_sys::table_slot_create(table, null_mut());

        let (mut conflicts, mut busy) = (Vec::new(), None);
        while busy.is_none() && pg_sys::index_getnext_slot(scan, pg_sys::ScanDirection::ForwardScanDirection, slot) {
            let row = Row::in_slot(slot, table);
            let ours = row.own_command().is_some_and(|command| command >= (*xact::active_snapshot()).curcid);
            if ours
                || write.replaced() == Some(row.tid())
                || (*scan).xs_recheck && !self.recheck(index, write, slot, values)
            {
                continue;
            }
            let conflict = expired(&row);
            let changing = [(*dirty).xmin, (*dirty).xmax].into_iter().find(|&xid| xid != pg_sys::InvalidTransactionId);
            // A deferrable key does not wait for a live row until it is checked.
            match changing {
                Some(xid) if conflict.is_some() || (*(*index).rd_index).indimmediate => {
                    busy = Some((xid, (*dirty).speculativeToken, row.tid()))
                }
                _ => conflicts.extend(conflict),
            }
        }
        pg_sys::ExecDropSingleTupleTableSlot(slot);
        pg_sys::index_endscan(scan);

        match busy {
            None => return Some(conflicts),
            Some((xid, 0, row)) => {
                pg_sys::XactLockTableWait(xid, table, &mut row.pointer(), pg_sys::XLTW_Oper::XLTW_InsertIndexUnique)
            }
            Some((xid, token, _)) => pg_sys::SpeculativeInsertionWait(xid, token),
        }
        None
    }

    /// Whether a row that a lossy index has returned really collides.
    unsafe fn recheck(&self, index: Relation, write: &Write, slot: *mut pg_sys::TupleTableSlot, new: &Values) -> bool {
        let (estate, _) = write.load();
        (*(*estate).es_per_tuple_exprcontext).ecxt_scantuple = slot;
        let mut old = Values::new();
        pg_sys::FormIndexDatum(
            self.info(index, write, estate),
            slot,
            estate,
            old.datums.as_mut_ptr(),
            old.nulls.as_mut_ptr(),
        );
        self.tests.iter().enumerate().all(|(i, &(_, collides))| {
            !old.nulls[i]
                && pg_sys::OidFunctionCall2Coll(
                    collides,
                    *(*index).rd_indcollation.add(i),
                    old.datums[i],
                    new.datums[i],
                )
                .value() as u8
                    != 0
        })
    }
}
