//! `ttl.reap`: the reaper's work, done at once in the caller's transaction.

use std::rc::Rc;

use super::pass::{Pass, Ranges};
use crate::base::error::Result;
use crate::base::time::NEVER;
use crate::catalog::Binding;
use crate::domain::schedule::PassKind;
use crate::engine::now;

use crate::engine::find::btree::Walk;
use crate::expire::{Expirer, Judge, Tally};
use crate::pg::heap::BlockReader;
use crate::pg::lock::Mode;
use crate::pg::memory::Scratch;
use crate::pg::table::Table;
use crate::pg::{session, xact};
use crate::shared;
use crate::shared::wakeup::Wakeup;

/// Rows that others have locked are left, as the reaper leaves them.
pub fn reap(leaves: &[Rc<Binding>], most: u64, mut progress: impl FnMut(u64)) -> Result<Tally> {
    leaves.iter().try_for_each(|leaf| leaf.check_stamps().and_then(|()| leaf.check_readable()))?;
    let mut outcome = Tally::default();
    // A row may have been pinned by one that a later batch took.
    for _ in 0..3 {
        let before = outcome.deleted;
        outcome = Tally { deleted: before, ..Tally::default() };
        for leaf in leaves {
            if outcome.deleted < most {
                Table::open(leaf.table, Mode::RowExclusive, |table| {
                    reap_leaf(table, leaf, most, &mut outcome, &mut progress)
                })
                .transpose()?;
            }
        }
        if outcome.refused == 0 || outcome.deleted == before {
            break;
        }
    }
    Ok(outcome)
}

fn reap_leaf(
    table: &Table,
    leaf: &Binding,
    most: u64,
    outcome: &mut Tally,
    progress: &mut impl FnMut(u64),
) -> Result<()> {
    let (now, mut ranges) = (now::statement(), Ranges::default());
    let by_index =
        |index| Walk::with(table, index, &leaf.rule, None, |walk| Pass::by_index(PassKind::Full, walk, now, u64::MAX));
    let mut pass = leaf
        .index()
        .and_then(by_index)
        .unwrap_or_else(|| Pass::by_sweep(PassKind::Full, &mut ranges, table.blocks(), now));
    let (mut reader, judge) = (BlockReader::new(table), Judge::new(leaf, now));
    while !pass.is_finished() && outcome.deleted < most {
        let size = (most - outcome.deleted).min(leaf.policy.options.batch_size() as u64) as usize;
        let batch =
            || match &pass.advance(&mut reader, |row| judge.may_erase(row), &mut ranges, size, NEVER, |_| false)[..] {
                [] => Ok(()),
                victims => Expirer::prepare(table, leaf)?.expire_all_that_can_go(victims, false, outcome),
            };
        Scratch::with(|scratch| scratch.run(|| xact::with_new_snapshot(batch)))?;
        progress(outcome.deleted);
    }
    // What the reaper knows of the table is out of date.
    shared::commit::announce(Wakeup::Table(session::database(), leaf.table));
    Ok(())
}
