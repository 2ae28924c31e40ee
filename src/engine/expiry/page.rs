//! Deletes several rows of one page under a single content lock.
//!
//! `heap_delete` finds, pins and locks the page for every row, which costs more than the deletion. This does its work
//! for the plain case alone: a committed row that nobody has locked or changed, with no out-of-line value, on a page
//! from which this command has just deleted a row the ordinary way. It leaves the same header and writes the same WAL
//! record, which a test compares with those of a DELETE.
//!
//! That is right only where `heap_delete` is the one that it was compared with. Forks such as Neon lay the record out
//! differently and keep PostgreSQL's version number. So besides checking the major, a process writes no record by hand
//! until it has seen the server's own `heap_delete` write one of exactly the stock size.

use std::cell::Cell;

use pgrx::pg_sys::{self, CommandId, TransactionId};

use crate::pg::compat::{self, DeleteRecord};
use crate::pg::ffi::{self, guarded};
use crate::pg::global::Global;
use crate::pg::heap::Block;
use crate::pg::table::Table;
use crate::pg::tuple::Version;

/// The XLogRecord, a block header with its file and block number, a short data header, and the `xl_heap_delete`.
const STOCK_RECORD_SIZE: u64 = 24 + (4 + 12 + 4) + 2 + size_of::<DeleteRecord>() as u64;

static SEEN_STOCK_RECORD: Global<Cell<bool>> = Global::new(Cell::new(false));

pub struct PageDeleter<'a> {
    table: &'a Table,
    command: CommandId,
    /// None where every row is left to `heap_delete`.
    transaction: Option<TransactionId>,
}

impl<'a> PageDeleter<'a> {
    /// It deletes nothing where a deletion takes more: a key for logical decoding, a check for serialization conflicts,
    /// or the rules for a file that this transaction made.
    pub unsafe fn new(table: &'a Table, command: CommandId) -> Self {
        let plain = compat::IS_KNOWN_SERVER
            && !table.is_decoded()
            && pg_sys::XactIsoLevel != pg_sys::XACT_SERIALIZABLE as i32
            && !compat::has_new_file(table.as_ptr());
        Self { table, command, transaction: plain.then(|| pg_sys::GetCurrentTransactionId()) }
    }

    /// Runs a `heap_delete`, and looks at the WAL that it writes.
    #[inline]
    pub unsafe fn learn_from<R>(&self, heap_delete: impl FnOnce() -> R) -> R {
        if SEEN_STOCK_RECORD.get() || self.transaction.is_none() {
            return heap_delete();
        }
        let before = pg_sys::pgWalUsage;
        let result = heap_delete();
        let after = pg_sys::pgWalUsage;
        let written = (after.wal_records - before.wal_records, after.wal_bytes - before.wal_bytes);
        SEEN_STOCK_RECORD.set(written == (1, STOCK_RECORD_SIZE));
        result
    }

    /// Deletes `versions` up to the first that is not the plain case, and returns how many that is.
    ///
    /// `block` is the table's, and `heap_delete` has just deleted a row from it. That has cleared the visibility map
    /// and marked the page for pruning.
    pub unsafe fn delete(&self, block: &Block, versions: &[Version]) -> usize {
        let (relation, logged) = (self.table.as_ptr(), self.table.is_logged());
        let Some(transaction) = self.transaction else { return 0 };
        if versions.is_empty() || logged && !SEEN_STOCK_RECORD.get() {
            return 0;
        }
        let (buffer, header) = (block.buffer(), block.page().cast::<pg_sys::PageHeaderData>());

        let delete = |version: &&Version| {
            const REQUIRED: u32 = pg_sys::HEAP_XMIN_COMMITTED | pg_sys::HEAP_XMAX_INVALID;
            const EXCLUDED: u32 = pg_sys::HEAP_HASEXTERNAL | pg_sys::HEAP_MOVED;
            let Some(row) = block.find(**version) else { return false };
            let (tuple, pointer) = (&mut *row.tuple().t_data, row.tuple().t_self);
            if u32::from(tuple.t_infomask) & (REQUIRED | EXCLUDED) != REQUIRED {
                return false;
            }
            pg_sys::CritSectionCount += 1;
            tuple.t_infomask &= !(pg_sys::HEAP_XMAX_BITS | pg_sys::HEAP_COMBOCID) as u16;
            tuple.t_infomask2 = tuple.t_infomask2 & !pg_sys::HEAP_HOT_UPDATED as u16 | pg_sys::HEAP_KEYS_UPDATED as u16;
            tuple.t_choice.t_heap.t_xmax = transaction;
            tuple.t_choice.t_heap.t_field3.t_cid = self.command;
            tuple.t_ctid = pointer;
            if logged {
                let record = DeleteRecord {
                    xmax: transaction.into(),
                    offnum: pointer.ip_posid,
                    infobits_set: compat::XLHL_KEYS_UPDATED,
                    flags: 0,
                };
                ffi::XLogBeginInsert();
                ffi::XLogRegisterData((&raw const record).cast(), size_of::<DeleteRecord>() as u32);
                ffi::XLogRegisterBuffer(0, buffer, pg_sys::REGBUF_STANDARD as u8);
                ffi::XLogSetRecordFlags(pg_sys::XLOG_INCLUDE_ORIGIN as u8);
                let end = ffi::XLogInsert(pg_sys::RmgrIds::RM_HEAP_ID as u8, compat::XLOG_HEAP_DELETE);
                (*header).pd_lsn = pg_sys::PageXLogRecPtr { xlogid: (end >> 32) as u32, xrecoff: end as u32 };
            }
            pg_sys::CritSectionCount -= 1;
            ffi::pgstat_count_heap_delete(relation);
            true
        };

        pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as i32);
        pg_sys::MarkBufferDirty(buffer);
        let all_visible = u32::from((*header).pd_flags) & pg_sys::PD_ALL_VISIBLE != 0;
        let deleted = if all_visible { 0 } else { guarded(|| versions.iter().take_while(delete).count()) };
        pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as i32);
        deleted
    }
}
