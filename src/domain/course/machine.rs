//! The state machine. Four lanes each run one pass at a time and take turns, so none waits for another to finish.
//!
//! A pass is made of *legs*: the blocks that a stretch of the index points at, or those that a sweep has chosen. It reads
//! them in order, and its place moves on only over rows that are gone or have been set aside.

use super::aside::{block_of, Aside, Bound, Obstacle, Spot};
use super::queue::{Narrowing, Verdict};
use super::step::{Effort, Extent, Lane, Left, Outcome, Stretch, LANES};
use super::timing::{Method, Now};
use crate::base::plain::{plain, Maybe};
use crate::base::time::{Micros, ALWAYS, MILLISECOND, MINUTE, NEVER, SECOND};
use crate::domain::pacing::{Inflow, RowCost};

/// After this much time in failed transactions, a pass leaves the search for the rows at fault to a retry.
const MOST_WASTED: Micros = 250 * MILLISECOND;
/// What a transaction id that deletes nothing is taken to cost.
const TRANSACTION_COST: Micros = MILLISECOND;
/// Full passes take a twentieth of the time, and may draw on this much of the past.
const CREDIT: Micros = 5 * SECOND;
const LONGEST_STRIDE: usize = 20_000;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pass {
    is_open: bool,
    /// The first of all, which does a full pass's work too.
    pub is_first: bool,
    began: Now,
    first_writer: u64,
    /// It is for the rows that are due by then.
    pub until: Micros,
    /// The last index key of the finished legs.
    pub after: Maybe<u64>,
    /// Once a leg has begun: its `through` and `end`, and the place before which it is done.
    pub leg: Maybe<Extent>,
    pub next: u64,
    /// What had been set aside when the leg began. Later rows would let it take in some that the leg has yet to reach.
    known: Bound,
    /// The first end of a hold that the leg has met, and the earliest row that the pass has deleted.
    release: Micros,
    oldest: Micros,
    narrowing: Narrowing,
    /// How many rows to find at once, where that is more than can be deleted at once.
    stride: u32,
    /// Time spent reading, and for a retry on anything but deleting.
    cost: Micros,
    wasted: Micros,
}

#[derive(Clone, Copy, Debug, Default)]
struct Retry {
    waiting: Aside,
    /// What the open pass is for.
    trying: Aside,
    /// When the wait began, and how many passes in a row have changed nothing.
    since: Micros,
    fruitless: u32,
    /// How many in a row have left rows.
    tries: u32,
    /// Some of the rows have not been tried alone.
    has_suspects: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Course {
    method: Method,
    passes: [Pass; 4],
    retries: [Retry; 2],
    last_lane: u8,
    /// By the wall clock: up to when the due lane has finished, the next row that it is needed for, and the next end of a
    /// hold.
    covered: Micros,
    next_due: Micros,
    next_release: Micros,
    next_due_block: u32,
    /// Since the due lane last began, and since the full one did.
    written: [bool; 2],
    full_not_before: Micros,
    /// After a stumble: when to try again, and how long that wait is.
    not_before: Micros,
    wait: Micros,
    /// When to try dropping the table as a partition, by the wall clock. 0 if it has not been tried.
    pub drop_at: Micros,
    pub row_cost: RowCost,
    pub inflow: Inflow,
}

plain!(Pass {
    is_open,
    is_first,
    began,
    first_writer,
    until,
    after,
    leg,
    next,
    known,
    release,
    oldest,
    narrowing,
    stride,
    cost,
    wasted
});
plain!(Retry { waiting, trying, since, fruitless, tries, has_suspects });
plain!(Course {
    method,
    passes,
    retries,
    last_lane,
    covered,
    next_due,
    next_release,
    next_due_block,
    written,
    full_not_before,
    not_before,
    wait,
    drop_at,
    row_cost,
    inflow
});

impl Course {
    pub fn new(method: Method) -> Self {
        let mut course = Self { method, covered: ALWAYS, next_release: NEVER, ..Self::default() };
        course.passes[0].is_first = true;
        course
    }

    pub fn note_write(&mut self) {
        self.written = [true; 2];
    }

