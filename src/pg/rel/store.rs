//! A relation that begins with `(key oid, value text)`, used as the server uses its catalogs: without privileges, and
//! always seeing the latest committed rows. Whoever removes a row must exclude all others who might.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, IndexUniqueCheck, Oid, Relation};

use crate::base::error::{Code, Error};
use crate::pg::datum::Value;
use crate::pg::lock::{self, Mode};
use crate::pg::memory::Scratch;
use crate::pg::tuple::Row;
use crate::pg::{compat, error, list, scope, syscat};

pub const KEY: i16 = 1;
pub const VALUE: i16 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Store {
    pub relation: Oid,
}

/// Rows come in the order of the relation's index on its key, if it has one.
#[derive(Clone, Copy)]
pub enum Keys {
    All,
    Only(Oid),
    After(Oid),
}

/// What to do with a row that a scan has found.
pub enum Step {
    Next,
    Remove,
    Stop,
}

/// Calls `each` for the relation's indexes that are plain B-trees, and returns whether there are no others.
unsafe fn with_plain_indexes(relation: Relation, mode: Mode, mut each: impl FnMut(Relation)) -> bool {
    let mut all_plain = true;
    for oid in list::oids(pg_sys::RelationGetIndexList(relation)) {
        let index = pg_sys::index_open(oid, mode as i32);
        let is_plain = (*(*index).rd_rel).relam == pg_sys::BTREE_AM_OID
            && pg_sys::RelationGetIndexExpressions(index).is_null()
            && pg_sys::RelationGetIndexPredicate(index).is_null();
        if is_plain {
            each(index);
        }
        all_plain &= is_plain;
        pg_sys::index_close(index, mode as i32);
    }
    all_plain
}

unsafe fn columns_of(index: Relation) -> Vec<i16> {
    let form = (*index).rd_index;
    (*form).indkey.values.as_slice((*form).indnatts as usize).to_vec()
}

impl Store {
    fn with<R>(self, mode: Mode, work: impl FnOnce(Relation) -> R) -> R {
        scope::require_transaction();
        // SAFETY: raises an error if the relation is gone. A reader, like a catalog's, keeps no lock.
        unsafe {
            let relation = pg_sys::table_open(self.relation, mode as i32);
            let description = (*relation).rd_att;
            let types = (0..(*description).natts as usize).map(|index| compat::attribute(description, index).atttypid);
            assert!((*relation).rd_tableam == pg_sys::GetHeapamTableAmRoutine(), "the relation is no heap");
            assert!(types.take(2).eq([pg_sys::OIDOID, pg_sys::TEXTOID]), "the relation has other columns");
            let result = Scratch::with(|scratch| scratch.run(|| work(relation)));
            pg_sys::table_close(relation, if mode == Mode::AccessShare { mode as i32 } else { 0 });
            result
        }
    }

    pub fn scan(self, keys: Keys, mut visit: impl FnMut(&Row) -> Step) {
        let test = match keys {
            Keys::All => None,
            Keys::Only(key) => Some((pg_sys::BTEqualStrategyNumber, pg_sys::F_OIDEQ, key)),
            Keys::After(key) => Some((pg_sys::BTGreaterStrategyNumber, pg_sys::F_OIDGT, key)),
        };
        // SAFETY: the relation is a heap, and the index a valid B-tree that its `oid` column leads.
        self.with(Mode::AccessShare, |relation| unsafe {
            let (mut entry, mut index, mut has_removed) = (pg_sys::ScanKeyData::default(), None, false);
            if let Some((strategy, function, key)) = test {
                pg_sys::ScanKeyInit(&mut entry, KEY, strategy as u16, function.into(), key.into());
                with_plain_indexes(relation, Mode::AccessShare, |found| {
                    if (*(*found).rd_index).indisvalid && columns_of(found)[0] == KEY {
                        index.get_or_insert((*found).rd_id);
                    }
                });
            }
            let (oid, count) = (index.unwrap_or(Oid::INVALID), test.is_some().into());
            let scan = pg_sys::systable_beginscan(relation, oid, index.is_some(), null_mut(), count, &mut entry);
            Scratch::with(|scratch| {
                while let Some(tuple) = pg_sys::systable_getnext(scan).as_ref() {
                    error::check_for_interrupts();
                    let row = Row::new(*tuple, (*relation).rd_att);
                    match scratch.run(|| visit(&row)) {
                        Step::Next => {}
                        Step::Stop => break,
                        Step::Remove => {
                            if !std::mem::replace(&mut has_removed, true) {
                                lock::table(self.relation, Mode::RowExclusive);
                            }
                            pg_sys::simple_heap_delete(relation, &mut row.tid().pointer());
                        }
                    }
                }
            });
            pg_sys::systable_endscan(scan);
            if has_removed {
                pg_sys::CommandCounterIncrement();
            }
        });
    }

