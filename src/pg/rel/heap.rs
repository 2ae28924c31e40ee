//! A table's heap pages, and the rows on them.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Buffer, HeapTupleData, Page, Relation};

use super::table::Table;
use crate::pg::ffi::{self, guarded};
use crate::pg::memory::{self, Scratch};
use crate::pg::tuple::{Row, Tid, Version};
use crate::pg::{compat, error, xact};

const MOST_ROWS: usize = compat::MaxHeapTuplesPerPage as usize;

/// A pinned heap page. While the pin lasts no tuple on the page is moved or freed.
pub struct Block {
    relation: Relation,
    number: u32,
    buffer: Buffer,
    page: Page,
}

impl Block {
    /// The table has a heap.
    unsafe fn lend<R>(
        table: &Table,
        number: u32,
        ring: pg_sys::BufferAccessStrategy,
        work: impl FnOnce(&Self) -> R,
    ) -> R {
        // The server takes this number for a request to extend the table. Others past the end raise an error.
        assert!(number != pg_sys::InvalidBlockNumber);
        let (relation, fork) = (table.as_ptr(), pg_sys::ForkNumber::MAIN_FORKNUM);
        let buffer = pg_sys::ReadBufferExtended(relation, fork, number, pg_sys::ReadBufferMode::RBM_NORMAL, ring);
        let result = work(&Self { relation, number, buffer, page: pg_sys::BufferGetPage(buffer) });
        pg_sys::ReleaseBuffer(buffer);
        result
    }

    pub fn pin<R>(table: &Table, number: u32, work: impl FnOnce(&Self) -> R) -> R {
        assert!(table.has_heap());
        // SAFETY: checked above.
        unsafe { Self::lend(table, number, null_mut(), work) }
    }

    pub fn buffer(&self) -> Buffer {
        self.buffer
    }

    pub fn page(&self) -> Page {
        self.page
    }

    /// The line pointer must exist, and the caller must hold the content lock or have seen it in use under the lock.
    #[inline]
    unsafe fn tuple_at(&self, offset: u16) -> Option<HeapTupleData> {
        let item = *pg_sys::PageGetItemId(self.page, offset);
        (item.lp_flags() == pg_sys::LP_NORMAL).then(|| HeapTupleData {
            t_len: item.lp_len(),
            t_self: Tid::new(self.number, offset).pointer(),
            t_tableOid: (*self.relation).rd_id,
            t_data: self.page.add(item.lp_off() as usize).cast(),
        })
    }

    /// Whatever is stored at an offset, visible or not. The caller holds the content lock.
    #[inline]
    pub unsafe fn row_at(&self, offset: u16) -> Option<Row> {
        let exists = (1..=pg_sys::PageGetMaxOffsetNumber(self.page)).contains(&offset);
        exists.then(|| self.tuple_at(offset))?.map(|tuple| Row::stored(tuple, self.relation))
    }

    /// The version's row, if its place on this page still holds it. The caller holds the content lock.
    #[inline]
    pub unsafe fn find(&self, version: Version) -> Option<Row> {
        self.row_at(version.tid().offset()).filter(|row| row.version() == version)
    }

    /// Runs `work` under the content lock, shared. It may not panic.
    #[inline]
    pub unsafe fn locked<R>(&self, work: impl FnOnce() -> R) -> R {
        guarded(|| {
            ffi::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
            let result = work();
            ffi::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_UNLOCK as i32);
            result
        })
    }
}

/// Lends out whatever is stored at a place, visible or not. The caller knows that to be a row which a committed
/// transaction or this one wrote: an aborted one's may have columns that the table never got.
pub unsafe fn with_row_at<T>(table: &Table, place: Tid, work: impl FnOnce(&Row) -> T) -> Option<T> {
    Block::pin(table, place.block(), |block| block.locked(|| block.row_at(place.offset())).map(|row| work(&row)))
}

/// Reads blocks under the active snapshot. It does not prune them, which would write WAL that vacuum writes anyway.
pub struct BlockReader<'a> {
    table: &'a Table,
    blocks: u32,
    ring: pg_sys::BufferAccessStrategy,
    scratch: Scratch,
    is_serializable: bool,
}

