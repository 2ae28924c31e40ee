//! Partition keys and bounds.

use pgrx::pg_sys::{self, NodeTag, Oid, PartitionRangeDatumKind, SysCacheIdentifier};

use crate::base::time::{Micros, NEVER};
use crate::domain::rule::Time;
use crate::pg::heap::RowReader;
use crate::pg::list::{self, node_as};
use crate::pg::syscat::{self, Column};
use crate::pg::{identity, sql};

/// Whether the table's partition key uses the column, alone or in an expression.
pub fn key_uses(table: Oid, column: &Column) -> bool {
    let (table, column) = (table.to_u32(), column.number);
    // The server records each such column as an internal dependency of the table.
    let query = format!("SELECT 1 FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = {table} AND objsubid = {column} AND deptype = 'i'");
    !identity::as_system(|| sql::run(&query)).is_empty()
}

/// The name of the column that leads a table's range partition key.
fn range_column(table: Oid) -> Option<String> {
    // SAFETY: this cache holds rows of pg_partitioned_table: the strategy is their second column, and the key's columns
    // and operator classes the fifth and sixth.
    let number = unsafe {
        let cache = SysCacheIdentifier::PARTRELID as i32;
        let tuple = pg_sys::SearchSysCache1(cache, table.into());
        tuple.as_ref()?;
        let column = |number| pg_sys::SysCacheGetAttr(cache, tuple, number, &mut false);
        let built_in =
            (*(*column(6).cast_mut_ptr::<pg_sys::oidvector>()).values.as_ptr()).to_u32() < pg_sys::FirstNormalObjectId;
        let number = (column(2).value() as u8 == b'r' && built_in)
            .then(|| *(*column(5).cast_mut_ptr::<pg_sys::int2vector>()).values.as_ptr());
        pg_sys::ReleaseSysCache(tuple);
        number
    };
    Some(Column::numbered(table, number?)?.name)
}

/// When every row that the partition can hold has expired: never, unless it is a range of the rule's time column.
pub fn expiry_of_range(partition: Oid, reader: &RowReader) -> Micros {
    let ranged = syscat::parents(partition).first().and_then(|&parent| range_column(parent));
    if !reader.reader.follows_column_order() || ranged.as_ref() != Some(&reader.columns[0].name) {
        return NEVER;
    }
    // SAFETY: a partition's bound is a PartitionBoundSpec, whose first values have the type of the column.
    unsafe {
        let cache = SysCacheIdentifier::RELOID as i32;
        let tuple = pg_sys::SearchSysCache1(cache, partition.into());
        if tuple.is_null() {
            return NEVER;
        }
        let mut null = true;
        let stored = pg_sys::SysCacheGetAttr(cache, tuple, pg_sys::Anum_pg_class_relpartbound as i16, &mut null);
        let bound = (!null).then(|| pg_sys::stringToNode(pg_sys::text_to_cstring(stored.cast_mut_ptr())));
        pg_sys::ReleaseSysCache(tuple);

        let Some(bound) =
            bound.and_then(|node| node_as::<pg_sys::PartitionBoundSpec>(node, NodeTag::T_PartitionBoundSpec))
        else {
            return NEVER;
        };
        let [lower, upper] = [bound.lowerdatums, bound.upperdatums].map(|values| {
            let first = list::pointers::<pg_sys::PartitionRangeDatum>(values).next()?;
            ((*first).kind == PartitionRangeDatumKind::PARTITION_RANGE_DATUM_VALUE)
                .then(|| (*(*first).value.cast::<pg_sys::Const>()).constvalue)
        });
        // Counts of 0 or less never expire, so their range never does.
        let has_timeless = reader.reader.time.is_number() && !matches!(reader.reader.read(lower, None).0, Time::At(_));
        if has_timeless {
            NEVER
        } else {
            reader.reader.expiry(upper, None)
        }
    }
}
