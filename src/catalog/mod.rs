//! Where policies are kept.
//!
//! A policy is the argument of a statement trigger, `ttl_policy`, that does nothing. Its columns are that trigger's
//! `UPDATE OF` list. So PostgreSQL itself follows renames, drops the policy with its table and puts it in dumps. The
//! policy's status is a row of `ttl._status`, which dumps leave out.

pub mod archive;
mod binding;
mod extension;
pub mod family;
pub mod health;
pub mod history;
pub mod index;
pub mod pglogical;
pub mod status;
pub mod triggers;

pub use binding::Binding;
pub use extension::{Extension, Function, SCHEMA};

use crate::pg::{objects, Oid};

struct Caches;

impl objects::Cache for Caches {
    fn forget(table: Option<Oid>) {
        binding::forget(table);
        extension::forget_if_stored_in(table);
    }

    fn functions_changed() {
        extension::forget_if_stored_in(None);
    }
}

pub fn install() {
    objects::keep_current::<Caches>();
}
