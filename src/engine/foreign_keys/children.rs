//! Finds the rows that refer to given rows, as an RI query would but for many at once, and with no SQL.
//!
//! It runs only the key's equality operators and their index and hash support, which none but a superuser can define.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, FmgrInfo, IndexScanDesc, Oid, Relation, TupleTableSlot};
use rustc_hash::FxHashMap;

use crate::pg::heap::BlockReader;
use crate::pg::lock::Mode;
use crate::pg::memory::{self, Scratch};
use crate::pg::syscat::{self, Column, ForeignKey};
use crate::pg::table::Table;
use crate::pg::tuple::{Row, Tid};
use crate::pg::{compat, error, list, scope, xact};

/// One column of a key.
struct Part {
    parent: i16,
    child: i16,
    /// parent = child
    operator: Oid,
    equals: FmgrInfo,
    /// For the parent's value and the child's.
    hashes: Option<[FmgrInfo; 2]>,
    collation: Oid,
}

/// A scan of an index that some of the key's columns lead.
struct Probe {
    scan: IndexScanDesc,
    keys: Vec<pg_sys::ScanKeyData>,
    /// For each scan key.
    parent_columns: Vec<i16>,
}

/// A foreign key, from one table that stores its rows.
struct Reference {
    parent: Relation,
    child: Relation,
    parent_slot: *mut TupleTableSlot,
    child_slot: *mut TupleTableSlot,
    parts: Vec<Part>,
    probe: Option<Probe>,
}

/// Keeps tables and index scans open from one question to the next, since a chain takes one for each of its rows.
pub struct Finder {
    context: pg_sys::MemoryContext,
    snapshot: pg_sys::Snapshot,
    /// For what is done with one row.
    scratch: Scratch,
    references: FxHashMap<(Oid, Oid), Option<Reference>>,
}

impl Finder {
    /// Lends out a finder that goes by the active snapshot.
    pub fn with<R>(work: impl FnOnce(&mut Self) -> R) -> R {
        Scratch::with(|memory| {
            let (context, snapshot) = (memory.context(), xact::active_snapshot());
            // SAFETY: the finder is dropped first.
            let scratch = unsafe { Scratch::under(context) };
            let mut finder = Self { context, snapshot, scratch, references: FxHashMap::default() };
            let result = scope::lending(|| work(&mut finder));
            // SAFETY: each is open. After an error the abort closes them.
            finder.references.into_values().flatten().for_each(|reference| unsafe { reference.close() });
            result
        })
    }

    /// Shows `visit` each row of `child` that refers to one of `parents` by the constraint, with that parent's index. It
    /// returns whether it wants more of that parent's. Nothing is found by a key that does not compare by plain equality.
    pub fn children(
        &mut self,
        constraint: Oid,
        child: Oid,
        parents: &[Tid],
        mut visit: impl FnMut(usize, &Row) -> bool,
    ) {
        let (context, snapshot) = (self.context, self.snapshot);
        // SAFETY: the context and the snapshot outlast the finder, and with it the reference.
        unsafe {
            let open = || memory::within(context, || Reference::open(constraint, child, snapshot));
            let Some(reference) = self.references.entry((constraint, child)).or_insert_with(open) else { return };
            if reference.probe.is_none() {
                return reference.by_hashing(parents, snapshot, visit);
            }
            for (at, &parent) in parents.iter().enumerate() {
                error::check_for_interrupts();
                memory::within(context, || reference.by_index(parent, snapshot, &self.scratch, |row| visit(at, row)));
            }
        }
    }
}

unsafe fn function(oid: Oid) -> FmgrInfo {
    let mut function = FmgrInfo::default();
    pg_sys::fmgr_info(oid, &mut function);
    function
}

impl Part {
    /// None if a value would need a cast, or the two columns' collations disagree on what is equal.
    unsafe fn new((parent, child): (&Column, &Column), operator: Oid) -> Option<Self> {
        let ([mut left, mut right], [mut left_hash, mut right_hash]) = ([Oid::INVALID; 2], [Oid::INVALID; 2]);
        pg_sys::op_input_types(operator, &mut left, &mut right);
        let is_exact = |collation| collation == Oid::INVALID || pg_sys::get_collation_isdeterministic(collation);
        let fits = pg_sys::op_mergejoinable(operator, parent.type_oid)
            && pg_sys::IsBinaryCoercible(parent.type_oid, left)
            && pg_sys::IsBinaryCoercible(child.type_oid, right)
            && (parent.collation == child.collation || is_exact(parent.collation) && is_exact(child.collation));
        let can_hash = pg_sys::op_hashjoinable(operator, parent.type_oid)
            && pg_sys::get_op_hash_functions(operator, &mut left_hash, &mut right_hash);
        fits.then(|| Self {
            parent: parent.number,
            child: child.number,
            operator,
            equals: function(pg_sys::get_opcode(operator)),
            hashes: can_hash.then(|| [left_hash, right_hash].map(|hash| function(hash))),
            collation: child.collation,
        })
    }

