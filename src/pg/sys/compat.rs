//! Every difference between PostgreSQL 15, 16, 17 and 18, and what is copied from the headers that pgrx leaves out.
//!
//! Each function has the safety conditions of the server function that it stands for.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::{c_char, c_int, c_void, CStr};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, *};

use crate::pg::ffi::{self, guarded};
use crate::pg::list;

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

pub const HAS_VIRTUAL_COLUMNS: bool = PG_MAJORVERSION_NUM >= 18;
pub const STANDBYS_CAN_DECODE: bool = PG_MAJORVERSION_NUM >= 16;

#[inline]
pub unsafe fn local_transaction() -> u32 {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return MyProc.as_ref().map_or(0, |process| process.lxid);
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    return MyProc.as_ref().map_or(0, |process| process.vxid.lxid);
}

/// Whether the rewriter made this subquery RTE of a view.
pub unsafe fn is_view(entry: &RangeTblEntry) -> bool {
    // A view's query begins with two entries for the view itself, OLD and NEW.
    #[cfg(feature = "pg15")]
    return list::pointers::<RangeTblEntry>((*entry.subquery).rtable)
        .next()
        .is_some_and(|first| (*first).rtekind == RTEKind::RTE_RELATION && (*first).relkind as u8 == RELKIND_VIEW);
    #[cfg(not(feature = "pg15"))]
    return entry.relid != Oid::INVALID;
}

/// For each table that the statement names, the columns that it inserts.
pub unsafe fn inserted_columns(statement: *mut PlannedStmt) -> impl Iterator<Item = (Oid, *mut Bitmapset)> {
    #[cfg(feature = "pg15")]
    let tables = list::pointers::<RangeTblEntry>((*statement).rtable);
    #[cfg(not(feature = "pg15"))]
    let tables = list::pointers::<RTEPermissionInfo>((*statement).permInfos);
    tables.map(|table| ((*table).relid, (*table).insertedCols))
}