    /// Takes a value for each column. Logical decoding does not report the row.
    pub fn insert(self, values: &[&dyn Value]) {
        // SAFETY: each value is checked against its column's type. The indexes are kept as CatalogIndexInsert does.
        self.with(Mode::RowExclusive, |relation| unsafe {
            let description = (*relation).rd_att;
            assert!(values.len() == (*description).natts as usize, "the relation has other columns");
            let typed = values.iter().enumerate();
            let values: Vec<_> =
                typed.map(|(at, value)| value.to_datum(compat::attribute(description, at).atttypid)).collect();
            let split = |value: &Option<Datum>| (value.unwrap_or(Datum::from(0)), value.is_none());
            let (mut datums, mut nulls): (Vec<_>, Vec<_>) = values.iter().map(split).unzip();
            let tuple = pg_sys::heap_form_tuple(description, datums.as_mut_ptr(), nulls.as_mut_ptr());
            let command = pg_sys::GetCurrentCommandId(true);
            pg_sys::heap_insert(relation, tuple, command, pg_sys::TABLE_INSERT_NO_LOGICAL as i32, null_mut());

            let all_plain = with_plain_indexes(relation, Mode::RowExclusive, |index| {
                let info = pg_sys::BuildIndexInfo(index);
                let (mut datums, mut nulls): (Vec<_>, Vec<_>) =
                    columns_of(index).into_iter().map(|column| split(&values[column as usize - 1])).unzip();
                let (datums, nulls, place) = (datums.as_mut_ptr(), nulls.as_mut_ptr(), &raw mut (*tuple).t_self);
                let check = if (*info).ii_Unique {
                    IndexUniqueCheck::UNIQUE_CHECK_YES
                } else {
                    IndexUniqueCheck::UNIQUE_CHECK_NO
                };
                if (*info).ii_ReadyForInserts {
                    pg_sys::index_insert(index, datums, nulls, place, relation, check, false, info);
                }
            });
            if !all_plain {
                let message = format!("{} has an index that cannot be kept", syscat::quoted_name(self.relation));
                error::raise(Error::new(Code::WRONG_STATE, message).hint("Drop the index that was added to it."));
            }
            pg_sys::CommandCounterIncrement();
        });
    }

    /// The keys with their values.
    pub fn select(self, keys: Keys) -> Vec<(Oid, String)> {
        let mut rows = Vec::new();
        self.scan(keys, |row| {
            rows.extend(row.get(KEY).zip(row.get(VALUE)));
            Step::Next
        });
        rows
    }

    /// Each valid key once, in order. That takes an index on the key.
    pub fn keys(self) -> impl Iterator<Item = Oid> {
        let mut last = Oid::INVALID;
        std::iter::from_fn(move || {
            let mut next = None;
            self.scan(Keys::After(last), |row| {
                next = row.get(KEY);
                Step::Stop
            });
            last = next?;
            next
        })
    }

    pub fn remove(self, key: Oid) {
        self.scan(Keys::Only(key), |_| Step::Remove);
    }
}