    pub fn note_release(&mut self, at: Micros) {
        self.next_release = self.next_release.min(at);
    }

    pub fn rest_until(&mut self, steady: Micros) {
        self.not_before = steady;
    }

    /// The lane whose turn is next, and when. `tables` is how many the worker looks after.
    pub fn next(&mut self, now: Now, tables: usize) -> (Lane, Micros) {
        // The clock has been set back, so the index has been walked past rows that are not due.
        if now.wall < self.passes[0].until {
            *self = Self::new(self.method);
        }
        let in_turn = (1..=LANES.len()).map(|step| LANES[(usize::from(self.last_lane) + step) % LANES.len()]);
        let times = in_turn.map(|lane| (lane, self.due_at(lane, now, tables).max(self.not_before)));
        times.min_by_key(|&(_, at)| at.max(now.steady).max(self.not_before)).expect("there are lanes")
    }

    fn due_at(&self, lane: Lane, now: Now, tables: usize) -> Micros {
        let (method, Pass { is_open, is_first, began, cost, .. }) = (self.method, self.passes[lane.number()]);
        let after = |gap: Micros| began.steady + gap.max(method.least_gap(tables));
        match lane {
            _ if is_open || is_first => 0,
            Lane::Due => {
                let probe_at = if method.indexed && self.written[0] { after(0) } else { NEVER };
                let drop_at = now.steady_at(if self.drop_at == 0 { NEVER } else { self.drop_at });
                now.steady_at(self.next_due).max(began.steady + method.due_gap(cost)).min(probe_at).min(drop_at)
            }
            Lane::Full if self.passes[0].is_first => NEVER,
            Lane::Full => {
                let gap = if self.written[1] { method.written_gap(cost) } else { method.idle_gap(cost, tables) };
                after(gap).min(now.steady_at(self.next_release).max(after(0))).max(self.full_not_before)
            }
            Lane::Retry(obstacle) => {
                let retry = &self.retries[obstacle as usize];
                let backed_off = |first: Micros, longest| (first << retry.fruitless.min(20)).min(longest);
                match obstacle {
                    _ if retry.waiting.rows == 0 => NEVER,
                    _ if retry.has_suspects => retry.since + cost * 20,
                    Obstacle::Locked => retry.since + backed_off(100 * MILLISECOND, 2 * SECOND).max(cost * 20),
                    Obstacle::Refused => retry.since + backed_off(SECOND, 10 * MINUTE).max(cost * 100),
                }
            }
        }
    }

    /// Opens the lane's pass, unless one is open. Call it before the step takes its snapshot. Returns whether it did.
    pub fn begin(&mut self, lane: Lane, now: Now, next_writer: u64) -> bool {
        self.last_lane = lane.number() as u8;
        let last = self.passes[lane.number()];
        if last.is_open {
            return false;
        }
        let mut pass = Pass { is_open: true, began: now, first_writer: next_writer, ..Pass::default() };
        (pass.until, pass.release, pass.oldest, pass.known) = (now.wall, NEVER, NEVER, self.known());
        match lane {
            Lane::Due => {
                (pass.after, pass.is_first) = (last.after, last.is_first);
                (self.next_due, self.written) = (NEVER, [false, self.written[1] && !last.is_first]);
            }
            Lane::Full => {
                if self.method.indexed {
                    pass.until = self.covered;
                }
                // Released rows may lie among those that are set aside, and be taken for them.
                if std::mem::replace(&mut self.next_release, NEVER) <= now.wall {
                    self.retries.iter_mut().for_each(|retry| retry.fruitless = 0);
                }
                self.written[1] = false;
            }
            Lane::Retry(obstacle) => {
                let retry = &mut self.retries[obstacle as usize];
                (retry.trying, retry.has_suspects) = (std::mem::take(&mut retry.waiting), false);
                (pass.until, retry.fruitless) = (retry.trying.bound.due_by, retry.fruitless + 1);
            }
        }
        self.passes[lane.number()] = pass;
        true
    }

    fn asides(&self) -> impl Iterator<Item = &Aside> {
        self.retries.iter().flat_map(|retry| [&retry.waiting, &retry.trying])
    }

