//! A relation of `(oid, text)` with a unique index, used as the server uses its catalogs: without privileges, and always
//! seeing the latest committed rows. Writers of one key must exclude each other.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid};

use crate::pg::datum::ToSql;
use crate::pg::lock::Mode;
use crate::pg::tuple::{Row, Tid};
use crate::pg::{compat, scope, syscat};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Store {
    pub relation: Oid,
    pub index: Oid,
}

impl Store {
    fn with<R>(self, mode: Mode, work: impl FnOnce(pg_sys::Relation) -> R) -> R {
        scope::require_transaction();
        // SAFETY: raises an error if the relation is gone. A reader, like a catalog's, keeps no lock.
        unsafe {
            let relation = pg_sys::table_open(self.relation, mode as i32);
            let description = (*relation).rd_att;
            let types = (0..(*description).natts as usize).map(|index| compat::attribute(description, index).atttypid);
            assert!(types.eq([pg_sys::OIDOID, pg_sys::TEXTOID]), "the relation has other columns");
            let result = work(relation);
            pg_sys::table_close(relation, if mode == Mode::AccessShare { mode as i32 } else { 0 });
            result
        }
    }

    fn select(self, key: Option<Oid>) -> Vec<(Oid, String, Tid)> {
        let mut rows = Vec::new();
        let index = if key.is_some() { self.index } else { Oid::INVALID };
        // SAFETY: these are the relation's columns.
        self.with(Mode::AccessShare, |relation| unsafe {
            let read = |row: &Row| rows.extend(row.get(1).zip(row.get(2)).map(|(key, value)| (key, value, row.tid())));
            syscat::scan(relation, index, key.map(|key| (1, key)).as_slice(), null_mut(), read);
        });
        rows
    }

    pub fn get(self, key: Oid) -> Option<String> {
        self.select(Some(key)).pop().map(|row| row.1)
    }

    pub fn all(self) -> impl Iterator<Item = (Oid, String)> {
        self.select(None).into_iter().map(|row| (row.0, row.1))
    }

    /// None removes the key.
    pub fn put(self, key: Oid, value: Option<&str>) {
        let old = self.select(Some(key)).pop().map(|row| row.2.pointer());
        // SAFETY: these are the relation's columns, and its only index is a plain one.
        self.with(Mode::RowExclusive, |relation| unsafe {
            let new = value.to_sql().map(|value| {
                pg_sys::heap_form_tuple(
                    (*relation).rd_att,
                    [Datum::from(key), value].as_mut_ptr(),
                    [false; 2].as_mut_ptr(),
                )
            });
            match (old, new) {
                (None, Some(new)) => pg_sys::CatalogTupleInsert(relation, new),
                (Some(mut old), Some(new)) => pg_sys::CatalogTupleUpdate(relation, &mut old, new),
                (Some(mut old), None) => pg_sys::CatalogTupleDelete(relation, &mut old),
                (None, None) => {}
            }
            pg_sys::CommandCounterIncrement();
        });
    }
}
