//! `ttl.reap`: the reaper's work, done at once in the caller's transaction.

use std::rc::Rc;

use super::find;
use crate::base::error::Result;
use crate::catalog::Binding;
use crate::domain::course::{Course, Lane, Method, Now, Ranges, Scan};
use crate::engine::now;
use crate::expire::{Judge, Lineup, Mandate, Pinned, References, Tally};
use crate::pg::heap::BlockReader;
use crate::pg::lock::Mode;
use crate::pg::memory::Scratch;
use crate::pg::table::Table;
use crate::pg::xact;
use crate::shared::commit;

/// Larger batches would take more memory, and be no faster.
const MOST_ROWS: u64 = 50_000;

/// Rows that others have locked are left, as the reaper leaves them.
pub fn reap(leaves: &[Rc<Binding>], most: u64, mut progress: impl FnMut(u64)) -> Result<Tally> {
    leaves.iter().try_for_each(|leaf| leaf.check_stamps().and_then(|()| leaf.check_readable()))?;
    let mut outcome = Tally::default();
    // A trigger may have refused a row because of one that a later batch took.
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
    let (now, mut course, mut ranges) = (now::statement(), Course::new(Method::default()), Ranges::default());
    course.begin(Lane::Due, Now { wall: now, steady: 0 }, 0);
    let mut scan = find::choose((&course, Lane::Due), (table, leaf), &mut ranges, 0, u64::MAX)
        .unwrap_or_else(|| Scan::by_sweep((&course, Lane::Due), table.blocks(), &mut ranges));
    let (references, mandate) = (References::to(leaf, true)?, Mandate::new(leaf, now, true));
    let (mut reader, judge, mut pinned) = (BlockReader::for_query(table), Judge::new(leaf, now), Pinned::default());
    let size = MOST_ROWS.min(leaf.policy.options.batch_size() as u64);
    while !scan.is_read() && outcome.deleted < most {
        let wanted = size.min((most - outcome.deleted).max(outcome.refused)) as usize;
        let batch = || {
            let judge = |row: &_| judge.may_erase(row);
            let found = find::read((&mut scan, &mut ranges), &mut reader, wanted, || false, judge, |_| true);
            let mut lineup = Lineup::of(leaf, found, &references, &mandate, &pinned);
            lineup.drain(leaf, size as usize, most, false, outcome).map(|()| lineup.note_pinned(&mut pinned))
        };
        Scratch::with(|scratch| scratch.run(|| xact::with_new_snapshot(batch)))?;
        commit::end_batch();
        progress(outcome.deleted);
    }
    Ok(())
}
