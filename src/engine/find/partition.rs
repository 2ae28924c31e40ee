//! When all that a range partition can hold has expired.

use pgrx::pg_sys::{self, Oid, PartitionRangeDatumKind};

use crate::base::time::{Micros, NEVER};
use crate::domain::rule::Time;
use crate::engine::rule::{RowRule, Values};
use crate::pg::list;
use crate::pg::syscat::{self, Column};

/// Never, unless the partition is a range of the rule's time column.
pub fn expiry_of_range(partition: Oid, rule: &RowRule) -> Micros {
    let (reader, time) = (rule.reader(), &rule.columns().time);
    let key =
        syscat::parents(partition).pop().and_then(|parent| Column::numbered(parent, syscat::range_key_column(parent)?));
    if !reader.follows_column_order() || key.is_none_or(|key| key.name != time.name) {
        return NEVER;
    }
    let Some(bound) = syscat::partition_bound(partition) else { return NEVER };
    // SAFETY: the bound's lists hold PartitionRangeDatums, and a rule that follows its column's order reads by value.
    unsafe {
        let [lower, upper] = [(*bound).lowerdatums, (*bound).upperdatums].map(|values| {
            let first = list::pointers::<pg_sys::PartitionRangeDatum>(values).next()?;
            ((*first).kind == PartitionRangeDatumKind::PARTITION_RANGE_DATUM_VALUE)
                .then(|| (*(*first).value.cast::<pg_sys::Const>()).constvalue)
        });
        // Counts of 0 or less never expire, so their range never does.
        if reader.time().is_number() && !matches!(reader.read(Values::of_time(lower)).0, Time::At(_)) {
            return NEVER;
        }
        reader.expiry(Values::of_time(upper))
    }
}
