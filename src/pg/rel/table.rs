//! An open table.

use pgrx::pg_sys::{self, Oid, Relation};

use crate::pg::compat;
use crate::pg::lock::{self, Mode};

pub struct Table {
    pub relation: Relation,
    /// The lock to give up on closing. Most are kept until the transaction ends.
    release: i32,
}

impl Table {
    fn wrap(relation: Relation, release: i32) -> Option<Self> {
        (!relation.is_null()).then(|| Self { relation, release })
    }

    /// None if the table is gone.
    pub fn open(table: Oid, mode: Mode) -> Option<Self> {
        // SAFETY: returns null for a missing table.
        Self::wrap(unsafe { pg_sys::try_relation_open(table, mode as i32) }, 0)
    }

    /// None also if it would have to wait.
    pub fn open_at_once(table: Oid, mode: Mode) -> Option<Self> {
        // SAFETY: the table is locked.
        lock::try_table(table, mode).then(|| Self::wrap(unsafe { pg_sys::try_relation_open(table, 0) }, 0))?
    }

    /// Opens a table for a short look, keeping no lock afterwards.
    pub fn glance(table: Oid) -> Option<Self> {
        let mut table = Self::open_at_once(table, Mode::AccessShare)?;
        table.release = Mode::AccessShare as i32;
        Some(table)
    }

    pub fn data(&self) -> &pg_sys::RelationData {
        // SAFETY: the entry is pinned while the table is open.
        unsafe { &*self.relation }
    }

    pub fn triggers(&self) -> Option<&pg_sys::TriggerDesc> {
        // SAFETY: the description is null or valid until invalidations are next read.
        unsafe { self.data().trigdesc.as_ref() }
    }

    pub fn oid(&self) -> Oid {
        self.data().rd_id
    }

    /// Changes when the table is rewritten or truncated.
    pub fn file(&self) -> u32 {
        // SAFETY: the table is open.
        unsafe { compat::file_number(self.relation) }
    }

    /// 0 for a table that is not stored as a heap, and on a standby for an unlogged one.
    pub fn blocks(&self) -> u32 {
        // SAFETY: a heap has storage.
        unsafe {
            if self.data().rd_tableam != pg_sys::GetHeapamTableAmRoutine()
                || !self.is_logged() && crate::pg::session::is_standby()
            {
                return 0;
            }
            pg_sys::RelationGetNumberOfBlocksInFork(self.relation, pg_sys::ForkNumber::MAIN_FORKNUM)
        }
    }

    pub fn has_row_delete_triggers(&self) -> bool {
        self.triggers().is_some_and(|all| all.trig_delete_before_row || all.trig_delete_after_row)
    }

    pub fn has_statement_delete_triggers(&self) -> bool {
        self.triggers().is_some_and(|all| all.trig_delete_before_statement || all.trig_delete_after_statement)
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
        // SAFETY: an open table has its class.
        unsafe { (*self.data().rd_rel).relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT }
    }

    pub fn is_decoded(&self) -> bool {
        // SAFETY: reads a variable.
        self.is_logged() && unsafe { pg_sys::wal_level } >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL as i32
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: closes what was opened.
            unsafe { pg_sys::relation_close(self.relation, self.release) }
        }
    }
}
