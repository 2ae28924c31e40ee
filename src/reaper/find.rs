//! Gives a scan the index entries and the rows of a real table.

use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::domain::course::{Course, Lane, Ranges, Scan, Seen, Spot};
use crate::engine::find::btree::Walk;
use crate::expire::{Kept, Victim};
use crate::pg::heap::BlockReader;
use crate::pg::table::Table;
use crate::pg::tuple::Row;

/// The lane's next leg, over about `most` index entries. None if the index is locked. A row is due `grace` after its expiry.
pub fn choose(
    (course, lane): (&Course, Lane),
    (table, leaf): (&Table, &Binding),
    ranges: &mut Ranges,
    grace: Micros,
    most: u64,
) -> Option<Scan> {
    let (Some(index), Some(after)) = (leaf.index(), Scan::walk_from(course, lane)) else {
        return Some(Scan::by_sweep((course, lane), table.blocks(), ranges));
    };
    let key_at = |due: Micros| index.position_at(&leaf.rule, due.saturating_sub(grace));
    Walk::with(table, index, &leaf.rule, after, |walk| {
        Scan::by_index((course, lane), table.blocks(), most, key_at, |visit| {
            walk.entries(|key, expiry, row| visit(key, expiry.saturating_add(grace), row.block()))
        })
    })
}

/// Reads on until it has `most` rows that `judge` releases and that `is_wanted`, or until it `is_late`.
pub fn read(
    (scan, ranges): (&mut Scan, &mut Ranges),
    reader: &mut BlockReader,
    most: usize,
    is_late: impl Fn() -> bool,
    judge: impl Fn(&Row) -> Result<Victim, Kept>,
    is_wanted: impl Fn(&Victim) -> bool,
) -> Vec<Victim> {
    scan.read(ranges, most, is_late, |block, page| {
        reader.visit(block, |row| {
            page.see(row.tid().0, || match judge(row) {
                Err(Kept::ByTime(due)) => Seen::Early(due),
                Err(Kept::Held(until)) => Seen::Held(until),
                Ok(victim) if is_wanted(&victim) => Seen::Wanted(victim, victim.ripe()),
                Ok(_) => Seen::Passed,
            })
        })
    })
}

/// `next_writer` is the next transaction id, as of any time after the row was seen.
#[inline]
pub fn spot(row: &Victim, next_writer: u64) -> Spot {
    // A frozen row keeps an id from any epoch.
    let age = u64::try_from((next_writer as u32).wrapping_sub(row.version().xmin()) as i32).unwrap_or(u64::MAX);
    Spot { place: row.tid().0, writer: next_writer.saturating_sub(age), due: row.ripe() }
}
