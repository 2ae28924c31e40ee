//! One leg of a pass: chooses blocks, then reads them in physical order.
//!
//! An index only says which blocks to read. Every expired row in a block is taken at that visit, so a backlog that is
//! scattered over the table costs one visit for each block rather than one for each row.

use roaring::RoaringBitmap;

use super::aside::block_of;
use super::machine::Course;
use super::step::{Extent, Lane, Stretch};
use crate::base::time::{Micros, ALWAYS, NEVER};
use crate::domain::rule::has_expired;

/// A swept table's earliest expiries are remembered for ranges of this many blocks.
pub const RANGE: u32 = 64;
/// Rows that were set aside in more blocks than this are looked up in the index.
const MOST_REREAD: u64 = 1024;
const ROWS_EXPECTED: usize = 10_000;

/// When the earliest row of each range of a swept table is due. A range that has not been read whole is due always.
#[derive(Default)]
pub struct Ranges(Vec<Micros>);

/// What a visible row is to a scan.
pub enum Seen<V> {
    /// With when it is due.
    Early(Micros),
    /// With when its hold ends.
    Held(Micros),
    /// It is another lane's.
    Passed,
    /// With when it became due, holds aside.
    Wanted(V, Micros),
}

pub struct Scan {
    blocks: RoaringBitmap,
    /// Its `next` is the first place that has not been read.
    stretch: Stretch,
    /// For a sweep: the earliest row so far in the range that is being read, if the reading began at its start.
    range_earliest: Option<Option<Micros>>,
}

impl Scan {
    fn new(course: &Course, lane: Lane, table_blocks: u32) -> Self {
        let pass = course.pass(lane);
        let extent = pass.leg.get().unwrap_or(Extent { through: pass.until, end: table_blocks });
        let next = Some(pass.next);
        let stretch = Stretch { extent, last_key: None, is_last_leg: true, next, soonest: (NEVER, 0), release: NEVER };
        Self { blocks: RoaringBitmap::new(), stretch, range_earliest: None }
    }

    /// None unless the lane is a retry.
    fn aside(course: &Course, lane: Lane, end: u32) -> Option<RoaringBitmap> {
        let Lane::Retry(obstacle) = lane else { return None };
        let mut blocks = RoaringBitmap::new();
        for run in course.trying(obstacle).blocks() {
            blocks.insert_range(*run.start()..run.end().saturating_add(1).min(end));
        }
        Some(blocks)
    }

    /// Whether to use the table's index, and if so the key to walk it from.
    pub fn walk_from(course: &Course, lane: Lane) -> Option<Option<u64>> {
        let is_few = Self::aside(course, lane, u32::MAX).is_some_and(|blocks| blocks.len() <= MOST_REREAD);
        (!is_few).then(|| course.pass(lane).after.get())
    }

    /// Over the blocks of not many more than `most` entries. `walk` gives each entry's key, due time and block, until it
    /// is told to stop. `key_at` is the last key that is due by a time, where that is known without walking there.
    pub fn by_index(
        (course, lane): (&Course, Lane),
        table_blocks: u32,
        most: u64,
        key_at: impl FnOnce(Micros) -> Option<u64>,
        walk: impl FnOnce(&mut dyn FnMut(u64, Micros, u32) -> bool),
    ) -> Self {
        let (mut scan, pass) = (Self::new(course, lane, table_blocks), course.pass(lane));
        let (Self { blocks, stretch, .. }, most) = (&mut scan, if pass.leg.get().is_some() { u64::MAX } else { most });
        let (through, mut entries, mut last, mut is_scattered) = (stretch.extent.through, 0, (ALWAYS, None), false);
        let end_key = key_at(through).filter(|_| through == pass.until);
        walk(&mut |key, due, block| {
            // The next walk starts after a key, so this one cannot stop among equal keys.
            if !has_expired(due, through) || entries >= most && due != last.0 {
                stretch.is_last_leg = !has_expired(due, pass.until);
                if has_expired(due, through) {
                    stretch.extent.through = last.0;
                } else if stretch.is_last_leg && !matches!(lane, Lane::Retry(_)) {
                    stretch.soonest = (due, block);
                }
                return false;
            }
            if last.1 != Some(block) {
                blocks.insert(block);
            }
            (last, stretch.last_key, entries) = ((due, Some(block)), Some(key), entries + 1);
            is_scattered = entries % 16_384 == 0 && end_key.is_some() && blocks.len() > u64::from(table_blocks) * 3 / 4;
            !is_scattered
        });
        // With most blocks chosen already, the rest of the walk would cost more than reading the others.
        if is_scattered {
            blocks.insert_range(0..table_blocks);
            stretch.last_key = end_key;
        }
        if let Some(aside) = Self::aside(course, lane, table_blocks) {
            *blocks &= aside;
        }
        scan
    }

