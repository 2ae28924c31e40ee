//! The system catalogs, read into plain structs. Nothing here opens or locks a user's table.

mod class;
mod column;
mod constraint;
mod index;
mod scan;
mod trigger;

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

pub use self::class::{children, is_detaching, lineage, parents, partition_bound, range_key_column, Class};
pub use self::column::Column;
pub use self::constraint::ForeignKey;
pub use self::index::{tested_for_value, Index, Leading};
pub(super) use self::scan::scan;
use self::scan::{cached, scan_catalog, select, with_cached, Lookup};
pub use self::trigger::{OnDelete, Trigger};
use crate::pg::datum::FromSql;
use crate::pg::{compat, scope, text};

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
    scope::require_transaction();
    // SAFETY: takes a terminated string.
    valid(unsafe { pg_sys::get_namespace_oid(text::encode(name).as_ptr(), true) })
}

pub fn relation_named(schema: &str, name: &str) -> Option<Oid> {
    // SAFETY: takes a terminated string.
    valid(unsafe { pg_sys::get_relname_relid(text::encode(name).as_ptr(), schema_named(schema)?) })
}

pub fn extension_named(name: &CStr) -> Option<Oid> {
    scope::require_transaction();
    // SAFETY: takes a terminated string.
    valid(unsafe { pg_sys::get_extension_oid(name.as_ptr(), true) })
}

/// What depends on an object, by catalog and OID.
fn dependents(catalog: Oid, object: Oid) -> Vec<(Oid, Oid)> {
    let keys = [(compat::Anum_pg_depend_refclassid.into(), catalog), (compat::Anum_pg_depend_refobjid.into(), object)];
    let mut found = Vec::new();
    // SAFETY: this is pg_depend, with its index on what is depended on.
    unsafe {
        scan_catalog(compat::DependRelationId, compat::DependReferenceIndexId, &keys, null_mut(), |row| {
            found.extend(
                row.get::<Oid>(compat::Anum_pg_depend_classid.into())
                    .zip(row.get::<Oid>(compat::Anum_pg_depend_objid.into())),
            )
        });
    }
    found
}

/// Whether a view, a rule or a function names the table, or anything uses its row type.
pub fn is_depended_on(table: Oid) -> bool {
    scope::require_transaction();
    // SAFETY: a cache look-up.
    let row_type = unsafe { pg_sys::get_rel_type_id(table) };
    let is_code = |catalog| [compat::RewriteRelationId, pg_sys::ProcedureRelationId].contains(&catalog);
    dependents(pg_sys::RelationRelationId, table).iter().any(|dependent| is_code(dependent.0))
        || dependents(pg_sys::TypeRelationId, row_type).iter().any(|dependent| dependent.0 != pg_sys::TypeRelationId)
}

pub fn is_empty_schema(schema: Oid) -> bool {
    dependents(pg_sys::NamespaceRelationId, schema).is_empty()
}

/// The symbol and the OID of each. Only a superuser can write a function in C.
pub fn c_functions_of_extension(extension: Oid) -> Vec<(String, Oid)> {
    let cache = SysCacheIdentifier::PROCOID;
    // SAFETY: this cache holds rows of pg_proc, whose `prosrc` is text and never null.
    let symbol = |function: Oid| unsafe {
        with_cached(cache, &[function.into()], |tuple| {
            let is_c = (*pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_proc>()).prolang == compat::ClanguageId;
            let source =
                || pg_sys::SysCacheGetAttr(cache as i32, tuple, pg_sys::Anum_pg_proc_prosrc as i16, &mut false);
            is_c.then(|| (String::from_sql(source()), function))
        })?
    };
    let members = dependents(pg_sys::ExtensionRelationId, extension).into_iter();
    members.filter(|member| member.0 == pg_sys::ProcedureRelationId).filter_map(|member| symbol(member.1)).collect()
}

/// Invalid for a type that has none.
pub fn equality_operator(type_oid: Oid) -> Oid {
    scope::require_transaction();
    // SAFETY: raises an error for an unknown type.
    unsafe { (*pg_sys::lookup_type_cache(type_oid, pg_sys::TYPECACHE_EQ_OPR as i32)).eq_opr }
}

pub fn base_type(type_oid: Oid) -> Oid {
    scope::require_transaction();
    // SAFETY: raises an error for an unknown type.
    unsafe { pg_sys::getBaseType(type_oid) }
}

pub fn element_type(type_oid: Oid) -> Option<Oid> {
    scope::require_transaction();
    // SAFETY: a cache look-up.
    valid(unsafe { pg_sys::get_base_element_type(type_oid) })
}

pub fn type_name(type_oid: Oid) -> String {
    scope::require_transaction();
    // SAFETY: returns a terminated string.
    unsafe { text::from_c(pg_sys::format_type_be(type_oid)) }
}

/// The value that ALTER ROLE and ALTER DATABASE give a setting when `role` connects to this database.
pub fn role_setting(role: Oid, name: &str) -> Option<String> {
    let prefix = format!("{name}=");
    // SAFETY: `get` checks the types of the columns.
    let mut settings = unsafe {
        select(Lookup::new(compat::DbRoleSettingRelationId, 0, 0), None, null_mut(), |row| {
            let database: Oid = row.get(compat::Anum_pg_db_role_setting_setdatabase.into())?;
            let of_role: Oid = row.get(compat::Anum_pg_db_role_setting_setrole.into())?;
            let applies =
                [Oid::INVALID, pg_sys::MyDatabaseId].contains(&database) && [Oid::INVALID, role].contains(&of_role);
            let settings: Vec<Option<String>> =
                applies.then(|| row.get(compat::Anum_pg_db_role_setting_setconfig.into()))??;
            let value = settings.iter().flatten().find_map(|setting| setting.strip_prefix(&prefix))?;
            Some(((of_role == role, database != Oid::INVALID), value.to_owned()))
        })
    };
    settings.sort();
    settings.pop()?.map(|setting| setting.1)
}

/// Whether this connection has a temporary function, or a temporary type other than a table's.
pub fn has_temporary_code() -> bool {
    let (mut schema, mut toast) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: reads variables.
    unsafe { pg_sys::GetTempNamespaceState(&mut schema, &mut toast) };
    let is_code = |(catalog, _): (Oid, Oid)| matches!(catalog, pg_sys::TypeRelationId | pg_sys::ProcedureRelationId);
    schema != Oid::INVALID && dependents(pg_sys::NamespaceRelationId, schema).into_iter().any(is_code)
}

pub fn may_create_databases(role: Oid) -> bool {
    let read = |role: &pg_sys::FormData_pg_authid| role.rolsuper || role.rolcreatedb;
    // SAFETY: this cache holds rows of pg_authid.
    unsafe { cached(SysCacheIdentifier::AUTHOID, &[role.into()], read) }.unwrap_or(false)
}

/// Every database, and whether it takes connections.
pub fn databases() -> Vec<(Oid, bool)> {
    // SAFETY: these are rows of pg_database.
    unsafe {
        select(Lookup::new(pg_sys::DatabaseRelationId, 0, 0), None, null_mut(), |row| {
            let database: &pg_sys::FormData_pg_database = row.form();
            (database.oid, database.datallowconn && database.datconnlimit != pg_sys::DATCONNLIMIT_INVALID_DB)
        })
    }
}
