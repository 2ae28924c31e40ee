//! Running SQL.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use pgrx::pg_sys;

use super::table::Table;
use crate::base::error::{Code, Error, Result};
use crate::pg::tuple::Row;
use crate::pg::{compat, error, list, memory, process, scope, text, xact};

unsafe fn execute(sql: &str, rows: Option<&RowSet>) -> Vec<String> {
    scope::require_transaction();
    pg_sys::SPI_connect();
    let mut relation = rows.map(RowSet::as_relation);
    if let Some(relation) = &mut relation {
        pg_sys::SPI_register_relation(relation);
    }
    if pg_sys::SPI_execute(text::encode(sql).as_ptr(), false, 0) < 0 {
        error::raise(Error::new(Code::INTERNAL, format!("could not run: {sql}")));
    }
    let values = pg_sys::SPI_tuptable.as_ref().map_or_else(Vec::new, |table| {
        let values =
            (0..table.numvals as usize).map(|row| pg_sys::SPI_getvalue(*table.vals.add(row), table.tupdesc, 1));
        values.filter(|value| !value.is_null()).map(|value| text::from_c(value)).collect()
    });
    pg_sys::SPI_finish();
    values
}

/// The first column of the result, without its nulls.
pub fn run(sql: &str) -> Vec<String> {
    // SAFETY: no rows are passed. SPI takes its own snapshots, and cannot commit.
    unsafe { execute(sql, None) }
}

/// For a background process between transactions: runs a utility statement as a client's own would be, so that it may
/// be one that commits along the way.
pub fn run_top_level(sql: &str) -> Result<()> {
    xact::bare(|| {
        process::report_activity(Some(sql));
        run_in_portal(sql);
        Ok(())
    })
}

fn run_in_portal(sql: &str) {
    // SAFETY: this follows exec_simple_query. The statement lives in the portal, which outlasts its commits and is
    // cleaned up by an abort.
    unsafe {
        let portal = pg_sys::CreatePortal(c"".as_ptr(), true, true);
        memory::within((*portal).portalContext, || {
            let source = pg_sys::pstrdup(text::encode(sql).as_ptr());
            let raw = list::pointers::<pg_sys::RawStmt>(pg_sys::pg_parse_query(source)).next().expect("one statement");
            let queries = pg_sys::pg_analyze_and_rewrite_fixedparams(raw, source, null(), 0, null_mut());
            let plans = pg_sys::pg_plan_queries(queries, source, 0, null_mut());
            pg_sys::PortalDefineQuery(portal, null(), source, pg_sys::CreateCommandTag((*raw).stmt), plans, null_mut());
        });
        // The statement's commits delete the transaction's context, so that must not be the one to return to.
        memory::within((*portal).portalContext, || {
            pg_sys::PortalStart(portal, null_mut(), 0, null_mut());
            compat::run_portal(portal, pg_sys::CreateDestReceiver(pg_sys::CommandDest::DestNone));
        });
        pg_sys::CurrentMemoryContext = pg_sys::CurTransactionContext;
        pg_sys::PortalDrop(portal, false);
    }
}

/// Rows of one table that SQL can read under a name, as it reads a trigger's transition table.
pub struct RowSet<'a> {
    table: &'a Table,
    name: &'a CStr,
    store: *mut pg_sys::Tuplestorestate,
}

impl<'a> RowSet<'a> {
    /// Lends out an empty set.
    pub fn with<R>(table: &'a Table, name: &'a CStr, work: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: the store belongs to the current memory context and resource owner, which outlast this call.
        unsafe {
            let store = pg_sys::tuplestore_begin_heap(false, false, pg_sys::work_mem);
            let result = work(&Self { table, name, store });
            pg_sys::tuplestore_end(store);
            result
        }
    }

    pub fn add(&self, row: &Row) {
        assert!(row.tuple().t_tableOid == self.table.oid());
        // SAFETY: the store copies the tuple, which is of the table whose description will read it.
        unsafe { pg_sys::tuplestore_puttuple(self.store, &mut row.tuple()) };
    }

    fn as_relation(&self) -> pg_sys::EphemeralNamedRelationData {
        let md = pg_sys::EphemeralNamedRelationMetadataData {
            name: self.name.as_ptr().cast_mut(),
            reliddesc: self.table.oid(),
            enrtype: pg_sys::EphemeralNameRelationType::ENR_NAMED_TUPLESTORE,
            ..Default::default()
        };
        pg_sys::EphemeralNamedRelationData { md, reldata: self.store.cast() }
    }

    pub fn run(&self, sql: &str) {
        // SAFETY: the store outlasts the statement.
        unsafe { execute(sql, Some(self)) };
    }
}
