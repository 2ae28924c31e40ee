//! pg_trigger

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

use super::class::Class;
use super::scan::{select, Lookup};
use crate::pg::datum;
use crate::pg::tuple::Row;

const TRIGGERS_OF_TABLE: Lookup =
    Lookup::new(pg_sys::TriggerRelationId, pg_sys::TriggerRelidNameIndexId, pg_sys::Anum_pg_trigger_tgrelid);
const TRIGGER: Lookup = Lookup::new(pg_sys::TriggerRelationId, pg_sys::TriggerOidIndexId, pg_sys::Anum_pg_trigger_oid);
const ALL_TRIGGERS_OF_FUNCTION: Lookup = Lookup::new(pg_sys::TriggerRelationId, 0, pg_sys::Anum_pg_trigger_tgfoid);

/// What a foreign key does about the rows that refer to a deleted one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDelete {
    /// NO ACTION or RESTRICT
    Refuse,
    Cascade,
    /// SET NULL or SET DEFAULT
    Update,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Trigger {
    pub oid: Oid,
    pub table: Oid,
    /// In the database's encoding, in which triggers fire in byte order.
    pub name: Vec<u8>,
    pub function: Oid,
    kind: u32,
    enabled: u8,
    /// Copied from a partitioned parent.
    pub is_clone: bool,
    /// Made by the server, for a constraint.
    pub is_internal: bool,
    pub constraint: Oid,
    /// INITIALLY DEFERRED
    pub is_deferred: bool,
    pub columns: Vec<i16>,
    pub argument: Vec<u8>,
    conditional: bool,
}

impl Trigger {
    unsafe fn read(row: &Row) -> Self {
        let trigger: &pg_sys::FormData_pg_trigger = row.form();
        let arguments =
            row.datum(pg_sys::Anum_pg_trigger_tgargs as i16).map_or(&[][..], |arguments| datum::bytes(arguments));
        Self {
            oid: trigger.oid,
            table: trigger.tgrelid,
            name: CStr::from_ptr(trigger.tgname.data.as_ptr()).to_bytes().to_vec(),
            function: trigger.tgfoid,
            kind: trigger.tgtype as u32,
            enabled: trigger.tgenabled as u8,
            is_clone: trigger.tgparentid != Oid::INVALID,
            is_internal: trigger.tgisinternal,
            constraint: trigger.tgconstraint,
            is_deferred: trigger.tginitdeferred,
            columns: trigger.tgattr.values.as_slice(trigger.tgattr.dim1 as usize).to_vec(),
            argument: arguments.split(|&byte| byte == 0).next().unwrap_or_default().to_vec(),
            conditional: row.datum(pg_sys::Anum_pg_trigger_tgqual as i16).is_some(),
        }
    }

    fn select(lookup: Lookup, value: Oid, snapshot: pg_sys::Snapshot) -> Vec<Self> {
        // SAFETY: these are rows of pg_trigger.
        unsafe { select(lookup, Some(value), snapshot, |row| Self::read(row)) }
    }

    pub fn of_table(table: Oid) -> Vec<Self> {
        if !Class::of(table).is_some_and(|class| class.has_triggers) {
            return Vec::new();
        }
        Self::select(TRIGGERS_OF_TABLE, table, null_mut())
    }

    pub fn of_function(function: Oid) -> Vec<Self> {
        Self::select(ALL_TRIGGERS_OF_FUNCTION, function, null_mut())
    }

    /// As it was before the running command.
    pub fn before(trigger: Oid) -> Option<Self> {
        Self::select(TRIGGER, trigger, null_mut()).pop()
    }

    /// With the running command's changes.
    pub fn after(trigger: Oid) -> Option<Self> {
        Self::select(TRIGGER, trigger, &raw mut pg_sys::SnapshotSelfData).pop()
    }

    pub fn per_row(&self) -> bool {
        self.kind & pg_sys::TRIGGER_TYPE_ROW != 0
    }

    pub fn on_delete(&self) -> bool {
        self.kind & pg_sys::TRIGGER_TYPE_DELETE != 0
    }

    pub fn is_before(&self) -> bool {
        self.kind & pg_sys::TRIGGER_TYPE_BEFORE != 0
    }

    pub fn fires_at_origin(&self) -> bool {
        matches!(self.enabled, b'A' | b'O')
    }

    /// None unless it is the RI trigger for a deleted parent.
    pub fn referential_action(&self) -> Option<OnDelete> {
        match self.function.to_u32() {
            pg_sys::F_RI_FKEY_NOACTION_DEL | pg_sys::F_RI_FKEY_RESTRICT_DEL => Some(OnDelete::Refuse),
            pg_sys::F_RI_FKEY_CASCADE_DEL => Some(OnDelete::Cascade),
            pg_sys::F_RI_FKEY_SETNULL_DEL | pg_sys::F_RI_FKEY_SETDEFAULT_DEL => Some(OnDelete::Update),
            _ => None,
        }
    }

    pub fn may_change_rows(&self) -> bool {
        self.per_row()
            && self.is_before()
            && self.kind & (pg_sys::TRIGGER_TYPE_INSERT | pg_sys::TRIGGER_TYPE_UPDATE) != 0
    }

    /// Enabled, and before each inserted or updated row without exception.
    pub fn precedes_every_write(&self) -> bool {
        let both = pg_sys::TRIGGER_TYPE_INSERT | pg_sys::TRIGGER_TYPE_UPDATE;
        self.may_change_rows()
            && self.kind & both == both
            && self.columns.is_empty()
            && !self.conditional
            && self.fires_at_origin()
    }

    /// Enabled, but not under `session_replication_role = replica`.
    pub fn origin_only(&self) -> bool {
        self.enabled == b'O'
    }
}