/// Raises "snapshot too old" if `old_snapshot_threshold` may have taken rows from this page that the snapshot sees.
#[inline]
pub unsafe fn test_for_old_snapshot(_snapshot: Snapshot, _table: Relation, _page: Page) {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    if old_snapshot_threshold >= 0 && (*_snapshot).lsn != 0 {
        let written = (*_page.cast::<PageHeaderData>()).pd_lsn;
        if u64::from(written.xlogid) << 32 | u64::from(written.xrecoff) > (*_snapshot).lsn {
            TestForOldSnapshot_impl(_snapshot, _table);
        }
    }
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

pub fn is_set_expression(_command: AlterTableType::Type) -> bool {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return false;
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    return _command == AlterTableType::AT_SetExpression;
}

/// IndexInfoFindDataOffset, added to the tuple's address.
#[inline]
pub unsafe fn index_tuple_data(tuple: IndexTuple) -> *const c_void {
    let has_nulls = u32::from((*tuple).t_info) & INDEX_NULL_MASK != 0;
    let nulls = if has_nulls { size_of::<IndexAttributeBitMapData>() } else { 0 };
    tuple.byte_add(MAXALIGN(size_of::<IndexTupleData>() + nulls)).cast()
}

/// Declares copies of the server's constants and structs. A test has the C compiler check them against its headers.
macro_rules! copied {
    (
        $(const $constant:ident: $type:ty = $value:expr;)*
        $(struct $name:ident($c_name:literal) { $($(#[$version:meta])* $access:vis $field:ident: $field_type:ty,)* })*
    ) => {
        $(#[allow(non_upper_case_globals)] pub const $constant: $type = $value;)*
        $(#[repr(C)] #[derive(Default)] #[allow(non_snake_case)]
        pub struct $name { $($(#[$version])* $access $field: $field_type,)* })*

        /// C expressions, each with the value that it must have.
        #[cfg(test)]
        #[allow(clippy::vec_init_then_push)]
        fn copied_facts() -> Vec<(std::string::String, usize)> {
            let mut facts = Vec::new();
            $(facts.push((stringify!($constant).to_owned(), u32::from($constant) as usize));)*
            $(
                facts.push((format!("sizeof({})", $c_name), size_of::<$name>()));
                $($(#[$version])* facts.push((
                    format!("offsetof({}, {})", $c_name, stringify!($field)),
                    std::mem::offset_of!($name, $field),
                ));)*
            )*
            facts
        }
    };
}

type Callback = Option<unsafe extern "C-unwind" fn()>;

copied! {
    const MaxHeapTuplesPerPage: u32 = (BLCKSZ - 24) / 28;
    const HTEqualStrategyNumber: u32 = 1;
    const STATEMENT_TIMEOUT: u8 = 3;
    const XLOG_HEAP_DELETE: u8 = 0x10;
    const XLHL_KEYS_UPDATED: u8 = 0x10;
    const ClanguageId: Oid = Oid::from_u32(13);
    const ConstraintRelationId: Oid = Oid::from_u32(2606);
    const DbRoleSettingRelationId: Oid = Oid::from_u32(2964);
    const Anum_pg_db_role_setting_setdatabase: u8 = 1;
    const Anum_pg_db_role_setting_setrole: u8 = 2;
    const Anum_pg_db_role_setting_setconfig: u8 = 3;
    const DependRelationId: Oid = Oid::from_u32(2608);
    const DependReferenceIndexId: Oid = Oid::from_u32(2674);
    const Anum_pg_depend_classid: u8 = 1;
    const Anum_pg_depend_objid: u8 = 2;
    const Anum_pg_depend_refclassid: u8 = 4;
    const Anum_pg_depend_refobjid: u8 = 5;
    const RewriteRelationId: Oid = Oid::from_u32(2618);
    const InheritsRelationId: Oid = Oid::from_u32(2611);
    const InheritsRelidSeqnoIndexId: Oid = Oid::from_u32(2680);
    const InheritsParentIndexId: Oid = Oid::from_u32(2187);
    const Anum_pg_inherits_inhrelid: u8 = 1;
    const Anum_pg_inherits_inhparent: u8 = 2;
    const Anum_pg_partitioned_table_partstrat: u8 = 2;
    const Anum_pg_partitioned_table_partattrs: u8 = 5;
    const Anum_pg_partitioned_table_partclass: u8 = 6;

    struct Inherits("FormData_pg_inherits") {
        pub inhrelid: Oid,
        pub inhparent: Oid,
        inhseqno: i32,
        pub inhdetachpending: bool,
    }

    struct DeleteRecord("xl_heap_delete") {
        pub xmax: u32,
        pub offnum: u16,
        pub infobits_set: u8,
        pub flags: u8,
    }

    struct TransactionCounts("PgStat_SubXactStatus") {
        nest_level: c_int,
        prev: usize,
        #[cfg(feature = "pg15")] pending_drops: [usize; 2],
        #[cfg(feature = "pg15")] pending_drops_count: c_int,
        #[cfg(not(feature = "pg15"))] pending_drops: [usize; 3],
        pub first: *mut PgStat_TableXactStatus,
    }

    struct HashScan("dshash_seq_status") {
        hash_table: usize,
        curbucket: c_int,
        nbuckets: c_int,
        curitem: usize,
        pnextitem: u64,
        curpartition: c_int,
        exclusive: bool,
    }

    struct HashParameters("dshash_parameters") {
        key_size: usize,
        entry_size: usize,
        compare_function: Callback,
        hash_function: Callback,
        #[cfg(any(feature = "pg17", feature = "pg18"))] copy_function: Callback,
        tranche_id: c_int,
    }
}

/// Whether the server is a major whose `heap_delete` has been read, and does not declare an ABI of its own.
pub const IS_KNOWN_SERVER: bool = matches!((PG_MAJORVERSION_NUM, FMGR_ABI_EXTRA.to_bytes()), (15..=18, b"PostgreSQL"));

impl HashParameters {
    pub fn new(key_size: usize, entry_size: usize, tranche: c_int) -> Self {
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        extern "C-unwind" {
            fn dshash_memcpy();
        }
        Self {
            key_size,
            entry_size,
            compare_function: Some(ffi::dshash_memcmp),
            hash_function: Some(ffi::dshash_memhash),
            #[cfg(any(feature = "pg17", feature = "pg18"))]
            copy_function: Some(dshash_memcpy),
            tranche_id: tranche,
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

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    #[test]
    fn what_is_copied_agrees_with_the_servers_headers() {
        let headers =
            "postgres access/hash access/heapam_xlog catalog/pg_db_role_setting catalog/pg_depend catalog/pg_inherits \
                       catalog/pg_language catalog/pg_partitioned_table catalog/pg_rewrite lib/dshash \
                       catalog/pg_constraint utils/pgstat_internal utils/timeout";
        let mut source: String = headers.split(' ').map(|header| format!("#include \"{header}.h\"\n")).collect();
        for (expression, value) in super::copied_facts() {
            source += &format!("_Static_assert({expression} == {value}, \"{expression}\");\n");
        }
        let pg_config = std::env::var("PGRX_PG_CONFIG_PATH").unwrap();
        let directory = Command::new(pg_config).arg("--includedir-server").output().unwrap().stdout;
        let mut compiler = Command::new("cc");
        compiler.args(["-fsyntax-only", "-D_GNU_SOURCE", "-xc", "-", "-I", str::from_utf8(&directory).unwrap().trim()]);
        let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
