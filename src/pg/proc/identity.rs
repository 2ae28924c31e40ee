//! Who code runs as.

use std::ffi::CStr;

use pgrx::pg_sys::{self, AclResult, Oid};

use crate::engine::expiry::deferred;
use crate::pg::guc::{self, Int};
use crate::pg::{syscat, text};

/// The owner on whose behalf rows are being expired, or 0. As a setting it is undone by an abort and reaches parallel
/// workers; only a superuser can set it.
static EXPIRING_AS: Int = Int::new(0);

const BOOTSTRAP_SUPERUSER: Oid = Oid::from_u32(10);
const PG_MONITOR: Oid = Oid::from_u32(3373);

pub fn install() {
    EXPIRING_AS.define_internal(c"ttl.expiring_as");
}

pub fn in_expiry() -> bool {
    EXPIRING_AS.get() != 0
}

pub fn current_role() -> Oid {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetUserId() }
}

/// The role that SET ROLE gives, whatever SECURITY DEFINER functions are running. An expiry's is the table's owner.
pub fn connection_role() -> Oid {
    if in_expiry() {
        return Oid::from(EXPIRING_AS.get() as u32);
    }
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetOuterUserId() }
}

/// Whether `role` has all the rights of `other`, as a superuser has.
pub fn covers(role: Oid, other: Oid) -> bool {
    // SAFETY: catalog look-ups.
    unsafe { pg_sys::has_privs_of_role(role, other) }
}

pub fn owns(role: Oid, table: Oid) -> bool {
    syscat::Class::of(table).is_some_and(|class| covers(role, class.owner))
}

pub fn is_monitor() -> bool {
    covers(current_role(), PG_MONITOR)
}

/// Whether the current role may read all of `columns`, or with none given, any column.
pub fn may_read(table: Oid, columns: &[i16]) -> bool {
    let (role, select) = (current_role(), pg_sys::ACL_SELECT as pg_sys::AclMode);
    let (ok, mut missing) = (AclResult::ACLCHECK_OK, false);
    // SAFETY: catalog look-ups that allow for a table dropped meanwhile.
    unsafe {
        pg_sys::pg_class_aclcheck_ext(table, role, select, &mut missing) == ok
            || if columns.is_empty() {
                pg_sys::pg_attribute_aclcheck_all(table, role, select, pg_sys::AclMaskHow::ACLMASK_ANY) == ok
            } else {
                columns
                    .iter()
                    .all(|&column| pg_sys::pg_attribute_aclcheck_ext(table, column, role, select, &mut missing) == ok)
            }
    }
}

pub fn row_security_applies(table: Oid) -> bool {
    // SAFETY: catalog look-ups.
    unsafe { pg_sys::check_enable_rls(table, Oid::INVALID, true) == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32 }
}

/// Runs `work` as `role` under `settings`. It cannot change role or leave session objects behind, and what it sets is
/// undone. After an error, the abort restores all this.
pub fn as_role<R>(role: Oid, settings: &[(&CStr, &str)], work: impl FnOnce() -> R) -> R {
    let (mut caller, mut context) = (Oid::INVALID, 0);
    let restricted = (pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION) as i32;
    // SAFETY: this is what the server does around a table owner's index functions.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut caller, &mut context);
        pg_sys::SetUserIdAndSecContext(role, restricted);
        let result = guc::with(settings, work);
        pg_sys::SetUserIdAndSecContext(caller, context);
        result
    }
}

/// For our own SQL, in which every name is quoted and qualified.
pub fn as_plain<R>(role: Oid, work: impl FnOnce() -> R) -> R {
    let settings =
        [(c"search_path", "pg_catalog, pg_temp"), (c"client_min_messages", "warning"), (c"default_tablespace", "")];
    as_role(role, &settings, work)
}

/// The same as a superuser, for SQL that runs none of a user's code.
pub fn as_system<R>(work: impl FnOnce() -> R) -> R {
    as_plain(BOOTSTRAP_SUPERUSER, work)
}

/// For an expiry from `table`: the triggers that `work` sets off, deferred ones too, run as `owner`.
pub fn as_owner<R>(owner: Oid, table: Oid, work: impl FnOnce() -> R) -> R {
    let (role, path) = ((owner.to_u32() as i32).to_string(), search_path(owner, table));
    let settings = [
        (c"ttl.expiring_as", role.as_str()),
        (c"search_path", path.as_str()),
        // Foreign keys are triggers, which the replica role would skip.
        (c"session_replication_role", "origin"),
        (c"row_security", "on"),
    ];
    as_role(owner, &settings, || deferred::fire_after(work))
}

/// The path that the owner's own connection would start with, led by the table's schema if that is not on it. Nothing
/// that the caller controls has a part in it.
fn search_path(owner: Oid, table: Oid) -> String {
    let path = syscat::role_setting(owner, "search_path").unwrap_or_else(guc::server_search_path);
    let mut schemas = text::identifiers(&path);
    let schema = syscat::name_parts(table).unwrap_or_default().0;
    if !schemas.contains(&schema) {
        schemas.insert(0, schema);
    }
    // Where pg_catalog is not named it comes first, and yet new objects do not go there.
    schemas.retain(|schema| !["", "pg_catalog", "pg_temp"].contains(&schema.as_str()));
    schemas.iter().map(|schema| text::identifier(schema) + ", ").chain(["pg_temp".to_owned()]).collect()
}
