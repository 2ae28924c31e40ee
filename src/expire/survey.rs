//! Looking at stored rows without deleting any.

use std::ops::Range;
use std::rc::Rc;

use crate::base::time::{Micros, NEVER};
use crate::catalog::Binding;
use crate::domain::status::Hold;
use crate::engine::find::btree::Walk;
use crate::pg::heap::{BlockReader, Row};
use crate::pg::lock::Mode;
use crate::pg::table::Table;

pub const ALL_BLOCKS: Range<u32> = 0..u32::MAX;
/// How many blocks stand for a table that is too large to read for an estimate.
pub const SAMPLE_BLOCKS: u32 = 1024;

/// Visits the rows in some of a table's blocks, and returns whether it has more after them.
pub fn scan(leaf: &Binding, range: Range<u32>, mut visit: impl FnMut(&Row)) -> bool {
    let Some(table) = Table::open(leaf.table, Mode::AccessShare) else { return false };
    let blocks = BlockReader::new(&table);
    (range.start..range.end.min(blocks.blocks)).for_each(|block| blocks.visit(block, &mut visit));
    range.end < blocks.blocks
}

pub fn scan_all(leaves: &[Rc<Binding>], mut visit: impl FnMut(&Binding, &Row)) {
    for leaf in leaves {
        scan(leaf, ALL_BLOCKS, |row| visit(leaf, row));
    }
}

/// Tells the rows that a hold is for: those that expire within its period, and earlier than they would have.
pub fn at_stake<'a>(leaf: &'a Binding, hold: &Hold, now: Micros) -> impl Fn(&Row) -> bool + 'a {
    let before = hold.baseline.as_ref().and_then(|baseline| leaf.reader_under(baseline));
    let horizon = now.saturating_add(hold.period).min(NEVER - 1);
    move |row| {
        let expiry = leaf.reader.expiry(row);
        expiry <= horizon && before.as_ref().is_none_or(|before| before.expiry(row) > expiry.max(now))
    }
}

/// The earliest expiry in a table, and whether that is exact or from a sample. None if the table is locked.
pub fn earliest(leaf: &Binding) -> Option<(Micros, bool)> {
    let table = Table::glance(leaf.table)?;
    let blocks = BlockReader::new(&table);
    // Reading a few blocks is quicker than opening an index.
    if let Some(mut walk) =
        leaf.index().filter(|_| blocks.blocks > 8).and_then(|index| Walk::begin(&table, index, &leaf.reader, None))
    {
        return Some((walk.next_visible(&leaf.reader), true));
    }
    let mut earliest = NEVER;
    blocks.sample(SAMPLE_BLOCKS, |row| earliest = earliest.min(leaf.reader.expiry(row)));
    Some((earliest, blocks.blocks <= SAMPLE_BLOCKS))
}

pub fn estimated_rows(leaves: &[Rc<Binding>]) -> u64 {
    let estimate = |table: Table| {
        let mut rows = 0u32;
        let weight = BlockReader::new(&table).sample(64, |_| rows += 1);
        (weight * f64::from(rows)) as u64
    };
    leaves.iter().filter_map(|leaf| Table::open(leaf.table, Mode::AccessShare)).map(estimate).sum()
}
