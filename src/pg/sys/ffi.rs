//! Server functions that pgrx has no binding for, or that are called without its error guard.
//!
//! A call that can raise an error goes through [`guarded`], unless no Rust frame above it has anything to drop.

use std::ffi::{c_char, c_int, c_void};

pub use pgrx::pg_sys::ffi::pg_guard_ffi_boundary as guarded;
pub use pgrx::pg_sys::panic::pgrx_extern_c_guard as entry_point;
use pgrx::pg_sys::*;

extern "C-unwind" {
    pub fn check_stack_depth();
    pub fn Async_Notify(channel: *const c_char, payload: *const c_char);
    pub fn datum_image_eq(a: Datum, b: Datum, by_value: bool, length: c_int) -> bool;
    pub fn enable_timeout_after(id: c_int, milliseconds: c_int);
    pub fn disable_all_timeouts(keep_indicators: bool);
    pub fn pgstat_get_xact_stack_level(nest_level: c_int) -> *mut c_void;
    pub fn PredicateLockRelation(table: Relation, snapshot: Snapshot);
    pub fn DeconstructFkConstraintRow(
        tuple: HeapTuple,
        count: *mut c_int,
        own_columns: *mut i16,
        referenced_columns: *mut i16,
        operators: *mut Oid,
        referenced_operators: *mut c_void,
        own_operators: *mut c_void,
        set_count: *mut c_void,
        set_columns: *mut c_void,
    );
    pub fn ExecGetTriggerResultRel(estate: *mut EState, table: Oid, root: *mut ResultRelInfo) -> *mut ResultRelInfo;

    pub fn dshash_create(area: *mut dsa_area, parameters: *const c_void, arg: *mut c_void) -> *mut c_void;
    pub fn dshash_attach(area: *mut dsa_area, parameters: *const c_void, handle: u64, arg: *mut c_void) -> *mut c_void;
    pub fn dshash_get_hash_table_handle(table: *mut c_void) -> u64;
    pub fn dshash_find(table: *mut c_void, key: *const c_void, exclusive: bool) -> *mut c_void;
    pub fn dshash_find_or_insert(table: *mut c_void, key: *const c_void, found: *mut bool) -> *mut c_void;
    pub fn dshash_delete_key(table: *mut c_void, key: *const c_void) -> bool;
    pub fn dshash_release_lock(table: *mut c_void, entry: *mut c_void);
    pub fn dshash_seq_init(scan: *mut c_void, table: *mut c_void, exclusive: bool);
    pub fn dshash_seq_next(scan: *mut c_void) -> *mut c_void;
    pub fn dshash_seq_term(scan: *mut c_void);
    pub fn dshash_delete_current(scan: *mut c_void);
    pub fn dshash_memcmp();
    pub fn dshash_memhash();

    // For runs of calls that one guard covers.
    pub fn LockBuffer(buffer: Buffer, mode: c_int);
    pub fn HeapTupleSatisfiesVisibility(tuple: HeapTuple, snapshot: Snapshot, buffer: Buffer) -> bool;
    pub fn HeapCheckForSerializableConflictOut(
        visible: bool,
        table: Relation,
        tuple: HeapTuple,
        buffer: Buffer,
        snapshot: Snapshot,
    );
    pub fn index_getnext_tid(scan: IndexScanDesc, direction: ScanDirection::Type) -> ItemPointer;

    pub fn makeConst(
        kind: Oid,
        modifier: i32,
        collation: Oid,
        length: c_int,
        value: Datum,
        null: bool,
        by_value: bool,
    ) -> *mut Const;
    pub fn makeVar(table: c_int, column: i16, kind: Oid, modifier: i32, collation: Oid, levels_up: u32) -> *mut Var;
    pub fn makeFuncExpr(
        function: Oid,
        result: Oid,
        arguments: *mut List,
        collation: Oid,
        input_collation: Oid,
        form: CoercionForm::Type,
    ) -> *mut FuncExpr;
    pub fn cstring_to_text(text: *const c_char) -> *mut text;
    pub fn lappend(list: *mut List, element: *mut c_void) -> *mut List;

    pub fn pgstat_count_heap_delete(relation: Relation);
    pub fn XLogBeginInsert();
    pub fn XLogRegisterData(data: *const c_void, length: u32);
    pub fn XLogRegisterBuffer(id: u8, buffer: Buffer, flags: u8);
    pub fn XLogSetRecordFlags(flags: u8);
    pub fn XLogInsert(manager: u8, info: u8) -> XLogRecPtr;

    // For hooks to hand over to at no cost.
    pub fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    pub fn standard_ExecutorFinish(query: *mut QueryDesc);
    pub fn standard_planner(
        query: *mut Query,
        text: *const c_char,
        options: c_int,
        params: ParamListInfo,
    ) -> *mut PlannedStmt;
    pub fn standard_ProcessUtility(
        statement: *mut PlannedStmt,
        text: *const c_char,
        read_only_tree: bool,
        context: ProcessUtilityContext::Type,
        params: ParamListInfo,
        environment: *mut QueryEnvironment,
        destination: *mut DestReceiver,
        completion: *mut QueryCompletion,
    );

    // These only read a variable.
    pub fn InNoForceRLSOperation() -> bool;
    pub fn IsTransactionState() -> bool;
    pub fn IsInParallelMode() -> bool;
    pub fn IsLogicalWorker() -> bool;
    pub fn InLocalUserIdChange() -> bool;
    pub fn InSecurityRestrictedOperation() -> bool;
    pub fn GetCurrentStatementStartTimestamp() -> TimestampTz;
    pub fn GetCurrentTransactionStartTimestamp() -> TimestampTz;
    pub fn ActiveSnapshotSet() -> bool;
    pub fn GetActiveSnapshot() -> Snapshot;
    pub fn GetTopTransactionIdIfAny() -> TransactionId;

    // For use as function pointers.
    pub fn ParamsErrorCallback(argument: *mut c_void);
    pub fn CopyFromErrorCallback(argument: *mut c_void);
    pub fn die(signal: c_int);
    pub fn StatementCancelHandler(signal: c_int);
    pub fn SignalHandlerForConfigReload(signal: c_int);
    pub fn SignalHandlerForShutdownRequest(signal: c_int);
}
