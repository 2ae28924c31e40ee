//! Stored rows, read a block at a time.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, HeapTupleData, ItemPointerData, Oid, TupleDesc};

use crate::base::error::{Error, Result};
use crate::base::time::Micros;
use crate::domain::rule::{Lifetime, Rule, Time};
use crate::engine::rule::reader::Reader;
use crate::pg::call::Call;
use crate::pg::datum::FromSql;
use crate::pg::ffi::{self, guarded};
use crate::pg::memory::Scratch;
use crate::pg::syscat::Column;
use crate::pg::table::Table;
use crate::pg::{compat, error};

/// A row version's place in one table. Numeric order is physical order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tid(pub u64);

impl Tid {
    pub fn first_in(block: u32) -> Self {
        Self(u64::from(block) << 16)
    }

    pub fn block(self) -> u32 {
        (self.0 >> 16) as u32
    }

    pub fn of(pointer: ItemPointerData) -> Self {
        Self(
            u64::from(pointer.ip_blkid.bi_hi) << 32
                | u64::from(pointer.ip_blkid.bi_lo) << 16
                | u64::from(pointer.ip_posid),
        )
    }

    pub fn pointer(self) -> ItemPointerData {
        ItemPointerData {
            ip_blkid: pg_sys::BlockIdData { bi_hi: (self.0 >> 32) as u16, bi_lo: (self.0 >> 16) as u16 },
            ip_posid: self.0 as u16,
        }
    }
}

impl FromSql for Tid {
    unsafe fn from_sql(datum: Datum) -> Self {
        Self::of(*datum.cast_mut_ptr())
    }
}

/// A row, lent to a callback.
pub struct Row {
    pub tuple: HeapTupleData,
    description: TupleDesc,
}

impl Row {
    /// The tuple's data and its description must outlive the row.
    pub unsafe fn new(tuple: HeapTupleData, description: TupleDesc) -> Self {
        Self { tuple, description }
    }

    #[inline]
    pub fn datum(&self, column: i16) -> Option<Datum> {
        let mut null = false;
        // SAFETY: the column is in range.
        let value = unsafe {
            assert!(column > 0 && i32::from(column) <= (*self.description).natts);
            pg_sys::heap_getattr((&raw const self.tuple).cast_mut(), column.into(), self.description, &mut null)
        };
        (!null).then_some(value)
    }

    /// The column must have the type that `T` stands for.
    pub unsafe fn get<T: FromSql>(&self, column: i16) -> Option<T> {
        self.datum(column).map(|datum| T::from_sql(datum))
    }

    /// The row must be of the catalog whose fixed part is a `Form`.
    pub unsafe fn form<Form>(&self) -> &Form {
        &*pg_sys::GETSTRUCT((&raw const self.tuple).cast_mut()).cast()
    }

    pub fn tid(&self) -> Tid {
        Tid::of(self.tuple.t_self)
    }

    /// The transaction that wrote the row.
    pub fn writer(&self) -> u32 {
        // SAFETY: the header is that of a stored row.
        let (flags, writer) = unsafe { ((*self.tuple.t_data).t_infomask, (*self.tuple.t_data).t_choice.t_heap.t_xmin) };
        let frozen = u32::from(flags) & pg_sys::HEAP_XMIN_FROZEN == pg_sys::HEAP_XMIN_FROZEN;
        if frozen { pg_sys::FrozenTransactionId } else { writer }.into()
    }

    /// Its size as stored, out-of-line values included.
    pub fn bytes(&self) -> u64 {
        // SAFETY: only values of variable length are examined.
        let external: usize = unsafe {
            let any = (*self.tuple.t_data).t_infomask & pg_sys::HEAP_HASEXTERNAL as u16 != 0;
            (0..if any { (*self.description).natts as usize } else { 0 })
                .filter(|&index| compat::attribute(self.description, index).attlen == -1)
                .filter_map(|index| self.datum(index as i16 + 1))
                .filter(|value| pgrx::varlena::varatt_is_1b_e(value.cast_mut_ptr()))
                .map(|value| pg_sys::toast_datum_size(value))
                .sum()
        };
        u64::from(self.tuple.t_len) + external as u64
    }
}

