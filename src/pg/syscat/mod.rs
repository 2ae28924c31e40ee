//! The system catalogs, read into plain structs. Nothing here opens or locks a user's table.

mod column;
mod index;
mod trigger;

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

pub use self::column::Column;
pub use self::index::{Index, Leading};
pub use self::trigger::Trigger;
use crate::pg::heap::Row;
use crate::pg::text;

const fn oid(value: u32) -> Oid {
    Oid::from_u32(value)
}

/// A catalog, one of its indexes, and the column that leads the index.
struct Lookup(Oid, Oid, i16);

pub const INHERITS: Oid = oid(2611);
const PARENTS: Lookup = Lookup(INHERITS, oid(2680), 1);
const CHILDREN: Lookup = Lookup(INHERITS, oid(2187), 2);
const FUNCTIONS_OF_SCHEMA: Lookup = Lookup(pg_sys::ProcedureRelationId, oid(2691), 3);
const SETTINGS_OF_ROLE: Lookup = Lookup(oid(2964), Oid::INVALID, 2);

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
        pg_sys::ScanKeyInit(entry, column, pg_sys::BTEqualStrategyNumber as u16, oid(pg_sys::F_OIDEQ), value.into());
    }
    let (indexed, count) = (index != Oid::INVALID, keys.len() as i32);
    let scan = pg_sys::systable_beginscan(relation, index, indexed, snapshot, count, entries.as_mut_ptr());
    while let Some(tuple) = pg_sys::systable_getnext(scan).as_ref() {
        visit(&Row::new(*tuple, (*relation).rd_att));
    }
    pg_sys::systable_endscan(scan);
}

unsafe fn scan_catalog(
    catalog: Oid,
    index: Oid,
    keys: &[(i16, Oid)],
    snapshot: pg_sys::Snapshot,
    visit: impl FnMut(&Row),
) {
    let relation = pg_sys::table_open(catalog, pg_sys::AccessShareLock as i32);
    scan(relation, index, keys, snapshot, visit);
    pg_sys::table_close(relation, pg_sys::AccessShareLock as i32);
}

/// `read` must know the catalog's columns.
unsafe fn select<T>(
    lookup: Lookup,
    value: Option<Oid>,
    snapshot: pg_sys::Snapshot,
    mut read: impl FnMut(&Row) -> T,
) -> Vec<T> {
    let mut found = Vec::new();
    let key = value.map(|value| (lookup.2, value));
    scan_catalog(lookup.0, lookup.1, key.as_slice(), snapshot, |row| found.push(read(row)));
    found
}

/// Reads and releases a tuple of the system cache whose fixed part is a `Form`.
unsafe fn cached<Form, T>(tuple: pg_sys::HeapTuple, read: impl FnOnce(&Form) -> T) -> Option<T> {
    tuple.as_ref()?;
    let value = read(&*pg_sys::GETSTRUCT(tuple).cast());
    pg_sys::ReleaseSysCache(tuple);
    Some(value)
}

#[derive(Clone, Copy)]
pub struct Class {
    pub schema: Oid,
    pub owner: Oid,
    kind: u8,
    heap: bool,
    pub temporary: bool,
    pub is_partition: bool,
    pub has_triggers: bool,
    has_children: bool,
    pub estimated_rows: f32,
    pub toast: Oid,
}

impl Class {
    pub fn of(table: Oid) -> Option<Self> {
        let read = |class: &pg_sys::FormData_pg_class| Self {
            schema: class.relnamespace,
            owner: class.relowner,
            kind: class.relkind as u8,
            heap: class.relam == pg_sys::HEAP_TABLE_AM_OID,
            temporary: class.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP,
            is_partition: class.relispartition,
            has_triggers: class.relhastriggers,
            has_children: class.relhassubclass,
            estimated_rows: class.reltuples,
            toast: class.reltoastrelid,
        };
        // SAFETY: this cache holds rows of pg_class.
        unsafe { cached(pg_sys::SearchSysCache1(SysCacheIdentifier::RELOID as i32, table.into()), read) }
    }

    /// An ordinary table that the built-in access method stores.
    pub fn holds_rows(self) -> bool {
        self.kind == pg_sys::RELKIND_RELATION && self.heap
    }

