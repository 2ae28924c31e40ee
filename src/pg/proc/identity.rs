//! Who code runs as.

use std::ffi::CStr;

use pgrx::pg_sys::{self, AclResult, Oid};

use super::guc;
use crate::pg::{scope, syscat, text};

pub fn current_role() -> Oid {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetUserId() }
}

/// The role that SET ROLE gives, whatever SECURITY DEFINER functions are running.
pub fn outer_role() -> Oid {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetOuterUserId() }
}

pub fn outer_role_name() -> String {
    scope::require_transaction();
    // SAFETY: returns null or a terminated string.
    unsafe {
        pg_sys::GetUserNameFromId(outer_role(), true).as_ref().map_or_else(String::new, |name| text::from_c(name))
    }
}

/// Whether `role` has all the rights of `other`, as a superuser has.
pub fn covers(role: Oid, other: Oid) -> bool {
    scope::require_transaction();
    // SAFETY: catalog look-ups.
    unsafe { pg_sys::has_privs_of_role(role, other) }
}

pub fn owns(role: Oid, table: Oid) -> bool {
    syscat::Class::of(table).is_some_and(|class| covers(role, class.owner))
}

pub fn is_monitor() -> bool {
    covers(current_role(), pg_sys::ROLE_PG_MONITOR.into())
}

/// Whether the current role may read all of `columns`, or with none given, any column.
pub fn may_read(table: Oid, columns: &[i16]) -> bool {
    scope::require_transaction();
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

/// Whether the current role has SELECT on the table itself, as pg_dump needs.
pub fn may_read_whole(table: Oid) -> bool {
    may(current_role(), table, pg_sys::ACL_SELECT as _)
}

pub fn may_insert(role: Oid, table: Oid) -> bool {
    may(role, table, pg_sys::ACL_INSERT as _)
}

fn may(role: Oid, table: Oid, right: pg_sys::AclMode) -> bool {
    scope::require_transaction();
    // SAFETY: a catalog look-up that allows for a table dropped meanwhile.
    unsafe { pg_sys::pg_class_aclcheck_ext(table, role, right, &mut false) == AclResult::ACLCHECK_OK }
}

pub fn is_superuser() -> bool {
    scope::require_transaction();
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::superuser() }
}

pub fn row_security_applies(table: Oid) -> bool {
    scope::require_transaction();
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
pub fn for_own_sql<R>(role: Oid, work: impl FnOnce() -> R) -> R {
    let settings =
        [(c"search_path", "pg_catalog, pg_temp"), (c"client_min_messages", "warning"), (c"default_tablespace", "")];
    as_role(role, &settings, work)
}

/// The same as a superuser, for SQL that runs none of a user's code.
pub fn as_system<R>(work: impl FnOnce() -> R) -> R {
    for_own_sql(pg_sys::BOOTSTRAP_SUPERUSERID.into(), work)
}