/// A rule bound to the columns of one table. It is given only rows of that table.
pub struct RowReader {
    pub reader: Reader,
    pub columns: Vec<Column>,
    /// The rule, as plans and indexes hold it.
    pub text: std::ffi::CString,
}

impl RowReader {
    pub fn new(rule: Rule, columns: Vec<Column>) -> Result<Self> {
        let types: Vec<Oid> = columns.iter().map(|column| column.type_oid).collect();
        Ok(Self { text: crate::pg::text::encode(&rule.to_json()), reader: Reader::new(rule, &types)?, columns })
    }

    pub fn numbers(&self) -> Vec<i16> {
        self.columns.iter().map(|column| column.number).collect()
    }

    #[inline]
    fn value(&self, row: &Row, position: usize) -> Option<Datum> {
        let column = self.columns.get(position)?;
        let value = row.datum(column.number);
        // SAFETY: `datum` has checked that the column is in range.
        assert!(unsafe { compat::attribute(row.description, column.number as usize - 1) }.atttypid == column.type_oid);
        value
    }

    #[inline]
    pub fn read(&self, row: &Row) -> (Time, Lifetime) {
        // SAFETY: `value` checks the types.
        unsafe { self.reader.read(self.value(row, 0), self.value(row, 1)) }
    }

    #[inline]
    pub fn expiry(&self, row: &Row) -> Micros {
        let (time, lifetime) = self.read(row);
        self.reader.rule.expiry(time, lifetime)
    }
}

/// Reads blocks under the active snapshot. It does not prune them, which would write WAL that vacuum writes anyway.
pub struct BlockReader<'a> {
    table: &'a Table,
    pub blocks: u32,
    strategy: pg_sys::BufferAccessStrategy,
    scratch: Scratch,
}

impl<'a> BlockReader<'a> {
    pub fn new(table: &'a Table) -> Self {
        let blocks = table.blocks();
        // SAFETY: as in a sequential scan, a large table goes through a small ring of buffers.
        let strategy = unsafe {
            if blocks as usize > pg_sys::NBuffers as usize / 4 {
                pg_sys::GetAccessStrategy(pg_sys::BufferAccessStrategyType::BAS_BULKREAD)
            } else {
                null_mut()
            }
        };
        Self { table, blocks, strategy, scratch: Scratch::new() }
    }

    /// Visits the visible rows of a block, in order. A block past the end has none.
    #[inline]
    pub fn visit(&self, block: u32, mut visit: impl FnMut(&Row)) {
        if block >= self.blocks {
            return;
        }
        error::check_for_interrupts();
        let mut visible = [0u16; pg_sys::BLCKSZ as usize / 28];
        let mut count = 0;
        // SAFETY: visibility is decided under the content lock. After that the pin keeps the tuples in place, as it
        // does for the server's own scans.
        unsafe {
            let relation = self.table.relation;
            let snapshot = pg_sys::GetActiveSnapshot();
            let buffer = pg_sys::ReadBufferExtended(
                relation,
                pg_sys::ForkNumber::MAIN_FORKNUM,
                block,
                pg_sys::ReadBufferMode::RBM_NORMAL,
                self.strategy,
            );
            let page = pg_sys::BufferGetPage(buffer);
            let tuple_at = |offset: u16| {
                let item = Item::at(page, offset);
                let t_self = Tid(u64::from(block) << 16 | u64::from(offset)).pointer();
                HeapTupleData {
                    t_len: item.length(),
                    t_self,
                    t_tableOid: (*relation).rd_id,
                    t_data: page.add(item.offset()).cast(),
                }
            };
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
            let all_visible = u32::from((*page.cast::<pg_sys::PageHeaderData>()).pd_flags) & pg_sys::PD_ALL_VISIBLE
                != 0
                && !(*snapshot).takenDuringRecovery;
            let last = pg_sys::PageGetMaxOffsetNumber(page).min(visible.len() as u16);
            // Each row is in a cache line of its own, and fetching them all at once beats waiting for each.
            (1..=last).for_each(|offset| prefetch(page.wrapping_add(Item::at(page, offset).offset())));
            guarded(|| {
                for offset in (1..=last).filter(|&offset| Item::at(page, offset).is_normal()) {
                    if all_visible || ffi::HeapTupleSatisfiesVisibility(&mut tuple_at(offset), snapshot, buffer) {
                        visible[count] = offset;
                        count += 1;
                    }
                }
            });
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as i32);
            self.scratch.run(|| {
                visible[..count].iter().for_each(|&offset| visit(&Row::new(tuple_at(offset), (*relation).rd_att)))
            });
            pg_sys::ReleaseBuffer(buffer);
        }
    }

    /// Visits the rows of at most `most` evenly spread blocks, and returns how many rows each one stands for.
    pub fn sample(&self, most: u32, mut visit: impl FnMut(&Row)) -> f64 {
        let taken = self.blocks.min(most);
        (0..u64::from(taken))
            .for_each(|step| self.visit((step * u64::from(self.blocks) / u64::from(taken)) as u32, &mut visit));
        f64::from(self.blocks) / f64::from(taken.max(1))
    }
}

