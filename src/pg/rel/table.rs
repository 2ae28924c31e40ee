//! An open table.

use pgrx::pg_sys::{self, MemoryContext, Oid, Relation};

use super::lock::{self, Mode};
use crate::pg::tuple::Row;
use crate::pg::{compat, scope, session, syscat};

/// It is only ever lent to a closure, so it cannot outlive its transaction or its resource owner.
pub struct Table {
    relation: Relation,
    context: MemoryContext,
}

impl Table {
    /// The table is locked. `release` is the lock to give up on closing it.
    fn lend<R>(table: Oid, release: u32, work: impl FnOnce(&Self) -> R) -> Option<R> {
        // SAFETY: returns null for a missing table. After an error, the abort closes it.
        unsafe {
            let relation = std::ptr::from_mut(pg_sys::try_relation_open(table, pg_sys::NoLock as i32).as_mut()?);
            let result = scope::lending(|| work(&Self { relation, context: pg_sys::CurrentMemoryContext }));
            pg_sys::relation_close(relation, release as i32);
            Some(result)
        }
    }

    /// None if the table is gone. The lock lasts until the transaction ends.
    pub fn open<R>(table: Oid, mode: Mode, work: impl FnOnce(&Self) -> R) -> Option<R> {
        lock::table(table, mode);
        Self::lend(table, pg_sys::NoLock, work)
    }

    /// For a short look that keeps no lock afterwards. None also if it would have to wait.
    pub fn glance<R>(table: Oid, work: impl FnOnce(&Self) -> R) -> Option<R> {
        lock::try_table(table, Mode::AccessShare).then(|| Self::lend(table, pg_sys::AccessShareLock, work))?
    }

    #[inline]
    pub fn as_ptr(&self) -> Relation {
        self.relation
    }

    /// Memory that lasts at least as long as the table is open.
    pub(super) fn context(&self) -> MemoryContext {
        self.context
    }

    /// The relcache entry may be rebuilt whenever invalidations are read, so no reference to it is kept.
    #[inline]
    fn read<T>(&self, field: impl FnOnce(&pg_sys::RelationData) -> T) -> T {
        // SAFETY: the entry is pinned while the table is open.
        field(unsafe { &*self.relation })
    }

    fn has_trigger(&self, kind: impl FnOnce(&pg_sys::TriggerDesc) -> bool) -> bool {
        // SAFETY: the description is null or valid until invalidations are next read.
        unsafe { self.read(|entry| entry.trigdesc).as_ref() }.is_some_and(kind)
    }

    pub fn oid(&self) -> Oid {
        self.read(|entry| entry.rd_id)
    }

    /// The relfilenode, which changes when the table is rewritten or truncated.
    pub fn file(&self) -> u32 {
        // SAFETY: the table is open.
        unsafe { compat::file_number(self.relation) }
    }

    /// Whether there are heap pages to read. An unlogged table has none on a standby.
    pub fn has_heap(&self) -> bool {
        // SAFETY: returns the address of a constant.
        self.read(|entry| entry.rd_tableam) == unsafe { pg_sys::GetHeapamTableAmRoutine() }
            && (self.is_logged() || !session::is_standby())
    }

    pub fn blocks(&self) -> u32 {
        if !self.has_heap() {
            return 0;
        }
        // SAFETY: a heap has storage.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.relation, pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    /// Visits the rows that are committed or our own, as the server reads a catalog.
    pub fn scan_latest(&self, visit: impl FnMut(&Row)) {
        if self.has_heap() {
            // SAFETY: the table is an open heap.
            unsafe { syscat::scan(self.relation, Oid::INVALID, &[], std::ptr::null_mut(), visit) }
        }
    }

    pub fn has_row_delete_triggers(&self) -> bool {
        self.has_trigger(|all| all.trig_delete_before_row || all.trig_delete_after_row)
    }

    pub fn has_statement_delete_triggers(&self) -> bool {
        self.has_trigger(|all| all.trig_delete_before_statement || all.trig_delete_after_statement)
    }

    /// Raises the server's error if the table is published and has no replica identity.
    pub fn check_replica_identity(&self) {
        // SAFETY: the table is open.
        unsafe { pg_sys::CheckCmdReplicaIdentity(self.relation, pg_sys::CmdType::CMD_DELETE) }
    }

    /// Whether a publication carries its deletes.
    pub fn is_published(&self) -> bool {
        let mut description = pg_sys::PublicationDesc::default();
        // SAFETY: the table is open.
        unsafe { pg_sys::RelationBuildPublicationDesc(self.relation, &mut description) };
        description.pubactions.pubdelete
    }

    pub fn is_logged(&self) -> bool {
        // SAFETY: an open table has its row of pg_class.
        unsafe { (*self.read(|entry| entry.rd_rel)).relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT }
    }

    /// Whether its changes are written for logical decoding.
    pub fn is_decoded(&self) -> bool {
        self.is_logged() && session::writes_logical_wal()
    }
}
