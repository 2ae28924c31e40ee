//! Deletes several rows of one block under a single lock.
//!
//! `heap_delete` finds, pins and locks the block for every row, which costs more than the deletion. This does its work
//! for the plain case alone: a committed row that nobody has locked or changed, with no out-of-line value, on a page
//! from which this command has just deleted a row the ordinary way. It leaves the same header and writes the same WAL
//! record, which a test compares with those of a DELETE.

use pgrx::pg_sys::{self, CommandId, TransactionId};

use crate::pg::compat;
use crate::pg::ffi::{self, guarded};
use crate::pg::heap::{Item, Tid};
use crate::pg::table::Table;

/// `xl_heap_delete`
#[repr(C)]
struct Record {
    xmax: TransactionId,
    offset: u16,
    infobits: u8,
    flags: u8,
}

const XLOG_HEAP_DELETE: u8 = 0x10;
const XLHL_KEYS_UPDATED: u8 = 0x10;

pub struct PageDeleter<'a> {
    table: &'a Table,
    command: CommandId,
    transaction: TransactionId,
}

impl<'a> PageDeleter<'a> {
    /// None where a deletion takes more: a key for logical decoding, a check for serialization conflicts, or the rules
    /// for a file that this transaction made.
    pub fn new(table: &'a Table, command: CommandId) -> Option<Self> {
        // SAFETY: the table is open, in a transaction that may write.
        unsafe {
            let plain = !table.is_decoded()
                && pg_sys::XactIsoLevel != pg_sys::XACT_SERIALIZABLE as i32
                && !compat::has_new_file(table.relation);
            plain.then(|| Self { table, command, transaction: pg_sys::GetCurrentTransactionId() })
        }
    }

    /// Deletes `rows` up to the first that is not the plain case, and returns how many that is.
    ///
    /// They must be as for `delete::lock_row`, and in a block from which `heap_delete` has just deleted a row. That has
    /// cleared the visibility map and marked the page for pruning.
    pub unsafe fn delete(&self, rows: &[Tid]) -> usize {
        let Some(first) = rows.first() else { return 0 };
        let (relation, logged) = (self.table.relation, self.table.is_logged());
        let buffer = pg_sys::ReadBuffer(relation, first.block());
        let page = pg_sys::BufferGetPage(buffer);
        let header = page.cast::<pg_sys::PageHeaderData>();
        pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as i32);
        pg_sys::MarkBufferDirty(buffer);
        let last = if u32::from((*header).pd_flags) & pg_sys::PD_ALL_VISIBLE == 0 {
            pg_sys::PageGetMaxOffsetNumber(page)
        } else {
            0
        };

        let delete = |row: &&Tid| {
            const REQUIRED: u32 = pg_sys::HEAP_XMIN_COMMITTED | pg_sys::HEAP_XMAX_INVALID;
            const EXCLUDED: u32 = pg_sys::HEAP_HASEXTERNAL | pg_sys::HEAP_MOVED;
            let pointer = row.pointer();
            if row.block() != first.block()
                || !(1..=last).contains(&pointer.ip_posid)
                || !Item::at(page, pointer.ip_posid).is_normal()
            {
                return false;
            }
            let tuple = &mut *page.add(Item::at(page, pointer.ip_posid).offset()).cast::<pg_sys::HeapTupleHeaderData>();
            if u32::from(tuple.t_infomask) & (REQUIRED | EXCLUDED) != REQUIRED {
                return false;
            }
            pg_sys::CritSectionCount += 1;
            tuple.t_infomask &= !(pg_sys::HEAP_XMAX_BITS | pg_sys::HEAP_COMBOCID) as u16;
            tuple.t_infomask2 = tuple.t_infomask2 & !pg_sys::HEAP_HOT_UPDATED as u16 | pg_sys::HEAP_KEYS_UPDATED as u16;
            (tuple.t_choice.t_heap.t_xmax, tuple.t_choice.t_heap.t_field3.t_cid, tuple.t_ctid) =
                (self.transaction, self.command, pointer);
            if logged {
                let record =
                    Record { xmax: self.transaction, offset: pointer.ip_posid, infobits: XLHL_KEYS_UPDATED, flags: 0 };
                ffi::XLogBeginInsert();
                ffi::XLogRegisterData((&raw const record).cast(), size_of::<Record>() as u32);
                ffi::XLogRegisterBuffer(0, buffer, ffi::REGBUF_STANDARD);
                ffi::XLogSetRecordFlags(pg_sys::XLOG_INCLUDE_ORIGIN as u8);
                let end = ffi::XLogInsert(pg_sys::RmgrIds::RM_HEAP_ID as u8, XLOG_HEAP_DELETE);
                (*header).pd_lsn = pg_sys::PageXLogRecPtr { xlogid: (end >> 32) as u32, xrecoff: end as u32 };
            }
            pg_sys::CritSectionCount -= 1;
            ffi::pgstat_count_heap_delete(relation);
            true
        };
        let deleted = guarded(|| rows.iter().take_while(delete).count());
        pg_sys::UnlockReleaseBuffer(buffer);
        deleted
    }
}
