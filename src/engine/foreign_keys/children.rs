//! Finds the rows that refer to given rows, as an RI query would but for many at once, and with no SQL.
//!
//! It runs only the key's equality operators and their index and hash support, which none but a superuser can define.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, FmgrInfo, IndexScanDesc, Oid, Relation, TupleTableSlot};
use rustc_hash::FxHashMap;

use super::key::{has_every_key, Part};
use crate::pg::heap::BlockReader;
use crate::pg::lock::Mode;
use crate::pg::memory::{self, Scratch};
use crate::pg::syscat::{Column, ForeignKey};
use crate::pg::table::Table;
use crate::pg::tuple::{Row, Tid};
use crate::pg::{compat, error, list, scope, xact};

/// With no index that suits the key, the child is hashed once it has been read this often over, unless it has more rows
/// than that.
const MOST_SCANS: u64 = 3;
const MOST_HASHED: usize = 2_000_000;
/// Roughly.
const ROWS_PER_BLOCK: u64 = 50;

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
    /// The first is in use. It goes to the back when it has shown `patience` rows of other parents for one.
    probes: Vec<Probe>,
    patience: u64,
    /// The rows of other parents that may still be read before the child is hashed. None once that has been tried.
    allowance: Option<u64>,
    /// The hash and the place of each of the child's rows, in order.
    hashed: Option<Vec<(u32, Tid)>>,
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
    /// returns whether it wants more of that parent's, and may be shown a row twice. Nothing is found by a key that does not compare by plain equality.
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
            if reference.probes.is_empty() && !reference.has_hashed_child() {
                return reference.by_scan(parents, snapshot, visit);
            }
            for (at, &parent) in parents.iter().enumerate() {
                error::check_for_interrupts();
                let mut visit = |row: &Row| visit(at, row);
                if reference.has_hashed_child() {
                    self.scratch.run(|| reference.by_hash(parent, snapshot, visit));
                    continue;
                }
                while !memory::within(context, || reference.by_index(parent, snapshot, &self.scratch, &mut visit)) {
                    reference.probes.rotate_left(1);
                    reference.patience = reference.patience.saturating_mul(2);
                }
            }
        }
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
        let probes = Self::probes(child, &parts, snapshot);
        let blocks = pg_sys::RelationGetNumberOfBlocksInFork(child, pg_sys::ForkNumber::MAIN_FORKNUM);
        let allowance = Some(MOST_SCANS * ROWS_PER_BLOCK * u64::from(blocks.max(1)));
        Some(Self { parent, child, parent_slot, child_slot, parts, probes, patience: 16, allowance, hashed: None })
    }

    /// First those that more of the key's columns lead.
    unsafe fn probes(table: Relation, parts: &[Part], snapshot: pg_sys::Snapshot) -> Vec<Probe> {
        let probe = |oid: Oid| {
            let index = pg_sys::index_open(oid, Mode::AccessShare as i32);
            let key = |number| parts.iter().find_map(|part| Some((part.scan_key(index, number)?, part.parent)));
            let (keys, parent_columns): (Vec<_>, Vec<_>) =
                (0..(*(*index).rd_index).indnkeyatts as usize).map_while(key).unzip();
            if keys.is_empty() || !has_every_key(index, parts) {
                pg_sys::index_close(index, Mode::AccessShare as i32);
                return None;
            }
            Some(Probe { scan: compat::begin_index_scan(table, index, snapshot, keys.len()), keys, parent_columns })
        };
        let mut probes: Vec<Probe> = list::oids(pg_sys::RelationGetIndexList(table)).filter_map(probe).collect();
        probes.sort_by_key(|probe| std::cmp::Reverse(probe.keys.len()));
        probes
    }

    unsafe fn close(self) {
        [self.parent_slot, self.child_slot].into_iter().for_each(|slot| pg_sys::ExecDropSingleTupleTableSlot(slot));
        for Probe { scan, .. } in self.probes {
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

    /// Returns false if it has given up on the index.
    unsafe fn by_index(
        &mut self,
        parent: Tid,
        snapshot: pg_sys::Snapshot,
        scratch: &Scratch,
        mut visit: impl FnMut(&Row) -> bool,
    ) -> bool {
        let (Some(parent), probe) = (self.parent_at(parent, snapshot), &mut self.probes[0]) else { return true };
        for (key, &column) in probe.keys.iter_mut().zip(&probe.parent_columns) {
            let Some(value) = parent.datum(column) else { return true };
            key.sk_argument = value;
        }
        let (scan, is_whole_key, mut others) = (probe.scan, probe.keys.len() == self.parts.len(), 0);
        pg_sys::index_rescan(scan, probe.keys.as_mut_ptr(), probe.keys.len() as i32, null_mut(), 0);
        while pg_sys::index_getnext_slot(scan, pg_sys::ScanDirection::ForwardScanDirection, self.child_slot) {
            let child = Row::in_slot(self.child_slot, self.child);
            let is_sure = is_whole_key && !(*scan).xs_recheck;
            match scratch.run(|| (is_sure || self.refers(&child, &parent)).then(|| visit(&child))) {
                Some(true) => {}
                Some(false) => break,
                None if others == self.patience && self.probes.len() > 1 => return false,
                None => (others, self.allowance) = (others + 1, self.allowance.map(|rows| rows.saturating_sub(1))),
            }
        }
        true
    }

    /// None if a column is null. `side` is 0 for a parent and 1 for a child.
    unsafe fn hash(&mut self, row: &Row, side: usize) -> Option<u32> {
        self.parts.iter_mut().try_fold(0u32, |hash, part| {
            let value = row.datum([part.parent, part.child][side])?;
            let own = |hashes: &mut [FmgrInfo; 2]| pg_sys::FunctionCall1Coll(&mut hashes[side], part.collation, value);
            Some(hash.rotate_left(1) ^ part.hashes.as_mut().map_or(0, |hashes| own(hashes).value() as u32))
        })
    }

    unsafe fn has_hashed_child(&mut self) -> bool {
        if self.allowance.take_if(|rows| *rows == 0).is_some() {
            let mut rows = Vec::new();
            Table::open((*self.child).rd_id, Mode::AccessShare, |table| {
                let mut reader = BlockReader::new(table);
                for block in 0..reader.blocks() {
                    reader.visit(block, |row| rows.extend(self.hash(row, 1).map(|hash| (hash, row.tid()))));
                    if rows.len() > MOST_HASHED {
                        return;
                    }
                }
                rows.sort_unstable();
                self.hashed = Some(rows);
            });
        }
        self.hashed.is_some()
    }

    unsafe fn by_hash(&mut self, parent: Tid, snapshot: pg_sys::Snapshot, mut visit: impl FnMut(&Row) -> bool) {
        let Some((hash, parent)) = self.parent_at(parent, snapshot).and_then(|row| Some((self.hash(&row, 0)?, row)))
        else {
            return;
        };
        let rows = self.hashed.as_deref().unwrap_or_default();
        let alike = rows[rows.partition_point(|row| row.0 < hash)..].iter().take_while(|row| row.0 == hash);
        for place in alike.map(|row| row.1).collect::<Vec<_>>() {
            if pg_sys::table_tuple_fetch_row_version(self.child, &mut place.pointer(), snapshot, self.child_slot) {
                let child = Row::in_slot(self.child_slot, self.child);
                if self.refers(&child, &parent) && !visit(&child) {
                    return;
                }
            }
        }
    }

    /// Reads the child once, and hashes the parents.
    unsafe fn by_scan(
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
            self.allowance =
                self.allowance.map(|rows| rows.saturating_sub(ROWS_PER_BLOCK * u64::from(reader.blocks())));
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
