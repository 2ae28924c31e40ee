//! Expired rows on their way out: those that were found, those that have to go with them, and what has become of each.

use super::expirer::{self, Expirer};
use super::judge::Victim;
use super::references::References;
use super::search::{self, version_of, Found, Mandate, Member, Pinned};
use crate::base::error::{Code, Error, Result};
use crate::catalog::Binding;
use crate::domain::course::{Links, Narrowing, Obstacle, Queue, Verdict};
use crate::engine::expiry::delete::{self, Fate};
use crate::pg::lock::Mode;
use crate::pg::memory::Scratch;
use crate::pg::syscat::{self, ForeignKey};
use crate::pg::table::Table;
use crate::pg::tuple::Version;
use crate::pg::xact;

pub struct Lineup {
    /// The rows that were found, and then the others.
    rows: Vec<Member>,
    pub queue: Queue,
    /// Why the first row that stays does.
    pub cause: Option<Error>,
}

/// The rows of one transaction or subtransaction, table by table and in physical order.
#[derive(Default)]
pub struct Group {
    numbers: Vec<u32>,
    pub victims: Vec<Victim>,
}

impl Group {
    /// For rows that an earlier transaction has found: whether each may still be deleted or is gone.
    pub fn is_still_expired(&self, mandate: &Mandate) -> Result<bool> {
        for victims in self.victims.chunk_by(|a, b| a.version().table() == b.version().table()) {
            let check = |table: &Table| {
                let Some(binding) = Binding::of(table.oid())? else { return Ok(false) };
                let Some(judge) = mandate.judge(&binding) else { return Ok(false) };
                let versions: Vec<Version> = victims.iter().map(Victim::version).collect();
                // VACUUM may have cut the table short.
                let is_in_table = |last: &Version| last.file() == table.file() && last.tid().block() < table.blocks();
                Ok(versions.last().is_some_and(is_in_table)
                    && delete::all_present(table, &versions, |row| judge(row).is_some()))
            };
            if !Table::open(victims[0].version().table(), Mode::RowExclusive, check).unwrap_or(Ok(false))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Lineup {
    /// Foreign keys are left to their triggers.
    pub fn plain(found: Vec<Victim>) -> Self {
        let count = found.len() as u32;
        let queue = Queue::new(count, count, &Links::default(), |_| true);
        Self { rows: found.into_iter().map(Ok).collect(), queue, cause: None }
    }

    /// Asks of all of `found`, which are rows of `leaf`, what refers to them, then of all those, and so on.
    pub fn of(leaf: &Binding, found: Vec<Victim>, references: &References, mandate: &Mandate, pinned: &Pinned) -> Self {
        if references.of(leaf.table).is_empty() {
            return Self::plain(found);
        }
        let seeds = found.len() as u32;
        let Found { rows, links, pinned_by } = search::from(leaf, found, references, mandate, pinned);
        let queue = Queue::new(seeds, rows.len() as u32, &links, |row| rows[row as usize].is_ok());
        let cause = pinned_by.and_then(ForeignKey::of).map(|key| {
            let child = syscat::name(key.child);
            let message =
                format!("a row of \"{child}\" still refers to it, by foreign key constraint \"{}\"", key.name);
            Error::new(Code::FOREIGN_KEY_VIOLATION, message)
        });
        Self { rows, queue, cause }
    }

    /// For a row of the queue.
    #[inline]
    pub fn victim(&self, number: u32) -> Victim {
        self.rows[number as usize].expect("the queue has only victims")
    }

    pub fn note_pinned(&self, pinned: &mut Pinned) {
        self.queue.kept_in_chains().for_each(|row| pinned.insert(version_of(&self.rows[row as usize])));
    }

    pub fn next_group(&mut self, most: usize) -> Group {
        let mut numbers = self.queue.next_group(most);
        if self.queue.has_links() {
            numbers.sort_unstable_by_key(|&row| {
                let version = version_of(&self.rows[row as usize]);
                (version.table().to_u32(), version.tid())
            });
        }
        let victims = numbers.iter().map(|&row| self.victim(row)).collect();
        Group { numbers, victims }
    }

    /// For a group whose deletion has been committed.
    pub fn settle(&mut self, group: &Group, fates: &[Fate]) {
        let rows = || group.numbers.iter().copied().zip(fates.iter().copied());
        rows().filter(|row| !matches!(row.1, Fate::Locked | Fate::Spared)).for_each(|row| self.queue.settle(row.0));
        for (row, fate) in rows() {
            match fate {
                Fate::Locked => self.queue.keep(row, Obstacle::Locked),
                Fate::Spared => self.queue.keep(row, Obstacle::Refused),
                _ => {}
            }
        }
        if fates.contains(&Fate::Spared) {
            let message = "a BEFORE DELETE trigger returned NULL or changed the row";
            self.cause.get_or_insert_with(|| Error::new(Code::WRONG_STATE, message));
        }
    }

    /// For a user's transaction: deletes what can go, in subtransactions, until `tally` has `most` rows of the policy.
    /// Rows that others have locked are left.
    pub fn drain(
        &mut self,
        leaf: &Binding,
        batch: usize,
        most: u64,
        spares_new_children: bool,
        tally: &mut Tally,
    ) -> Result<()> {
        let mut narrowing = Narrowing::default();
        let may_fail = || {
            let prepare = |table: &Table| Expirer::prepare(table, leaf).map(|expirer| expirer.runs_user_code());
            Table::open(leaf.table, Mode::RowExclusive, prepare).unwrap_or(Ok(true))
        };
        loop {
            let kept = self.queue.take_kept();
            tally.refused += kept.iter().filter(|row| row.1 == Obstacle::Refused).count() as u64;
            if self.queue.first_open().is_none() || tally.deleted >= most {
                break;
            }
            let group = self.next_group(narrowing.limit((most - tally.deleted).min(batch as u64) as usize));
            let expire = || expirer::together(&group.victims, spares_new_children);
            let outcome =
                if may_fail()? { Scratch::with(|scratch| scratch.run(|| xact::attempt(expire))) } else { expire() };
            match outcome {
                Ok(fates) => {
                    self.settle(&group, &fates);
                    narrowing.succeeded(fates.len());
                    tally.deleted += count_deleted(leaf, &group, &fates);
                }
                Err(failure) if failure.code.ends_the_transaction() => return Err(failure),
                Err(failure) if self.queue.is_group_indivisible() => {
                    self.queue.apply(Verdict::Group(Obstacle::Refused));
                    self.cause.get_or_insert(failure);
                }
                Err(_) => narrowing.failed(group.victims.len()),
            }
        }
        if tally.refused > 0 && tally.cause.is_none() {
            tally.cause = self.cause.take().map(|cause| cause.message);
        }
        Ok(())
    }
}

/// Those of the leaf's own policy.
fn count_deleted(leaf: &Binding, group: &Group, fates: &[Fate]) -> u64 {
    let is_own = |table| table == leaf.table || syscat::lineage(table).any(|table| table == leaf.root);
    let deleted = group.victims.iter().zip(fates).filter(|row| *row.1 == Fate::Done);
    let (mut last, mut count) = ((leaf.table, true), 0);
    for table in deleted.map(|row| row.0.version().table()) {
        if table != last.0 {
            last = (table, is_own(table));
        }
        count += u64::from(last.1);
    }
    count
}

#[derive(Default)]
pub struct Tally {
    pub deleted: u64,
    /// Rows that could not be deleted, and why the first could not.
    pub refused: u64,
    pub cause: Option<String>,
}

/// Expires rows that this transaction has locked, and leaves those that cannot go.
pub fn all_that_can_go(leaf: &Binding, victims: Vec<Victim>) -> Result<Tally> {
    let (mut tally, count) = (Tally::default(), victims.len());
    match Lineup::plain(victims).drain(leaf, count, u64::MAX, true, &mut tally) {
        Err(failure) if !failure.code.ends_the_transaction() => {
            Ok(Tally { refused: count as u64 - tally.deleted, cause: Some(failure.message), ..tally })
        }
        outcome => outcome.map(|()| tally),
    }
}
