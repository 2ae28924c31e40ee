//! Heap tuples: their places, and the values in them.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, HeapTupleData, ItemPointerData, Oid, Relation, TupleDesc};

use super::compat;
use super::datum::FromSql;

/// A place in a table. Numeric order is physical order. It is only a number: see [`Version`] for what is stored there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub u64);

impl Tid {
    pub fn new(block: u32, offset: u16) -> Self {
        Self(u64::from(block) << 16 | u64::from(offset))
    }

    pub fn block(self) -> u32 {
        (self.0 >> 16) as u32
    }

    pub fn offset(self) -> u16 {
        self.0 as u16
    }

    pub fn of(pointer: ItemPointerData) -> Self {
        Self::new(u32::from(pointer.ip_blkid.bi_hi) << 16 | u32::from(pointer.ip_blkid.bi_lo), pointer.ip_posid)
    }

    pub fn pointer(self) -> ItemPointerData {
        ItemPointerData {
            ip_blkid: pg_sys::BlockIdData { bi_hi: (self.0 >> 32) as u16, bi_lo: (self.0 >> 16) as u16 },
            ip_posid: self.offset(),
        }
    }
}

// SAFETY: a `tid` is passed as a pointer to an ItemPointerData.
unsafe impl FromSql for Tid {
    fn reads(type_oid: Oid) -> bool {
        type_oid == pg_sys::TIDOID
    }

    unsafe fn from_sql(datum: Datum) -> Self {
        Self::of(*datum.cast_mut_ptr())
    }
}

/// One version of one row. It may be kept for any time: whoever follows it checks that the place still holds this
/// version. Not even a snapshot guarantees that, since `old_snapshot_threshold` lets VACUUM free what one can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    table: Oid,
    file: u32,
    tid: Tid,
    /// The raw xmin, which freezing keeps. A place is freed only after its writer has ended.
    xmin: u32,
}

impl Version {
    pub fn tid(self) -> Tid {
        self.tid
    }

    pub fn table(self) -> Oid {
        self.table
    }

    pub fn file(self) -> u32 {
        self.file
    }

    pub fn xmin(self) -> u32 {
        self.xmin
    }
}

/// A row, lent to a closure.
pub struct Row {
    tuple: HeapTupleData,
    description: TupleDesc,
    /// 0 for a row that is not stored.
    file: u32,
}

impl Row {
    /// The tuple's data and its description must outlive the row.
    pub unsafe fn new(tuple: HeapTupleData, description: TupleDesc) -> Self {
        Self { tuple, description, file: 0 }
    }

    /// The same for a tuple in a buffer of `relation`.
    #[inline]
    pub unsafe fn stored(tuple: HeapTupleData, relation: Relation) -> Self {
        Self { tuple, description: (*relation).rd_att, file: compat::file_number(relation) }
    }

    /// The row that a scan of `relation` has put in `slot`, valid until the slot changes.
    pub unsafe fn in_slot(slot: *mut pg_sys::TupleTableSlot, relation: Relation) -> Self {
        Self::stored(*pg_sys::ExecFetchSlotHeapTuple(slot, false, null_mut()), relation)
    }

    pub fn tuple(&self) -> HeapTupleData {
        self.tuple
    }

    #[inline]
    pub fn attribute(&self, column: i16) -> &pg_sys::FormData_pg_attribute {
        // SAFETY: the column is in range.
        unsafe {
            assert!(column > 0 && i32::from(column) <= (*self.description).natts);
            compat::attribute(self.description, column as usize - 1)
        }
    }

    #[inline]
    pub fn datum(&self, column: i16) -> Option<Datum> {
        let mut null = false;
        // SAFETY: `attribute` checks that the column is in range.
        let value = unsafe {
            self.attribute(column);
            pg_sys::heap_getattr((&raw const self.tuple).cast_mut(), column.into(), self.description, &mut null)
        };
        (!null).then_some(value)
    }

    pub fn get<T: FromSql>(&self, column: i16) -> Option<T> {
        assert!(T::reads(self.attribute(column).atttypid), "column {column} has another type");
        // SAFETY: the type is checked above.
        self.datum(column).map(|datum| unsafe { T::from_sql(datum) })
    }

    /// The row must be of the catalog whose fixed part is a `Form`.
    pub unsafe fn form<Form>(&self) -> &Form {
        &*pg_sys::GETSTRUCT((&raw const self.tuple).cast_mut()).cast()
    }

    #[inline]
    pub fn tid(&self) -> Tid {
        Tid::of(self.tuple.t_self)
    }

    #[inline]
    pub fn version(&self) -> Version {
        // SAFETY: every tuple has a header.
        let xmin = unsafe { (*self.tuple.t_data).t_choice.t_heap.t_xmin }.into();
        Version { table: self.tuple.t_tableOid, file: self.file, tid: self.tid(), xmin }
    }

    /// The relfilenode of the table that stores it.
    #[inline]
    pub fn file(&self) -> u32 {
        self.file
    }

    /// The transaction that wrote the row. Once the row is frozen, a later one may have the same id.
    #[inline]
    pub fn xmin(&self) -> u32 {
        self.version().xmin
    }

    #[inline]
    fn has_flags(&self, flags: u32) -> bool {
        // SAFETY: every tuple has a header.
        u32::from(unsafe { (*self.tuple.t_data).t_infomask }) & flags == flags
    }

    #[inline]
    pub fn is_frozen(&self) -> bool {
        self.has_flags(pg_sys::HEAP_XMIN_FROZEN)
    }

    /// Whether an UPDATE wrote this version.
    #[inline]
    pub fn is_updated(&self) -> bool {
        self.has_flags(pg_sys::HEAP_UPDATED)
    }

    pub fn column_count(&self) -> i16 {
        // SAFETY: the description outlives the row.
        unsafe { (*self.description).natts as i16 }
    }

    /// The command that wrote the row, if this transaction did.
    pub fn own_command(&self) -> Option<pg_sys::CommandId> {
        // SAFETY: a stored tuple of this transaction has a cmin.
        unsafe {
            (self.file != 0 && !self.is_frozen() && pg_sys::TransactionIdIsCurrentTransactionId(self.xmin().into()))
                .then(|| pg_sys::HeapTupleHeaderGetCmin(self.tuple.t_data))
        }
    }

    /// Its size as stored, out-of-line values included.
    pub fn bytes(&self) -> u64 {
        // SAFETY: only values of variable length are examined.
        let external: usize = unsafe {
            let any = (*self.tuple.t_data).t_infomask & pg_sys::HEAP_HASEXTERNAL as u16 != 0;
            (1..=if any { (*self.description).natts as i16 } else { 0 })
                .filter(|&column| self.attribute(column).attlen == -1)
                .filter_map(|column| self.datum(column))
                .filter(|value| pgrx::varlena::varatt_is_1b_e(value.cast_mut_ptr()))
                .map(|value| pg_sys::toast_datum_size(value))
                .sum()
        };
        u64::from(self.tuple.t_len) + external as u64
    }
}