    /// For the index's column of this number, if that orders the child's column as the key compares it.
    unsafe fn scan_key(&self, index: Relation, number: usize) -> Option<pg_sys::ScanKeyData> {
        let (form, commuted) = (&*(*index).rd_index, pg_sys::get_commutator(self.operator));
        let equal = pg_sys::BTEqualStrategyNumber;
        let fits = form.indkey.values.as_slice(form.indnkeyatts as usize)[number] == self.child
            && *(*index).rd_indcollation.add(number) == self.collation
            && pg_sys::get_op_opfamily_strategy(commuted, *(*index).rd_opfamily.add(number)) == equal as i32;
        let (mut key, [mut left, mut right]) = (pg_sys::ScanKeyData::default(), [Oid::INVALID; 2]);
        pg_sys::op_input_types(self.operator, &mut left, &mut right);
        (fits && right == *(*index).rd_opcintype.add(number)).then(|| {
            let (column, test) = (number as i16 + 1, pg_sys::get_opcode(commuted));
            pg_sys::ScanKeyEntryInitialize(
                &mut key,
                0,
                column,
                equal as u16,
                left,
                self.collation,
                test,
                Datum::from(0),
            );
            key
        })
    }
}

impl Reference {
    unsafe fn open(constraint: Oid, child: Oid, snapshot: pg_sys::Snapshot) -> Option<Self> {
        let key = ForeignKey::of(constraint)?;
        let has_heap = |table| Table::open(table, Mode::AccessShare, Table::has_heap) == Some(true);
        if !has_heap(key.parent) || !has_heap(child) {
            return None;
        }
        let part = |&(parent, own, operator): &(i16, i16, Oid)| {
            let own = Column::named(child, &Column::numbered(key.child, own)?.name)?;
            Part::new((&Column::numbered(key.parent, parent)?, &own), operator)
        };
        let parts: Vec<Part> = key.columns.iter().map(part).collect::<Option<_>>()?;
        let [parent, child] = [key.parent, child].map(|table| pg_sys::table_open(table, pg_sys::NoLock as i32));
        let [parent_slot, child_slot] = [parent, child].map(|table| pg_sys::table_slot_create(table, null_mut()));
        Some(Self { probe: Self::probe(child, &parts, snapshot), parent, child, parent_slot, child_slot, parts })
    }

    /// By the index that most of the key's columns lead.
    unsafe fn probe(table: Relation, parts: &[Part], snapshot: pg_sys::Snapshot) -> Option<Probe> {
        let leading = |oid: Oid| {
            let index = pg_sys::index_open(oid, Mode::AccessShare as i32);
            let (form, mut keys) = (&*(*index).rd_index, Vec::new());
            // An index that leaves out only null keys would do too, and is common.
            let is_whole = list::pointers::<pg_sys::Node>(pg_sys::RelationGetIndexPredicate(index)).all(|test| {
                syscat::tested_for_value(test).is_some_and(|column| parts.iter().any(|part| part.child == column))
            });
            if form.indisvalid && !form.indcheckxmin && (*(*index).rd_rel).relam == pg_sys::BTREE_AM_OID && is_whole {
                let key = |number| parts.iter().find_map(|part| Some((part.scan_key(index, number)?, part.parent)));
                keys.extend((0..form.indnkeyatts as usize).map_while(key));
            }
            pg_sys::index_close(index, pg_sys::NoLock as i32);
            (!keys.is_empty()).then_some((oid, keys))
        };
        let (index, keys) =
            list::oids(pg_sys::RelationGetIndexList(table)).filter_map(leading).max_by_key(|it| it.1.len())?;
        let scan =
            compat::begin_index_scan(table, pg_sys::index_open(index, pg_sys::NoLock as i32), snapshot, keys.len());
        let (keys, parent_columns) = keys.into_iter().unzip();
        Some(Probe { scan, keys, parent_columns })
    }

