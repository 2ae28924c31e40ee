//! pglogical's subscriptions in this database.
//!
//! They come and go with no DDL, and nothing here says which tables they write. So each one is taken to write every
//! table, until `ttl.resume` has accepted it for that table.

use crate::pg::lock::Mode;
use crate::pg::table::Table;
use crate::pg::{syscat, Oid};

/// Their ids.
pub fn subscriptions() -> Vec<u32> {
    let catalog = syscat::relation_named("pglogical", "subscription");
    let mut found = Vec::new();
    if let Some(catalog) = catalog.filter(|_| syscat::extension_named(c"pglogical").is_some()) {
        Table::open(catalog, Mode::AccessShare, |table| {
            table.scan_latest(|row| found.extend(row.get::<Oid>(1).map(u32::from)));
        });
    }
    found
}