    fn known(&self) -> Bound {
        self.asides().map(|aside| aside.bound).fold(Bound::default(), Bound::join)
    }

    pub(super) fn pass(&self, lane: Lane) -> &Pass {
        &self.passes[lane.number()]
    }

    pub(super) fn trying(&self, obstacle: Obstacle) -> &Aside {
        &self.retries[obstacle as usize].trying
    }

    /// Whether an expired row is this lane's to try.
    #[inline]
    pub fn is_for(&self, lane: Lane, row: Spot) -> bool {
        match lane {
            Lane::Retry(obstacle) => self.trying(obstacle).contains(row),
            _ => !(self.pass(lane).known.contains(row) && self.asides().any(|aside| aside.contains(row))),
        }
    }

    /// How many rows to find, and how many to delete in one transaction, where `fit` would fit in one.
    pub fn sizes(&self, lane: Lane, fit: usize) -> (usize, usize) {
        let (pass, group) = (self.pass(lane), self.pass(lane).narrowing.limit(fit));
        (group.max(pass.stride as usize), group)
    }

    /// How long the triggers of a row that is tried alone may run.
    pub fn patience(&self, lane: Lane) -> Micros {
        match lane {
            Lane::Retry(obstacle) => ((2 * SECOND) << self.retries[obstacle as usize].tries.min(5)).min(MINUTE),
            _ => SECOND,
        }
    }

    pub fn learn(&mut self, lane: Lane, outcome: Outcome, effort: Effort, now: Now) -> Verdict {
        let pass = &mut self.passes[lane.number()];
        let (mut verdict, mut gone, mut has_written) = (Verdict::None, 0, true);
        match outcome {
            Outcome::Stumbled { is_locked } => {
                self.wait = (self.wait * 2).clamp(50 * MILLISECOND, if is_locked { SECOND } else { MINUTE });
                self.not_before = now.steady + self.wait;
                return verdict;
            }
            Outcome::Committed { tried, deleted, oldest } => {
                self.row_cost.observe(tried, effort.deleting, effort.wal_bytes);
                pass.narrowing.succeeded(tried);
                (pass.oldest, gone, has_written) = (pass.oldest.min(oldest), deleted, tried > 0);
            }
            Outcome::Failed { tried, is_indivisible, obstacle } => {
                if pass.wasted >= MOST_WASTED && !matches!(lane, Lane::Retry(_)) {
                    verdict = Verdict::All(obstacle);
                    self.retries[obstacle as usize].has_suspects = true;
                } else if is_indivisible {
                    verdict = Verdict::Group(obstacle);
                } else {
                    pass.narrowing.failed(tried);
                }
                pass.wasted += effort.deleting;
            }
        }
        self.wait = 0;
        if gone > 0 {
            pass.stride = 0;
        }
        if let Lane::Retry(obstacle) = lane {
            let in_vain = if has_written { TRANSACTION_COST } else { 0 };
            pass.cost += if gone > 0 { effort.reading } else { effort.total + in_vain };
            if gone > 0 {
                self.retries[obstacle as usize].fruitless = 0;
            }
            return verdict;
        }
        pass.cost += effort.reading;
        self.inflow.observe_step(gone, effort.total);
        if lane == Lane::Full || pass.is_first {
            let paid_from = self.full_not_before.max(pass.began.steady - CREDIT);
            self.full_not_before = paid_from + effort.reading * 20;
        }
        verdict
    }

