//! Heavyweight locks. Each lasts until the transaction ends.

use pgrx::pg_sys::{self, LockAcquireResult, LockTagType, Oid, LOCKTAG};

use crate::pg::{scope, session};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    AccessShare = 1,
    RowShare = 2,
    RowExclusive = 3,
    Share = 5,
    ShareRowExclusive = 6,
    AccessExclusive = 8,
}

pub fn table(table: Oid, mode: Mode) {
    scope::require_transaction();
    // SAFETY: any OID may be locked.
    unsafe { pg_sys::LockRelationOid(table, mode as i32) }
}

pub fn try_table(table: Oid, mode: Mode) -> bool {
    scope::require_transaction();
    // SAFETY: any OID may be locked.
    unsafe { pg_sys::ConditionalLockRelationOid(table, mode as i32) }
}

fn object(database: Oid, class: Oid, object: Oid, part: u16, mode: Mode, wait: bool) -> bool {
    scope::require_transaction();
    let tag = LOCKTAG {
        locktag_field1: database.into(),
        locktag_field2: class.into(),
        locktag_field3: object.into(),
        locktag_field4: part,
        locktag_type: LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    };
    // SAFETY: the tag is complete. Whoever held the lock may have changed the catalogs.
    unsafe {
        let result = pg_sys::LockAcquire(&tag, mode as i32, false, !wait);
        pg_sys::AcceptInvalidationMessages();
        result != LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
    }
}

/// Locks a part of a table, as the server would the column numbered `part`. That leaves the table itself free.
pub fn part_of_table(table: Oid, part: u16, mode: Mode, wait: bool) -> bool {
    object(session::database(), pg_sys::RelationRelationId, table, part, mode, wait)
}

/// Keeps new connections out of a database.
pub fn database(database: Oid, mode: Mode) {
    object(Oid::INVALID, pg_sys::DatabaseRelationId, database, 0, mode, true);
}

/// Whether a connection could be made now without waiting.
pub fn database_is_open(database: Oid) -> bool {
    object(Oid::INVALID, pg_sys::DatabaseRelationId, database, 0, Mode::RowExclusive, false)
}

/// Releases the advisory locks that outlast transactions.
pub fn release_advisory() {
    // SAFETY: this is pg_advisory_unlock_all().
    unsafe { pg_sys::LockReleaseSession(pg_sys::USER_LOCKMETHOD as u16) }
}
