//! Looking at stored rows without deleting any.

use std::ops::Range;
use std::rc::Rc;

use crate::base::time::{Micros, ALWAYS, NEVER};
use crate::catalog::Binding;
use crate::domain::rule::has_expired;
use crate::domain::status::RuleHold;
use crate::engine::find::btree::Walk;
use crate::pg::heap::BlockReader;
use crate::pg::lock::Mode;
use crate::pg::syscat::Class;
use crate::pg::table::Table;
use crate::pg::tuple::Row;
use crate::pg::{xact, Oid};

/// Up to this size, in blocks, a table is indexed and counted at once rather than in the background.
const SMALL: u64 = 2048;
pub const ALL_BLOCKS: Range<u32> = 0..u32::MAX;
/// How many blocks stand for a table that is too large to read for an estimate.
pub const SAMPLE_BLOCKS: u32 = 1024;
/// How many rows are read in the order of an index before a sample has to do.
const LONGEST_WALK: u32 = 10_000;

/// Visits the rows in some of a table's blocks, and returns whether it has more after them.
pub fn scan(leaf: &Binding, range: Range<u32>, mut visit: impl FnMut(&Row)) -> bool {
    let scan = |table: &Table| {
        let mut reader = BlockReader::new(table);
        (range.start..range.end.min(reader.blocks())).for_each(|block| reader.visit(block, &mut visit));
        range.end < reader.blocks()
    };
    Table::open(leaf.table, Mode::AccessShare, scan).unwrap_or(false)
}

/// For a result that goes to the user.
pub fn scan_all(leaves: &[Rc<Binding>], mut visit: impl FnMut(&Binding, &Row)) {
    for leaf in leaves {
        Table::open(leaf.table, Mode::AccessShare, |table| {
            let mut reader = BlockReader::for_query(table);
            (0..reader.blocks()).for_each(|block| reader.visit(block, |row| visit(leaf, row)));
        });
    }
}

/// Tells the rows that a hold is for: those that expire within its period, and earlier than they would have.
pub fn at_stake<'a>(leaf: &'a Binding, hold: &RuleHold, now: Micros) -> impl Fn(&Row) -> bool + 'a {
    let before = hold.baseline.as_ref().and_then(|baseline| leaf.rule_under(baseline));
    let horizon = now.saturating_add(hold.period);
    move |row| {
        let expiry = leaf.rule.expiry(row);
        has_expired(expiry, horizon)
            && before.as_ref().is_none_or(|before| !has_expired(before.expiry(row), expiry.max(now)))
    }
}

/// The earliest of some time in a table.
pub struct Earliest {
    pub time: Micros,
    /// False if it comes from a sample.
    pub is_exact: bool,
}

/// None if the table is locked. `time` is never before the row's expiry plus `lead`.
pub fn earliest(leaf: &Binding, lead: Micros, time: impl Fn(&Row) -> Micros) -> Option<Earliest> {
    Table::glance(leaf.table, |table| {
        let (mut reader, mut earliest) = (BlockReader::new(table), NEVER);
        let mut walk = |walk: &mut Walk| {
            (0..LONGEST_WALK).any(|_| {
                let visit = |row: &Row| {
                    earliest = earliest.min(time(row));
                    leaf.rule.expiry(row).saturating_add(lead) >= earliest
                };
                walk.next_visible(visit) != Some(false)
            })
        };
        // Reading a few blocks is quicker than opening an index.
        let index = (reader.blocks() > 8).then(|| leaf.index()).flatten();
        if index.and_then(|index| Walk::with(table, index, &leaf.rule, None, &mut walk)) == Some(true) {
            return Earliest { time: earliest, is_exact: true };
        }
        reader.sample(SAMPLE_BLOCKS, |row| earliest = earliest.min(time(row)));
        Earliest { time: earliest, is_exact: reader.blocks() <= SAMPLE_BLOCKS }
    })
}

/// The earliest expiry that is not `-infinity`, as far as a short look at what is committed can tell.
pub fn earliest_expiry(leaf: &Binding) -> Option<Earliest> {
    let finite = |row: &Row| Some(leaf.rule.expiry(row)).filter(|&expiry| expiry != ALWAYS).unwrap_or(NEVER);
    xact::with_latest_snapshot(|| earliest(leaf, 0, finite))
}

pub fn estimated_rows(leaves: &[Rc<Binding>]) -> u64 {
    let estimate = |table: &Table| {
        let mut rows = 0u32;
        let weight = BlockReader::new(table).sample(64, |_| rows += 1);
        (weight * f64::from(rows)) as u64
    };
    leaves.iter().filter_map(|leaf| Table::open(leaf.table, Mode::AccessShare, estimate)).sum()
}

pub fn is_small(leaves: &[Rc<Binding>]) -> bool {
    let files =
        leaves.iter().flat_map(|leaf| [Some(leaf.table), Class::of(leaf.table).map(|class| class.toast)]).flatten();
    let blocks = |file| Table::open(file, Mode::AccessShare, |file| u64::from(file.blocks()));
    files.filter(|&file| file != Oid::INVALID).filter_map(blocks).sum::<u64>() <= SMALL
}