    /// `left` are the rows that the stretch has passed since the last call, and that are still there.
    pub fn advance(&mut self, lane: Lane, stretch: Stretch, left: impl IntoIterator<Item = Left>, now: Now) {
        let mut count = 0;
        for row in left {
            count += 1;
            if row.found.due <= stretch.extent.through {
                self.set_aside(lane, row, now);
            }
        }
        if stretch.soonest.0 < self.next_due {
            (self.next_due, self.next_due_block) = stretch.soonest;
        }
        let known = self.known();
        let pass = &mut self.passes[lane.number()];
        pass.stride = pass.stride.max((count * 4).min(LONGEST_STRIDE) as u32);
        pass.release = pass.release.min(stretch.release);
        (pass.leg, pass.next) = (stretch.next.map(|_| stretch.extent).into(), stretch.next.unwrap_or(0));
        if stretch.next.is_some() {
            return;
        }

        (pass.after, pass.known) = (stretch.last_key.or(pass.after.get()).into(), known);
        self.next_release = self.next_release.min(pass.release);
        if lane == Lane::Due {
            self.covered = stretch.extent.through;
            // A full pass that began meanwhile stopped short of what was written behind this leg.
            self.written[1] |= self.written[0];
        }
        if stretch.is_last_leg {
            self.finish(lane, now);
        }
    }

    fn set_aside(&mut self, lane: Lane, row: Left, now: Now) {
        let retry = &mut self.retries[row.obstacle as usize];
        match lane {
            Lane::Retry(obstacle) if obstacle == row.obstacle => {}
            Lane::Retry(_) if retry.waiting.contains(row.stored) => return,
            // A new row has a first try of its own, and so has any that it makes the set take in.
            _ => retry.fruitless = 0,
        }
        if retry.waiting.rows + retry.trying.rows == 0 {
            retry.since = now.steady;
        }
        retry.waiting.add(row.stored);
    }

    fn finish(&mut self, lane: Lane, now: Now) {
        let pass = &mut self.passes[lane.number()];
        pass.is_open = false;
        if let Lane::Retry(obstacle) = lane {
            let retry = &mut self.retries[obstacle as usize];
            (retry.trying, retry.since, retry.tries) = (Aside::default(), now.steady, retry.tries + 1);
            if retry.waiting.rows == 0 {
                (*retry, pass.cost) = (Retry::default(), 0);
            }
        } else if std::mem::take(&mut pass.is_first) {
            self.passes[1] = *pass;
        }
    }

    /// When the earliest row that this lane is known to be able to delete was due.
    pub fn oldest(&self, lane: Lane) -> Micros {
        match (lane, self.pass(lane)) {
            (_, pass) if pass.is_open => pass.oldest,
            (Lane::Due, pass) if !pass.is_first => self.next_due,
            _ => NEVER,
        }
    }

    /// If it is time to measure the inflow: over how long, and which rows belong to it.
    pub fn inflow_window(&self, lane: Lane, now: Now) -> Option<(Micros, impl Fn(Spot) -> bool + use<>)> {
        let Pass { began, first_writer, .. } = *self.pass(lane);
        let is_time = !matches!(lane, Lane::Retry(_)) && self.inflow.is_sample_due(began.steady, now.steady);
        is_time
            .then_some((now.steady - began.steady, move |row: Spot| row.due > began.wall || row.writer >= first_writer))
    }

    pub fn blocked_rows(&self) -> u64 {
        self.retries.iter().map(|retry| retry.waiting.rows.max(retry.trying.rows)).sum()
    }

    /// How long it waits now because no step gets as far as a row.
    pub fn stumbling_for(&self) -> Micros {
        self.wait
    }

    /// Blocks at or soon after which an overdue row may be.
    pub fn leads(&self) -> impl Iterator<Item = u32> + '_ {
        let passes = self.passes.iter().filter(|pass| pass.is_open).map(|pass| block_of(pass.next));
        let asides = self.asides().flat_map(Aside::blocks).map(|blocks| *blocks.start());
        passes.chain(asides).chain([self.next_due_block])
    }
}

/// What 0.1.0 did wrong, for the simulation to show that it would notice.
#[cfg(test)]
impl Course {
    pub(super) fn forget_back_off(&mut self) {
        self.retries.iter_mut().for_each(|retry| (retry.since, retry.fruitless) = (0, 0));
    }

    pub(super) fn forget_position(&mut self) {
        (self.passes[0].after, self.passes[0].leg, self.passes[0].next) = (None.into(), None.into(), 0);
    }

    pub(super) fn forget_pass(&mut self, lane: Lane) {
        (self.passes[lane.number()].is_open, self.passes[lane.number()].is_first) = (false, false);
    }
}
