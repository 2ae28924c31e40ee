//! pg_attribute

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::scan::cached;
use crate::pg::{scope, text};

#[derive(Clone, Debug)]
pub struct Column {
    pub number: i16,
    pub name: String,
    pub type_oid: Oid,
    pub collation: Oid,
    pub declared_modifier: i32,
    /// Of the base type, for a domain.
    pub type_modifier: i32,
    pub generated: bool,
    /// Generated and not stored.
    pub is_virtual: bool,
    /// An INSERT must give it a value.
    pub required: bool,
}

impl Column {
    fn read(column: &pg_sys::FormData_pg_attribute) -> Option<Self> {
        (!column.attisdropped && column.attnum > 0).then(|| {
            let mut type_modifier = column.atttypmod;
            Self {
                number: column.attnum,
                // SAFETY: a name is terminated, and a live column has a type.
                name: unsafe {
                    pg_sys::getBaseTypeAndTypmod(column.atttypid, &mut type_modifier);
                    text::from_c(column.attname.data.as_ptr())
                },
                type_oid: column.atttypid,
                collation: column.attcollation,
                declared_modifier: column.atttypmod,
                type_modifier,
                generated: column.attgenerated != 0,
                is_virtual: column.attgenerated as u8 == b'v',
                required: column.attnotnull && !column.atthasdef && column.attidentity == 0,
            }
        })
    }

    fn slot(table: Oid, number: i16) -> Option<Option<Self>> {
        // SAFETY: this cache holds rows of pg_attribute.
        unsafe { cached(SysCacheIdentifier::ATTNUM, &[table.into(), number.into()], Self::read) }
    }

    pub fn numbered(table: Oid, number: i16) -> Option<Self> {
        Self::slot(table, number)?
    }

    pub fn named(table: Oid, name: &str) -> Option<Self> {
        scope::require_transaction();
        // SAFETY: takes a terminated string.
        Self::numbered(table, unsafe { pg_sys::get_attnum(table, text::encode(name).as_ptr()) })
    }

    pub fn all(table: Oid) -> Vec<Self> {
        (1..).map_while(|number| Self::slot(table, number)).flatten().collect()
    }
}
