//! pg_class, and how its tables inherit from each other.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::scan::{cached, select, with_cached, Lookup};
use crate::pg::compat::{self, Inherits};

const PARENTS: Lookup = Lookup {
    catalog: compat::InheritsRelationId,
    index: compat::InheritsRelidSeqnoIndexId,
    column: compat::Anum_pg_inherits_inhrelid as u32,
};
const CHILDREN: Lookup = Lookup {
    catalog: compat::InheritsRelationId,
    index: compat::InheritsParentIndexId,
    column: compat::Anum_pg_inherits_inhparent as u32,
};

#[derive(Clone, Copy)]
pub struct Class {
    pub schema: Oid,
    pub owner: Oid,
    kind: u8,
    heap: bool,
    pub temporary: bool,
    pub is_partition: bool,
    pub has_triggers: bool,
    pub has_row_security: bool,
    pub has_children: bool,
    pub estimated_rows: f32,
    pub toast: Oid,
    /// The relfilenode.
    pub file: u32,
}

impl Class {
    pub fn of(table: Oid) -> Option<Self> {
        let read = |class: &pg_sys::FormData_pg_class| Self {
            schema: class.relnamespace,
            owner: class.relowner,
            kind: class.relkind as u8,
            heap: class.relam == pg_sys::HEAP_TABLE_AM_OID,
            temporary: class.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP,
            is_partition: class.relispartition,
            has_triggers: class.relhastriggers,
            has_row_security: class.relrowsecurity,
            has_children: class.relhassubclass,
            estimated_rows: class.reltuples,
            toast: class.reltoastrelid,
            file: class.relfilenode.into(),
        };
        // SAFETY: this cache holds rows of pg_class.
        unsafe { cached(SysCacheIdentifier::RELOID, &[table.into()], read) }
    }

    /// An ordinary table that the built-in access method stores.
    pub fn holds_rows(self) -> bool {
        self.kind == pg_sys::RELKIND_RELATION && self.heap
    }

    pub fn is_partitioned(self) -> bool {
        self.kind == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    pub fn is_index(self) -> bool {
        [pg_sys::RELKIND_INDEX, pg_sys::RELKIND_PARTITIONED_INDEX].contains(&self.kind)
    }

    pub fn is_table(self) -> bool {
        self.kind == pg_sys::RELKIND_RELATION || self.is_partitioned()
    }
}

fn links<T>(lookup: Lookup, table: Oid, read: impl Fn(&Inherits) -> T) -> Vec<T> {
    // SAFETY: these are rows of pg_inherits.
    unsafe { select(lookup, Some(table), null_mut(), |row| read(row.form())) }
}

pub fn parents(table: Oid) -> Vec<Oid> {
    links(PARENTS, table, |link| link.inhparent)
}

/// The table, its first parent, that one's, and so on.
pub fn lineage(table: Oid) -> impl Iterator<Item = Oid> {
    std::iter::successors(Some(table), |&table| parents(table).first().copied())
}

/// Whether DETACH PARTITION CONCURRENTLY has begun on the table, and not finished.
pub fn is_detaching(table: Oid) -> bool {
    links(PARENTS, table, |link| link.inhdetachpending).contains(&true)
}

pub fn children(table: Oid) -> Vec<Oid> {
    if !Class::of(table).is_some_and(|class| class.has_children) {
        return Vec::new();
    }
    let mut children = links(CHILDREN, table, |link| link.inhrelid);
    children.sort_by_key(|child| child.to_u32());
    children
}

/// The column that leads a table's partition key, if that is a range in one of the server's own orders.
pub fn range_key_column(table: Oid) -> Option<i16> {
    let cache = SysCacheIdentifier::PARTRELID;
    // SAFETY: this cache holds rows of pg_partitioned_table, whose vectors have at least one element.
    unsafe {
        with_cached(cache, &[table.into()], |tuple| {
            let column = |number: u8| pg_sys::SysCacheGetAttr(cache as i32, tuple, number.into(), &mut false);
            let orders = column(compat::Anum_pg_partitioned_table_partclass).cast_mut_ptr::<pg_sys::oidvector>();
            let columns = column(compat::Anum_pg_partitioned_table_partattrs).cast_mut_ptr::<pg_sys::int2vector>();
            let is_range = column(compat::Anum_pg_partitioned_table_partstrat).value() as u8 == b'r';
            (is_range && (*(*orders).values.as_ptr()).to_u32() < pg_sys::FirstNormalObjectId)
                .then(|| *(*columns).values.as_ptr())
        })?
    }
}

/// A partition's bound, in the current memory context.
pub fn partition_bound(partition: Oid) -> Option<*mut pg_sys::PartitionBoundSpec> {
    let (cache, mut null) = (SysCacheIdentifier::RELOID, true);
    // SAFETY: `relpartbound` is null or the text of such a node.
    unsafe {
        with_cached(cache, &[partition.into()], |tuple| {
            let stored =
                pg_sys::SysCacheGetAttr(cache as i32, tuple, pg_sys::Anum_pg_class_relpartbound as i16, &mut null);
            (!null).then(|| pg_sys::stringToNode(pg_sys::text_to_cstring(stored.cast_mut_ptr())).cast())
        })?
    }
}
