//! The extension's own objects in this database.

use std::cell::Cell;

use crate::base::error::{Code, Error, Result};
use crate::pg::global::Global;
use crate::pg::store::Store;
use crate::pg::{syscat, Oid};

pub const SCHEMA: &str = "ttl";

#[derive(Clone, Copy)]
pub struct Extension {
    pub oid: Oid,
    pub statuses: Store,
    pub policy_trigger: Oid,
    pub write_trigger: Oid,
    pub expiry: Oid,
    pub unexpired: Oid,
    pub referable: Oid,
    pub mergeable: Oid,
    pub still_refers: Oid,
    pub still_cascades: Oid,
}

#[derive(Clone, Copy)]
enum Cached {
    Unknown,
    /// A look-up can read invalidations, and its result is kept only if none has come.
    Looking,
    Known(Option<Extension>),
}

static CACHED: Global<Cell<Cached>> = Global::new(Cell::new(Cached::Unknown));

pub(super) fn forget_if_stored_in(table: Option<Oid>) {
    match (CACHED.get(), table) {
        (Cached::Known(Some(extension)), Some(table)) if table != extension.statuses.relation => {}
        (Cached::Known(None), Some(_)) => {}
        _ => CACHED.set(Cached::Unknown),
    }
}

impl Extension {
    /// None where it is not installed, or is half created or half dropped.
    pub fn get() -> Option<Self> {
        if let Cached::Known(extension) = CACHED.get() {
            return extension;
        }
        CACHED.set(Cached::Looking);
        let extension = Self::look_up();
        if matches!(CACHED.get(), Cached::Looking) {
            CACHED.set(Cached::Known(extension));
        }
        extension
    }

    pub fn require() -> Result<Self> {
        Self::get().ok_or_else(|| {
            Error::new(Code::WRONG_STATE, "the extension pg_ttl is not installed whole in this database")
        })
    }

    fn look_up() -> Option<Self> {
        let oid = syscat::extension_named(c"pg_ttl")?;
        let functions = syscat::c_functions(syscat::schema_named(SCHEMA)?);
        let function = |name: &str| functions.iter().find(|function| function.0 == name).map(|function| function.1);
        Some(Self {
            oid,
            statuses: Store {
                relation: syscat::relation_named(SCHEMA, "_status")?,
                index: syscat::relation_named(SCHEMA, "_status_key")?,
            },
            policy_trigger: function("_policy")?,
            write_trigger: function("_write")?,
            expiry: function("_expiry")?,
            unexpired: function("unexpired")?,
            referable: function("_referable")?,
            mergeable: function("_mergeable")?,
            still_refers: function("_still_refers")?,
            still_cascades: function("_still_cascades")?,
        })
    }
}