/// Lends out the version at `row`, visible or not. It was found in `table` under a snapshot that is still held.
pub fn with_version<T>(table: &Table, row: Tid, work: impl FnOnce(&Row) -> T) -> T {
    let (mut tuple, mut buffer) = (HeapTupleData { t_self: row.pointer(), ..Default::default() }, 0);
    // SAFETY: the pin keeps the tuple in place.
    unsafe {
        assert!(pg_sys::heap_fetch(table.relation, &raw mut pg_sys::SnapshotAnyData, &mut tuple, &mut buffer, false));
        let result = work(&Row::new(tuple, table.data().rd_att));
        pg_sys::ReleaseBuffer(buffer);
        result
    }
}

#[inline]
fn prefetch(_address: pg_sys::Page) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a hint, which does not fault.
    unsafe {
        use std::arch::x86_64::{_mm_prefetch, _MM_HINT_T0};
        [0, 56].into_iter().for_each(|offset| _mm_prefetch::<_MM_HINT_T0>(_address.wrapping_add(offset)));
    }
}

/// A line pointer.
#[derive(Clone, Copy)]
pub struct Item(pg_sys::ItemIdData);

impl Item {
    /// The page must have this many.
    #[inline]
    pub unsafe fn at(page: pg_sys::Page, offset: u16) -> Self {
        Self(*pg_sys::PageGetItemId(page, offset))
    }

    #[inline]
    pub fn is_normal(self) -> bool {
        self.0.lp_flags() == pg_sys::LP_NORMAL
    }

    #[inline]
    pub fn offset(self) -> usize {
        self.0.lp_off() as usize
    }

    #[inline]
    pub fn length(self) -> u32 {
        self.0.lp_len()
    }
}

/// Lends out a whole-row argument with the table that it is a row of.
pub fn with_row_argument<T>(call: &Call, index: usize, work: impl FnOnce(Oid, &Row) -> Result<T>) -> Result<Option<T>> {
    let unknown = || {
        Error::bad_argument("the argument is not a row of a table")
            .hint("Pass a table's alias, as in SELECT ttl.is_visible(t) FROM carts t.")
    };
    let Some(datum) = call.datum(index) else { return Ok(None) };
    // SAFETY: the argument is declared `record`, so it is a composite value, which names its type.
    unsafe {
        let header = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast::<pg_sys::HeapTupleHeaderData>();
        let row_type = (*header).t_choice.t_datum.datum_typeid;
        let table = pg_sys::get_typ_typrelid(row_type);
        if !crate::pg::syscat::Class::of(table).is_some_and(|class| class.is_table()) {
            return Err(unknown());
        }
        let description = pg_sys::lookup_rowtype_tupdesc(row_type, -1);
        let tuple =
            HeapTupleData { t_len: pgrx::varlena::varsize(header.cast()) as u32, t_data: header, ..Default::default() };
        let result = work(table, &Row::new(tuple, description));
        pg_sys::DecrTupleDescRefCount(description);
        result.map(Some)
    }
}