    pub fn is_partitioned(self) -> bool {
        self.kind == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    pub fn is_index(self) -> bool {
        [pg_sys::RELKIND_INDEX, pg_sys::RELKIND_PARTITIONED_INDEX].contains(&self.kind)
    }

    pub fn is_table(self) -> bool {
        self.kind == pg_sys::RELKIND_RELATION || self.is_partitioned()
    }
}

/// Schema and name.
pub fn name_parts(relation: Oid) -> Option<(String, String)> {
    let schema = Class::of(relation)?.schema;
    // SAFETY: each returns null or a terminated string.
    unsafe {
        let [schema, name] = [pg_sys::get_namespace_name(schema), pg_sys::get_rel_name(relation)];
        (!schema.is_null() && !name.is_null()).then(|| (text::from_c(schema), text::from_c(name)))
    }
}

/// For messages.
pub fn name(relation: Oid) -> String {
    name_parts(relation).map_or_else(|| relation.to_u32().to_string(), |parts| parts.1)
}

/// For SQL.
pub fn quoted_name(relation: Oid) -> String {
    name_parts(relation).map_or_else(|| relation.to_u32().to_string(), |(schema, name)| text::qualified(&schema, &name))
}

fn valid(oid: Oid) -> Option<Oid> {
    (oid != Oid::INVALID).then_some(oid)
}

pub fn schema_named(name: &str) -> Option<Oid> {
    // SAFETY: takes a terminated string.
    valid(unsafe { pg_sys::get_namespace_oid(text::encode(name).as_ptr(), true) })
}

pub fn relation_named(schema: &str, name: &str) -> Option<Oid> {
    // SAFETY: takes a terminated string.
    valid(unsafe { pg_sys::get_relname_relid(text::encode(name).as_ptr(), schema_named(schema)?) })
}

pub fn extension_named(name: &CStr) -> Option<Oid> {
    // SAFETY: takes a terminated string.
    valid(unsafe { pg_sys::get_extension_oid(name.as_ptr(), true) })
}

/// The functions of a schema that a superuser wrote in C, by name.
pub fn c_functions(schema: Oid) -> Vec<(String, Oid)> {
    // SAFETY: these are rows of pg_proc.
    let functions = unsafe {
        select(FUNCTIONS_OF_SCHEMA, Some(schema), null_mut(), |row| {
            let function: &pg_sys::FormData_pg_proc = row.form();
            (function.prolang == oid(13)).then(|| (text::from_c(function.proname.data.as_ptr()), function.oid))
        })
    };
    functions.into_iter().flatten().collect()
}

pub fn base_type(type_oid: Oid) -> Oid {
    // SAFETY: raises an error for an unknown type.
    unsafe { pg_sys::getBaseType(type_oid) }
}

pub fn element_type(type_oid: Oid) -> Option<Oid> {
    // SAFETY: a cache look-up.
    valid(unsafe { pg_sys::get_base_element_type(type_oid) })
}

pub fn type_name(type_oid: Oid) -> String {
    // SAFETY: returns a terminated string.
    unsafe { text::from_c(pg_sys::format_type_be(type_oid)) }
}

pub fn parents(table: Oid) -> Vec<Oid> {
    // SAFETY: the second column of pg_inherits is the parent.
    unsafe { select(PARENTS, Some(table), null_mut(), |row| row.get(2).expect("not null")) }
}

pub fn children(table: Oid) -> Vec<Oid> {
    if !Class::of(table).is_some_and(|class| class.has_children) {
        return Vec::new();
    }
    // SAFETY: the first column of pg_inherits is the child.
    let mut children: Vec<Oid> =
        unsafe { select(CHILDREN, Some(table), null_mut(), |row| row.get(1).expect("not null")) };
    children.sort_by_key(|child| child.to_u32());
    children
}

/// The value that ALTER ROLE and ALTER DATABASE give a setting when `role` connects to this database.
pub fn role_setting(role: Oid, name: &str) -> Option<String> {
    let prefix = format!("{name}=");
    // SAFETY: the columns of pg_db_role_setting are the database, the role and a text array.
    let mut settings = unsafe {
        select(SETTINGS_OF_ROLE, None, null_mut(), |row| {
            let (database, of_role): (Oid, Oid) = (row.get(1)?, row.get(2)?);
            let applies =
                [Oid::INVALID, pg_sys::MyDatabaseId].contains(&database) && [Oid::INVALID, role].contains(&of_role);
            let settings: Vec<Option<String>> = applies.then(|| row.get(3))??;
            let value = settings.iter().flatten().find_map(|setting| setting.strip_prefix(&prefix))?;
            Some(((of_role == role, database != Oid::INVALID), value.to_owned()))
        })
    };
    settings.sort();
    settings.pop()?.map(|setting| setting.1)
}

/// Whether this connection has a temporary function, or a temporary type other than a table's.
pub fn has_temporary_code() -> bool {
    let (mut schema, mut toast, mut found) = (Oid::INVALID, Oid::INVALID, false);
    // SAFETY: this is pg_depend, with its index on what is depended on. Its first column is the dependent's catalog.
    unsafe {
        pg_sys::GetTempNamespaceState(&mut schema, &mut toast);
        if schema != Oid::INVALID {
            scan_catalog(oid(2608), oid(2674), &[(4, pg_sys::NamespaceRelationId), (5, schema)], null_mut(), |row| {
                found |= matches!(row.get(1), Some(pg_sys::TypeRelationId | pg_sys::ProcedureRelationId))
            });
        }
    }
    found
}

pub fn may_create_databases(role: Oid) -> bool {
    let read = |role: &pg_sys::FormData_pg_authid| role.rolsuper || role.rolcreatedb;
    // SAFETY: this cache holds rows of pg_authid.
    unsafe { cached(pg_sys::SearchSysCache1(SysCacheIdentifier::AUTHOID as i32, role.into()), read) }.unwrap_or(false)
}

/// Every database, and whether it takes connections.
pub fn databases() -> Vec<(Oid, bool)> {
    // SAFETY: these are rows of pg_database. A limit of -2 marks one that is half dropped.
    unsafe {
        select(Lookup(pg_sys::DatabaseRelationId, Oid::INVALID, 1), None, null_mut(), |row| {
            let database: &pg_sys::FormData_pg_database = row.form();
            (database.oid, database.datallowconn && database.datconnlimit != -2)
        })
    }
}
