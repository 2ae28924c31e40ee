//! Who an expiry's triggers run as, and under which settings.

use std::sync::OnceLock;

use crate::pg::guc::{self, GucContext, GucRegistry, GucSetting};
use crate::pg::{identity, syscat, text, Oid};

/// The owner on whose behalf rows are being expired, or 0. It is a setting, and not in the frame, so that it reaches
/// parallel workers. Only a superuser can set it.
static EXPIRING_AS: GucSetting<i32> = GucSetting::<i32>::new(0);

/// `search_path` as the configuration file gave it when the server started, which no client or role has had a say in.
static SERVER_SEARCH_PATH: OnceLock<String> = OnceLock::new();

pub fn install() {
    let (name, about) = (c"ttl.expiring_as", c"Internal to pg_ttl.");
    GucRegistry::define_int_guc(name, about, c"", &EXPIRING_AS, i32::MIN, i32::MAX, GucContext::Suset, guc::internal());
    SERVER_SEARCH_PATH.get_or_init(|| guc::get(c"search_path"));
}

pub fn in_expiry() -> bool {
    EXPIRING_AS.get() != 0
}

/// The role that SET ROLE gives, whatever SECURITY DEFINER functions are running. An expiry's is the table's owner.
pub fn connection_role() -> Oid {
    if in_expiry() {
        Oid::from(EXPIRING_AS.get() as u32)
    } else {
        identity::outer_role()
    }
}

/// The current role, if what it sets off would gain rights by running as the owner of the expiring rows.
pub fn lesser_role() -> Option<Oid> {
    let role = identity::current_role();
    (!identity::covers(role, connection_role())).then_some(role)
}

pub fn run_as<R>(owner: Oid, table: Oid, work: impl FnOnce() -> R) -> R {
    let (role, path) = ((owner.to_u32() as i32).to_string(), search_path(owner, table));
    let settings = [
        (c"ttl.expiring_as", role.as_str()),
        (c"search_path", path.as_str()),
        // Foreign keys are triggers, which the replica role would skip.
        (c"session_replication_role", "origin"),
        (c"row_security", "on"),
    ];
    identity::as_role(owner, &settings, work)
}

/// The path that the owner's own connection would start with, led by the table's schema if that is not on it. Nothing
/// that the caller controls has a part in it.
fn search_path(owner: Oid, table: Oid) -> String {
    let path = syscat::role_setting(owner, "search_path").or_else(|| SERVER_SEARCH_PATH.get().cloned());
    let mut schemas = text::identifiers(&path.unwrap_or_default());
    let schema = syscat::name_parts(table).unwrap_or_default().0;
    if !schemas.contains(&schema) {
        schemas.insert(0, schema);
    }
    // Where pg_catalog is not named it comes first, and yet new objects do not go there.
    schemas.retain(|schema| !["", "pg_catalog", "pg_temp"].contains(&schema.as_str()));
    schemas.iter().map(|schema| text::identifier(schema) + ", ").chain(["pg_temp".to_owned()]).collect()
}