impl<'a> BlockReader<'a> {
    pub fn new(table: &'a Table) -> Self {
        let blocks = table.blocks();
        // SAFETY: the table's context outlasts the borrow.
        unsafe {
            // As in a sequential scan, a large table goes through a small ring of buffers.
            let ring = if blocks as usize > pg_sys::NBuffers as usize / 4 {
                memory::within(table.context(), || {
                    pg_sys::GetAccessStrategy(pg_sys::BufferAccessStrategyType::BAS_BULKREAD)
                })
            } else {
                null_mut()
            };
            Self { table, blocks, ring, scratch: Scratch::under(table.context()), is_serializable: false }
        }
    }

    /// For a result that a user's transaction may act on. Under SERIALIZABLE it conflicts as a sequential scan does.
    pub fn for_query(table: &'a Table) -> Self {
        // SAFETY: the table is open, and the server decides whether the snapshot needs the lock.
        unsafe {
            let snapshot = xact::active_snapshot();
            guarded(|| ffi::PredicateLockRelation(table.as_ptr(), snapshot));
            Self { is_serializable: pg_sys::XactIsoLevel == pg_sys::XACT_SERIALIZABLE as i32, ..Self::new(table) }
        }
    }

    /// How many the table had when the reader was made.
    pub fn blocks(&self) -> u32 {
        self.blocks
    }

    /// Visits the visible rows of a block, in order. A block past the end has none.
    #[inline]
    pub fn visit(&mut self, number: u32, mut visit: impl FnMut(&Row)) {
        if number >= self.blocks {
            return;
        }
        error::check_for_interrupts();
        let snapshot = xact::active_snapshot();
        let (mut visible, mut count) = ([0u16; MOST_ROWS], 0);
        // SAFETY: a table with blocks has a heap. Visibility is decided under the content lock, and after that the pin
        // keeps the tuples in place, as it does for the server's own scans.
        unsafe {
            Block::lend(self.table, number, self.ring, |block| {
                block.locked(|| {
                    let flags = u32::from((*block.page.cast::<pg_sys::PageHeaderData>()).pd_flags);
                    let all_visible = flags & pg_sys::PD_ALL_VISIBLE != 0 && !(*snapshot).takenDuringRecovery;
                    let last = pg_sys::PageGetMaxOffsetNumber(block.page).min(MOST_ROWS as u16);
                    // Each row is in a cache line of its own, and fetching them all at once beats waiting for each.
                    (1..=last).filter_map(|offset| block.tuple_at(offset)).for_each(|tuple| prefetch(tuple.t_data));
                    for mut tuple in (1..=last).filter_map(|offset| block.tuple_at(offset)) {
                        let is_visible =
                            all_visible || ffi::HeapTupleSatisfiesVisibility(&mut tuple, snapshot, block.buffer);
                        if self.is_serializable {
                            ffi::HeapCheckForSerializableConflictOut(
                                is_visible,
                                block.relation,
                                &mut tuple,
                                block.buffer,
                                snapshot,
                            );
                        }
                        if is_visible {
                            visible[count] = tuple.t_self.ip_posid;
                            count += 1;
                        }
                    }
                });
                compat::test_for_old_snapshot(snapshot, block.relation, block.page);
                let tuples = visible[..count].iter().filter_map(|&offset| block.tuple_at(offset));
                self.scratch.run(|| tuples.for_each(|tuple| visit(&Row::stored(tuple, block.relation))));
            });
        }
    }

    /// Visits the rows of at most `most` evenly spread blocks, and returns how many rows each one stands for.
    pub fn sample(&mut self, most: u32, visit: impl FnMut(&Row)) -> f64 {
        self.sample_from(most, 0, visit)
    }

    /// The same with the blocks shifted, so that one sample after another covers them all.
    pub fn sample_from(&mut self, most: u32, shift: u32, mut visit: impl FnMut(&Row)) -> f64 {
        let (all, taken) = (u64::from(self.blocks), u64::from(self.blocks.min(most)));
        (0..taken).for_each(|step| self.visit(((step * all / taken + u64::from(shift)) % all) as u32, &mut visit));
        all as f64 / taken.max(1) as f64
    }
}

#[inline]
fn prefetch(_header: pg_sys::HeapTupleHeader) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a hint, which does not fault.
    unsafe {
        use std::arch::x86_64::{_mm_prefetch, _MM_HINT_T0};
        [0, 56].into_iter().for_each(|offset| _mm_prefetch::<_MM_HINT_T0>(_header.cast::<i8>().wrapping_add(offset)));
    }
}
