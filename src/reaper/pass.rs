//! A pass over one table: chooses blocks, then reads them in physical order.
//!
//! An index only says which blocks to read. Every expired row in a block is taken at that visit, so a backlog that is
//! scattered over the table costs one visit for each block rather than one for each row.

use roaring::RoaringBitmap;

use crate::base::time::{Micros, NEVER};

use crate::domain::rule::has_expired;
use crate::domain::schedule::PassKind;
use crate::engine::find::btree::{Position, Walk};
use crate::expire::{Kept, Victim};
use crate::pg::clock;
use crate::pg::heap::BlockReader;
use crate::pg::tuple::{Row, Tid};

/// A swept table's earliest expiries are remembered for ranges of this many blocks.
const RANGE: u32 = 64;

/// The earliest expiry seen in each range of a swept table.
#[derive(Default)]
pub struct Ranges(Vec<Micros>);

impl Ranges {
    pub fn earliest(&self) -> Micros {
        self.0.iter().copied().min().unwrap_or(NEVER)
    }
}

pub struct Pass {
    pub kind: PassKind,
    blocks: RoaringBitmap,
    /// Rows before this place have been dealt with.
    next: Tid,
    /// The latest expiry that an index walk has covered, and its key.
    pub cutoff: Micros,
    pub position: Option<Position>,
    /// When the first row that this pass has left is due, of those that no hold protects and of those that one does.
    pub next_expiry: Micros,
    pub next_release: Micros,
}

impl Pass {
    /// Over the blocks of the entries that have expired by `cutoff`, but not many more than `most` of them.
    pub fn by_index(kind: PassKind, walk: &mut Walk, cutoff: Micros, most: u64) -> Self {
        let mut pass = Self {
            kind,
            blocks: RoaringBitmap::new(),
            next: Tid(0),
            cutoff: Micros::MIN,
            position: None,
            next_expiry: NEVER,
            next_release: NEVER,
        };
        let (mut entries, mut last_block) = (0, None);
        let (all, end, mut scattered) = (walk.table_blocks(), walk.position_at(cutoff), false);
        walk.entries(|position, expiry, row| {
            // The next walk starts after a key, so this one cannot stop among equal keys.
            if !has_expired(expiry, cutoff) || entries >= most && expiry != pass.cutoff {
                pass.next_expiry = expiry;
                return false;
            }
            if last_block.replace(row.block()) != Some(row.block()) {
                pass.blocks.insert(row.block());
            }
            (pass.cutoff, pass.position, entries) = (expiry, Some(position), entries + 1);
            scattered = entries % 16_384 == 0 && end.is_some() && pass.blocks.len() > u64::from(all) * 3 / 4;
            !scattered
        });
        // With most blocks chosen already, the rest of the walk would cost more than reading the others.
        if scattered {
            pass.blocks.insert_range(0..all);
            (pass.cutoff, pass.position) = (cutoff, end);
        }
        pass
    }

    /// Over the ranges that are due or have never been seen, or for a full pass, all.
    pub fn by_sweep(kind: PassKind, ranges: &mut Ranges, blocks: u32, now: Micros) -> Self {
        ranges.0.resize(blocks.div_ceil(RANGE) as usize, Micros::MIN);
        let mut chosen = RoaringBitmap::new();
        for (range, earliest) in
            (0..).zip(&mut ranges.0).filter(|(_, earliest)| kind == PassKind::Full || **earliest <= now)
        {
            chosen.insert_range(range * RANGE..(range * RANGE).saturating_add(RANGE).min(blocks));
            *earliest = NEVER;
        }
        Self {
            kind,
            blocks: chosen,
            next: Tid(0),
            cutoff: now,
            position: None,
            next_expiry: ranges.earliest(),
            next_release: NEVER,
        }
    }

    /// Leaves out the blocks that another worker has read, of which only the earliest expiry is known.
    pub fn skip_to(&mut self, block: u32, earliest: Micros, ranges: &mut Ranges) {
        self.next = Tid::new(block, 0);
        ranges.0.iter_mut().take(block.div_ceil(RANGE) as usize).for_each(|range| *range = earliest);
        self.next_expiry = self.next_expiry.min(earliest);
    }

    pub fn next_block(&self) -> u32 {
        self.next.block()
    }

    pub fn is_finished(&self) -> bool {
        self.blocks.max().is_none_or(|last| last < self.next_block())
    }

    /// Reads on until it has `most` expired rows that `skip` lets through, or until `deadline`.
    pub fn advance(
        &mut self,
        reader: &mut BlockReader,
        judge: impl Fn(&Row) -> Result<Victim, Kept>,
        ranges: &mut Ranges,
        most: usize,
        deadline: Micros,
        skip: impl Fn(Tid) -> bool,
    ) -> Vec<Victim> {
        let mut victims = Vec::new();
        let mut blocks = self.blocks.iter();
        blocks.advance_to(self.next_block());
        for (count, block) in (1u32..).zip(blocks) {
            let (mut earliest, mut left_over) = (NEVER, None);
            reader.visit(block, |row| {
                if row.tid() < self.next || left_over.is_some() {
                    return;
                }
                match judge(row) {
                    Err(Kept::ByTime(due)) => earliest = earliest.min(due),
                    Err(Kept::Held(until)) => self.next_release = self.next_release.min(until),
                    Ok(_) if skip(row.tid()) => {}
                    Ok(_) if victims.len() == most => left_over = Some(row.tid()),
                    Ok(victim) => victims.push(victim),
                }
            });
            if let Some(range) = ranges.0.get_mut((block / RANGE) as usize) {
                *range = earliest.min(*range);
            }
            self.next_expiry = self.next_expiry.min(earliest);
            self.next = left_over.unwrap_or(Tid::new(block + 1, 0));
            if victims.len() == most || count % 16 == 0 && clock::wall() >= deadline {
                break;
            }
        }
        victims
    }
}
