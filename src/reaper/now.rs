//! `ttl.reap`: the reaper's work, done at once in the caller's transaction.

use std::rc::Rc;

use super::pass::{Pass, Ranges};
use crate::base::error::{Error, Result};
use crate::base::time::NEVER;
use crate::catalog::Binding;
use crate::domain::schedule::PassKind;
use crate::engine::expiry::delete::Fate;
use crate::engine::find::btree::Walk;
use crate::expire::{Expirer, Judge, Victim};
use crate::pg::heap::BlockReader;
use crate::pg::lock::Mode;
use crate::pg::memory::Scratch;
use crate::pg::table::Table;
use crate::pg::{session, xact};
use crate::shared::wakeup::Wakeup;
use crate::{settings, shared};

#[derive(Default)]
pub struct Outcome {
    pub deleted: u64,
    /// Rows that could not be deleted, and why the first could not.
    pub refused: u64,
    pub cause: Option<String>,
}

/// Rows that others have locked are left, as the reaper leaves them.
pub fn reap(leaves: &[Rc<Binding>], most: u64, mut progress: impl FnMut(u64)) -> Result<Outcome> {
    leaves.iter().try_for_each(|leaf| leaf.check_stamps())?;
    let mut outcome = Outcome::default();
    // A row may have been pinned by one that a later batch took.
    for _ in 0..3 {
        let before = outcome.deleted;
        outcome = Outcome { deleted: before, ..Outcome::default() };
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
    outcome: &mut Outcome,
    progress: &mut impl FnMut(u64),
) -> Result<()> {
    let (now, mut ranges) = (settings::now(), Ranges::default());
    let by_index =
        |index| Walk::with(table, index, &leaf.rule, None, |walk| Pass::by_index(PassKind::Full, walk, now, u64::MAX));
    let mut pass = leaf
        .index()
        .and_then(by_index)
        .unwrap_or_else(|| Pass::by_sweep(PassKind::Full, &mut ranges, table.blocks(), now));
    let (mut reader, judge) = (BlockReader::new(table), Judge::without_holds(leaf, now));
    while !pass.is_finished() && outcome.deleted < most {
        let size = (most - outcome.deleted).min(leaf.policy.options.batch_size() as u64) as usize;
        let batch = || match &pass.advance(&mut reader, judge, &mut ranges, size, NEVER, |_| false)[..] {
            [] => Ok(()),
            victims => expire_all_that_can_go(&Expirer::prepare(table, leaf)?, victims, outcome),
        };
        Scratch::with(|scratch| scratch.run(|| xact::with_new_snapshot(batch)))?;
        progress(outcome.deleted);
    }
    // What the reaper knows of the table is out of date.
    shared::commit::announce(Wakeup::Table(session::database(), leaf.table));
    Ok(())
}

/// Halves a batch that fails until the rows at fault stand alone.
fn expire_all_that_can_go(expirer: &Expirer, victims: &[Victim], outcome: &mut Outcome) -> Result<()> {
    let expire = || Ok::<_, Error>(expirer.expire(victims, false));
    let (refused, cause) = match if expirer.runs_user_code() { xact::attempt(expire) } else { expire() } {
        Ok(fates) => {
            let count = |wanted| fates.iter().filter(|&&fate| fate == wanted).count() as u64;
            outcome.deleted += count(Fate::Done);
            (count(Fate::Spared), "a BEFORE DELETE trigger returned NULL or changed the row".to_owned())
        }
        Err(failure) if failure.code.ends_the_transaction() => return Err(failure),
        Err(failure) if victims.len() == 1 => (1, failure.message),
        Err(_) => {
            return victims
                .chunks(victims.len().div_ceil(2))
                .try_for_each(|half| expire_all_that_can_go(expirer, half, outcome))
        }
    };
    outcome.refused += refused;
    outcome.cause = outcome.cause.take().or((refused > 0).then_some(cause));
    Ok(())
}