    pub fn by_sweep((course, lane): (&Course, Lane), table_blocks: u32, ranges: &mut Ranges) -> Self {
        let mut scan = Self::new(course, lane, table_blocks);
        let Extent { through, end } = scan.stretch.extent;
        if let Some(blocks) = Self::aside(course, lane, end) {
            return Self { blocks, ..scan };
        }
        ranges.0.resize(table_blocks.div_ceil(RANGE) as usize, ALWAYS);
        for (first, &earliest) in (0..end).step_by(RANGE as usize).zip(&ranges.0) {
            if lane == Lane::Full || course.pass(lane).is_first || earliest <= through {
                scan.blocks.insert_range(first..first.saturating_add(RANGE).min(end));
            } else {
                scan.stretch.soonest = scan.stretch.soonest.min((earliest, first));
            }
        }
        Self { range_earliest: Some(None), ..scan }
    }

    /// Reads on until it has `most` rows or `is_late`. `read` shows a block's visible rows to a `Page`, in order.
    pub fn read<V>(
        &mut self,
        ranges: &mut Ranges,
        most: usize,
        is_late: impl Fn() -> bool,
        mut read: impl FnMut(u32, &mut Page<V>),
    ) -> Vec<V> {
        let Some(next) = self.stretch.next else { return Vec::new() };
        let through = self.stretch.extent.through;
        let mut page = Page {
            through,
            next,
            most,
            rows: Vec::with_capacity(most.min(ROWS_EXPECTED)),
            left_over: None,
            earliest: NEVER,
            release: NEVER,
        };
        let mut blocks = self.blocks.iter();
        blocks.advance_to(block_of(next));
        for (count, block) in (1u32..).zip(blocks) {
            let (is_from_start, end) = (page.next <= u64::from(block) << 16, self.stretch.extent.end);
            read(block, &mut page);
            let earliest = std::mem::replace(&mut page.earliest, NEVER);
            self.stretch.soonest = self.stretch.soonest.min((earliest, block));
            if let Some(so_far) = &mut self.range_earliest {
                *so_far = if block % RANGE == 0 && is_from_start {
                    Some(earliest)
                } else {
                    so_far.map(|so_far| so_far.min(earliest))
                };
                let is_whole = page.left_over.is_none() && ((block + 1) % RANGE == 0 || block + 1 == end);
                if let (true, Some(range)) = (is_whole, ranges.0.get_mut((block / RANGE) as usize)) {
                    *range = so_far.take().unwrap_or(ALWAYS);
                }
            }
            page.next = page.left_over.unwrap_or(u64::from(block + 1) << 16);
            if page.rows.len() == most || count % 16 == 0 && is_late() {
                break;
            }
        }
        self.stretch.release = self.stretch.release.min(page.release);
        self.stretch.next = self.blocks.max().filter(|&last| last >= block_of(page.next)).map(|_| page.next);
        page.rows
    }

    /// How far the leg has got, if `open` is the place of the first row that has been found and not dealt with.
    pub fn stretch(&self, open: Option<u64>) -> Stretch {
        Stretch { next: open.or(self.stretch.next), ..self.stretch }
    }

    pub fn is_read(&self) -> bool {
        self.stretch.next.is_none()
    }
}

pub struct Page<V> {
    through: Micros,
    next: u64,
    most: usize,
    rows: Vec<V>,
    left_over: Option<u64>,
    earliest: Micros,
    release: Micros,
}

impl<V> Page<V> {
    #[inline]
    pub fn see(&mut self, place: u64, judge: impl FnOnce() -> Seen<V>) {
        if place < self.next || self.left_over.is_some() {
            return;
        }
        match judge() {
            Seen::Early(due) => self.earliest = self.earliest.min(due),
            Seen::Held(until) => self.release = self.release.min(until),
            Seen::Passed => {}
            Seen::Wanted(..) if self.rows.len() == self.most => self.left_over = Some(place),
            Seen::Wanted(row, due) => {
                // It is only in a block that the leg reads. If it stays, the leg that is for it has to find it again.
                if due > self.through {
                    self.earliest = self.earliest.min(due);
                }
                self.rows.push(row);
            }
        }
    }
}
