//! pg_ttl gives PostgreSQL rows a time to live. docs/architecture.md has the picture.
//!
//! Imports run one way, down this list: `api`, `ddl`, `policy`, `reaper` and `hide`, `copies`, `expire`, `holds`,
//! `catalog`, `shared`, `settings`, `engine`, `pg` and `domain`, `base`. A test holds the source to that.

#![deny(unsafe_code)]

mod api;
mod base;
mod catalog;
mod copies;
mod ddl;
mod domain;
#[allow(unsafe_code)]
mod engine;
mod expire;
mod hide;
mod holds;
#[allow(unsafe_code)]
mod pg;
mod policy;
mod reaper;
mod settings;
mod shared;
#[cfg(any(test, feature = "pg_test"))]
mod tests;

use pgrx::prelude::*;

pgrx::pg_module_magic!();

extension_sql_file!("../sql/schema.sql", name = "schema", bootstrap);
extension_sql_file!("../sql/functions.sql", name = "functions");
extension_sql_file!("../sql/views.sql", name = "views", requires = ["functions"]);
extension_sql_file!("../sql/checks.sql", name = "checks", requires = ["views"]);

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    settings::define();
    catalog::install();
    // pg_upgrade loads the library late, and so does a trigger on a server that no longer preloads it. Stamps are then
    // still kept, and nothing is hidden or deleted.
    if pg::session::is_preloading() {
        shared::install();
        hide::install();
        ddl::install();
        reaper::install();
    }
}

/// What the pgrx test harness asks of an extension.
#[cfg(test)]
pub mod pg_test {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        vec!["shared_preload_libraries = 'pg_ttl'", "timezone = 'UTC'", "ttl.hold_period = 0"]
    }
}
