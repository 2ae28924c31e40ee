//! A rule bound to the columns of one table.

use std::ffi::{CStr, CString};

use pgrx::pg_sys::Datum;

use super::reader::{Reader, Values};
use crate::base::error::Result;
use crate::base::time::Micros;
use crate::domain::inputs::Inputs;
use crate::domain::rule::{Lifetime, Rule, Time};
use crate::pg::syscat::Column;
use crate::pg::text;
use crate::pg::tuple::Row;

pub struct RowRule {
    reader: Reader,
    columns: Inputs<Column>,
    json: CString,
}

impl RowRule {
    pub fn new(rule: Rule, columns: Inputs<Column>) -> Result<Self> {
        let json = text::encode(&rule.to_json());
        Ok(Self { reader: Reader::new(rule, columns.map(|column| column.type_oid))?, columns, json })
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    pub fn columns(&self) -> &Inputs<Column> {
        &self.columns
    }

    pub fn column_numbers(&self) -> Vec<i16> {
        self.columns.iter().map(|column| column.number).collect()
    }

    /// The rule, as plans and indexes hold it.
    pub fn json(&self) -> &CStr {
        &self.json
    }

    /// Panics if the row is of a table whose columns are others.
    #[inline(always)]
    fn value(row: &Row, column: &Column) -> Option<Datum> {
        assert!(row.attribute(column.number).atttypid == column.type_oid);
        row.datum(column.number)
    }

    #[inline(always)]
    pub fn read(&self, row: &Row) -> (Time, Lifetime) {
        let lifetime = self.columns.lifetime.as_ref().and_then(|column| Self::value(row, column));
        // SAFETY: `value` checks the types.
        unsafe { self.reader.read(Values { time: Self::value(row, &self.columns.time), lifetime }) }
    }

    #[inline]
    pub fn time(&self, row: &Row) -> Time {
        // SAFETY: `value` checks the type.
        unsafe { self.reader.read(Values::of_time(Self::value(row, &self.columns.time))) }.0
    }

    #[inline(always)]
    pub fn expiry(&self, row: &Row) -> Micros {
        let (time, lifetime) = self.read(row);
        self.reader.rule().expiry(time, lifetime)
    }
}
