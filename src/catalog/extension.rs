//! The extension's own objects in this database.
//!
//! Between a restart with a new library and ALTER EXTENSION UPDATE, they are an earlier release's. So each is looked up
//! by itself, and one that is missing is an error for whatever needs it, and never a table without a policy.

use std::cell::Cell;

use crate::base::error::{Code, Error, Result};
use crate::pg::global::Global;
use crate::pg::store::Store;
use crate::pg::{syscat, Oid};

pub const SCHEMA: &str = "ttl";

/// Declares the functions that plans call, each with its symbol, which a rename does not change.
macro_rules! functions {
    ($($name:ident = $symbol:literal),* $(,)?) => {
        #[derive(Clone, Copy)]
        pub enum Function {
            $($name),*
        }

        const SYMBOLS: &[&str] = &[$(concat!("pg_ttl_", $symbol)),*];
    };
}

functions! {
    Unexpired = "unexpired",
    Referable = "referable",
    Mergeable = "mergeable",
    MergeableAt = "mergeable_at",
    StillRefers = "still_refers",
    StillCascades = "still_cascades",
    Deletes = "deletes",
    DeletesMatching = "deletes_matching",
    Hidden = "hidden",
    Updated = "updated",
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Extension {
    pub oid: Oid,
    /// None while the extension is being created or dropped.
    pub statuses: Option<Store>,
    /// These three are also None before ALTER EXTENSION UPDATE from 0.1.0.
    pub holds: Option<Store>,
    pub displaced: Option<Store>,
    pub history: Option<Store>,
    pub policy_trigger: Oid,
    /// This and the next are invalid if they are missing, and then no trigger or index has them.
    pub write_trigger: Oid,
    pub expiry: Oid,
    functions: [Oid; SYMBOLS.len()],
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
        (Cached::Known(Some(extension)), Some(table))
            if extension.statuses.is_some() && !extension.stores_in(table) => {}
        (Cached::Known(None), Some(_)) => {}
        _ => CACHED.set(Cached::Unknown),
    }
}

impl Extension {
    /// None where there can be no policy, because the function of its trigger does not exist.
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

    pub fn require_installed() -> Result<Self> {
        Self::get().ok_or_else(Self::damaged)
    }

    pub fn damaged() -> Error {
        Error::new(Code::WRONG_STATE, "the extension pg_ttl is not installed whole in this database")
            .hint("Run ALTER EXTENSION pg_ttl UPDATE, and undo any change to the objects in schema ttl.")
    }

    pub fn stores_in(&self, relation: Oid) -> bool {
        [self.statuses, self.holds, self.displaced, self.history].contains(&Some(Store { relation }))
    }

    pub fn function(&self, function: Function) -> Option<Oid> {
        Some(self.functions[function as usize]).filter(|&oid| oid != Oid::INVALID)
    }

    pub fn require(&self, function: Function) -> Result<Oid> {
        self.function(function).ok_or_else(Self::damaged)
    }

    fn look_up() -> Option<Self> {
        let oid = syscat::extension_named(c"pg_ttl")?;
        let members = syscat::c_functions_of_extension(oid);
        let find = |symbol: &str| members.iter().find(|member| member.0 == symbol).map(|member| member.1);
        let store = |name| syscat::relation_named(SCHEMA, name).map(|relation| Store { relation });
        Some(Self {
            oid,
            statuses: store("_status"),
            holds: store("_holds"),
            displaced: store("_saved"),
            history: store("_events"),
            policy_trigger: find("pg_ttl_policy")?,
            write_trigger: find("pg_ttl_write").unwrap_or(Oid::INVALID),
            expiry: find("pg_ttl_expiry").unwrap_or(Oid::INVALID),
            functions: std::array::from_fn(|index| find(SYMBOLS[index]).unwrap_or(Oid::INVALID)),
        })
    }
}