    unsafe fn close(self) {
        [self.parent_slot, self.child_slot].into_iter().for_each(|slot| pg_sys::ExecDropSingleTupleTableSlot(slot));
        if let Some(Probe { scan, .. }) = self.probe {
            let index = (*scan).indexRelation;
            pg_sys::index_endscan(scan);
            pg_sys::index_close(index, pg_sys::NoLock as i32);
        }
        [self.parent, self.child].into_iter().for_each(|table| pg_sys::table_close(table, pg_sys::NoLock as i32));
    }

    /// The row lasts until the next call.
    unsafe fn parent_at(&self, place: Tid, snapshot: pg_sys::Snapshot) -> Option<Row> {
        // The server takes the invalid block number for a request to extend the table.
        let is_found = place.block() != pg_sys::InvalidBlockNumber
            && pg_sys::table_tuple_fetch_row_version(self.parent, &mut place.pointer(), snapshot, self.parent_slot);
        is_found.then(|| Row::in_slot(self.parent_slot, self.parent))
    }

    unsafe fn refers(&mut self, child: &Row, parent: &Row) -> bool {
        self.parts.iter_mut().all(|part| {
            let equals = |(a, b)| pg_sys::FunctionCall2Coll(&mut part.equals, part.collation, a, b).value() as u8 != 0;
            parent.datum(part.parent).zip(child.datum(part.child)).is_some_and(equals)
        })
    }

    unsafe fn by_index(
        &mut self,
        parent: Tid,
        snapshot: pg_sys::Snapshot,
        scratch: &Scratch,
        mut visit: impl FnMut(&Row) -> bool,
    ) {
        let (Some(parent), Some(probe)) = (self.parent_at(parent, snapshot), &mut self.probe) else { return };
        for (key, &column) in probe.keys.iter_mut().zip(&probe.parent_columns) {
            let Some(value) = parent.datum(column) else { return };
            key.sk_argument = value;
        }
        let (scan, is_exact) = (probe.scan, probe.keys.len() == self.parts.len());
        pg_sys::index_rescan(scan, probe.keys.as_mut_ptr(), probe.keys.len() as i32, null_mut(), 0);
        while pg_sys::index_getnext_slot(scan, pg_sys::ScanDirection::ForwardScanDirection, self.child_slot) {
            let child = Row::in_slot(self.child_slot, self.child);
            if scratch.run(|| (is_exact || self.refers(&child, &parent)) && !visit(&child)) {
                break;
            }
        }
    }

    /// None if a column is null. `side` is 0 for a parent and 1 for a child.
    unsafe fn hash(&mut self, row: &Row, side: usize) -> Option<u32> {
        self.parts.iter_mut().try_fold(0u32, |hash, part| {
            let value = row.datum([part.parent, part.child][side])?;
            let own = |hashes: &mut [FmgrInfo; 2]| pg_sys::FunctionCall1Coll(&mut hashes[side], part.collation, value);
            Some(hash.rotate_left(1) ^ part.hashes.as_mut().map_or(0, |hashes| own(hashes).value() as u32))
        })
    }

    /// Reads the child once.
    unsafe fn by_hashing(
        &mut self,
        parents: &[Tid],
        snapshot: pg_sys::Snapshot,
        mut visit: impl FnMut(usize, &Row) -> bool,
    ) {
        let mut wanted = FxHashMap::<u32, Vec<usize>>::default();
        for (at, &place) in parents.iter().enumerate() {
            if let Some(hash) = self.parent_at(place, snapshot).and_then(|parent| self.hash(&parent, 0)) {
                wanted.entry(hash).or_default().push(at);
            }
        }
        Table::open((*self.child).rd_id, Mode::AccessShare, |table| {
            let mut reader = BlockReader::new(table);
            for block in 0..reader.blocks() {
                if wanted.is_empty() {
                    break;
                }
                reader.visit(block, |child| {
                    let Some(hash) = self.hash(child, 1) else { return };
                    let Some(alike) = wanted.get_mut(&hash) else { return };
                    alike.retain(|&at| {
                        let is_its =
                            self.parent_at(parents[at], snapshot).is_some_and(|parent| self.refers(child, &parent));
                        !is_its || visit(at, child)
                    });
                    if alike.is_empty() {
                        wanted.remove(&hash);
                    }
                });
            }
        });
    }
}
