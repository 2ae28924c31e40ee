//! Reading a catalog, through an index or the syscache.

use pgrx::pg_sys::{self, Datum, Oid, SysCacheIdentifier};

use crate::pg::scope;
use crate::pg::tuple::Row;

/// A way to find a catalog's rows by the OID in one column.
pub(super) struct Lookup {
    pub catalog: Oid,
    /// Invalid to read the whole catalog.
    pub index: Oid,
    pub column: u32,
}

impl Lookup {
    pub const fn new(catalog: Oid, index: u32, column: u32) -> Self {
        Self { catalog, index: Oid::from_u32(index), column }
    }
}

/// Visits the rows of a catalog-like table that are committed or our own; with no key, all of them.
pub unsafe fn scan(
    relation: pg_sys::Relation,
    index: Oid,
    keys: &[(i16, Oid)],
    snapshot: pg_sys::Snapshot,
    mut visit: impl FnMut(&Row),
) {
    let mut entries = vec![pg_sys::ScanKeyData::default(); keys.len()];
    for (entry, &(column, value)) in entries.iter_mut().zip(keys) {
        pg_sys::ScanKeyInit(entry, column, pg_sys::BTEqualStrategyNumber as u16, pg_sys::F_OIDEQ.into(), value.into());
    }
    let (indexed, count) = (index != Oid::INVALID, keys.len() as i32);
    let scan = pg_sys::systable_beginscan(relation, index, indexed, snapshot, count, entries.as_mut_ptr());
    while let Some(tuple) = pg_sys::systable_getnext(scan).as_ref() {
        visit(&Row::new(*tuple, (*relation).rd_att));
    }
    pg_sys::systable_endscan(scan);
}

pub(super) unsafe fn scan_catalog(
    catalog: Oid,
    index: Oid,
    keys: &[(i16, Oid)],
    snapshot: pg_sys::Snapshot,
    visit: impl FnMut(&Row),
) {
    scope::require_transaction();
    let relation = pg_sys::table_open(catalog, pg_sys::AccessShareLock as i32);
    scan(relation, index, keys, snapshot, visit);
    pg_sys::table_close(relation, pg_sys::AccessShareLock as i32);
}

/// `read` must know the catalog's columns.
pub(super) unsafe fn select<T>(
    lookup: Lookup,
    value: Option<Oid>,
    snapshot: pg_sys::Snapshot,
    mut read: impl FnMut(&Row) -> T,
) -> Vec<T> {
    let mut found = Vec::new();
    let key = value.map(|value| (lookup.column as i16, value));
    scan_catalog(lookup.catalog, lookup.index, key.as_slice(), snapshot, |row| found.push(read(row)));
    found
}

/// Reads a tuple of a syscache that has this many keys, one or two.
pub(super) unsafe fn with_cached<T>(
    cache: SysCacheIdentifier::Type,
    keys: &[Datum],
    read: impl FnOnce(pg_sys::HeapTuple) -> T,
) -> Option<T> {
    scope::require_transaction();
    let key = |index: usize| keys.get(index).copied().unwrap_or(Datum::from(0));
    let tuple = pg_sys::SearchSysCache(cache as i32, key(0), key(1), key(2), key(3));
    tuple.as_ref()?;
    let value = read(tuple);
    pg_sys::ReleaseSysCache(tuple);
    Some(value)
}

/// The same for the tuple's fixed part, which is a `Form`.
pub(super) unsafe fn cached<Form, T>(
    cache: SysCacheIdentifier::Type,
    keys: &[Datum],
    read: impl FnOnce(&Form) -> T,
) -> Option<T> {
    with_cached(cache, keys, |tuple| read(&*pg_sys::GETSTRUCT(tuple).cast()))
}
