//! Every difference between PostgreSQL 15, 16, 17 and 18.
//!
//! Each function has the safety conditions of the server function that it stands for.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::{c_char, c_int, c_void, CStr};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, *};

use crate::pg::ffi::{self, guarded};

pub unsafe fn attribute<'a>(description: TupleDesc, index: usize) -> &'a FormData_pg_attribute {
    #[cfg(not(feature = "pg18"))]
    let first = (*description).attrs.as_ptr();
    #[cfg(feature = "pg18")]
    let first =
        (*description).compact_attrs.as_ptr().add((*description).natts as usize).cast::<FormData_pg_attribute>();
    &*first.add(index)
}

pub unsafe fn file_number(relation: Relation) -> u32 {
    #[cfg(feature = "pg15")]
    return (*relation).rd_node.relNode.into();
    #[cfg(not(feature = "pg15"))]
    return (*relation).rd_locator.relNumber.into();
}

/// Whether this transaction has created or rewritten the table.
pub unsafe fn has_new_file(relation: Relation) -> bool {
    #[cfg(feature = "pg15")]
    let rewritten = (*relation).rd_firstRelfilenodeSubid;
    #[cfg(not(feature = "pg15"))]
    let rewritten = (*relation).rd_firstRelfilelocatorSubid;
    rewritten != 0 || (*relation).rd_createSubid != 0
}

pub unsafe fn counted_table(counts: *const PgStat_TableStatus) -> Oid {
    #[cfg(feature = "pg15")]
    return (*counts).t_id;
    #[cfg(not(feature = "pg15"))]
    return (*counts).id;
}

pub unsafe fn restriction(root: *mut PlannerInfo, clause: *mut Expr) -> *mut RestrictInfo {
    #[cfg(feature = "pg15")]
    return make_restrictinfo(root, clause, true, false, false, 0, null_mut(), null_mut(), null_mut());
    #[cfg(not(feature = "pg15"))]
    return make_restrictinfo(root, clause, true, false, false, false, 0, null_mut(), null_mut(), null_mut());
}

pub unsafe fn begin_index_scan(table: Relation, index: Relation, snapshot: Snapshot, keys: usize) -> IndexScanDesc {
    #[cfg(not(feature = "pg18"))]
    return index_beginscan(table, index, snapshot, keys as c_int, 0);
    #[cfg(feature = "pg18")]
    return index_beginscan(table, index, snapshot, null_mut(), keys as c_int, 0);
}

/// The row must be locked already. Returns false if a trigger spares it.
pub unsafe fn before_delete_triggers(estate: *mut EState, target: *mut ResultRelInfo, row: ItemPointer) -> bool {
    let recheck = &mut EPQState::default();
    #[cfg(feature = "pg15")]
    return ExecBRDeleteTriggers(estate, recheck, target, row, null_mut(), null_mut());
    #[cfg(any(feature = "pg16", feature = "pg17"))]
    return ExecBRDeleteTriggers(estate, recheck, target, row, null_mut(), null_mut(), null_mut(), null_mut());
    #[cfg(feature = "pg18")]
    return ExecBRDeleteTriggers(estate, recheck, target, row, null_mut(), null_mut(), null_mut(), null_mut(), false);
}

pub unsafe fn run_portal(portal: Portal, destination: *mut DestReceiver) {
    #[cfg(not(feature = "pg18"))]
    PortalRun(portal, i64::MAX, true, true, destination, destination, null_mut());
    #[cfg(feature = "pg18")]
    PortalRun(portal, i64::MAX, true, destination, destination, null_mut());
}

pub unsafe fn log_transactional_message(prefix: &CStr, message: &CStr) {
    extern "C-unwind" {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        fn LogLogicalMessage(prefix: *const c_char, text: *const c_char, size: usize, transactional: bool) -> u64;
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        fn LogLogicalMessage(
            prefix: *const c_char,
            text: *const c_char,
            size: usize,
            transactional: bool,
            flush: bool,
        ) -> u64;
    }
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    guarded(|| LogLogicalMessage(prefix.as_ptr(), message.as_ptr(), message.count_bytes(), true));
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    guarded(|| LogLogicalMessage(prefix.as_ptr(), message.as_ptr(), message.count_bytes(), true, false));
}

pub unsafe fn on_signal(signal: c_int, handler: unsafe extern "C-unwind" fn(c_int)) {
    #[cfg(not(feature = "pg18"))]
    pqsignal(signal, Some(handler));
    #[cfg(feature = "pg18")]
    pqsignal_be(signal, Some(handler));
}

pub unsafe fn create_shared_area(tranche: c_int) -> *mut dsa_area {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return dsa_create(tranche);
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    return dsa_create_ext(tranche, 1 << 20, 1 << 40);
}

/// `dshash_parameters`
#[repr(C)]
pub struct HashParameters {
    key_size: usize,
    entry_size: usize,
    compare: unsafe extern "C-unwind" fn(),
    hash: unsafe extern "C-unwind" fn(),
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    copy: unsafe extern "C-unwind" fn(),
    tranche: c_int,
}

impl HashParameters {
    pub fn new(key_size: usize, entry_size: usize, tranche: c_int) -> Self {
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        extern "C-unwind" {
            fn dshash_memcpy();
        }
        Self {
            key_size,
            entry_size,
            compare: ffi::dshash_memcmp,
            hash: ffi::dshash_memhash,
            #[cfg(any(feature = "pg17", feature = "pg18"))]
            copy: dshash_memcpy,
            tranche,
        }
    }

    pub fn as_ptr(&self) -> *const c_void {
        std::ptr::from_ref(self).cast()
    }
}

pub unsafe fn owns_database(database: Oid, role: Oid) -> bool {
    #[cfg(feature = "pg15")]
    return pg_sys::pg_database_ownercheck(database, role);
    #[cfg(not(feature = "pg15"))]
    return pg_sys::object_ownercheck(DatabaseRelationId, database, role);
}

/// The settings that end a statement or a transaction for taking long.
pub const TIME_LIMITS: &[&CStr] = &[
    c"statement_timeout",
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    c"transaction_timeout",
];
