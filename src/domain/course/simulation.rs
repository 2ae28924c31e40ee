//! The state machine, its scans, its queues and the pacing, against a table in memory and a clock that the test moves.
//!
//! Rows are written early and late, locked, pinned and refused by triggers. Steps fail, workers hand over, wake-ups are
//! lost, the clock is set and the server is loaded. The checks go by the table alone.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::base::time::{Micros, DAY, HOUR, MILLISECOND, MINUTE, NEVER, SECOND};
use crate::domain::pacing::{Load, Pace};

const ROW_COST: Micros = 3 * MILLISECOND;
const ENTRY_COST: Micros = 50;
/// For a row that is written before it is due and that nothing keeps, under any load. Without the share that rises, the
/// highest rate of expiry here would be ten times what the reaper deletes.
const PROMPT: Micros = 2 * MINUTE;
/// For any other, from when it can go: the longest back-off, and time for the pass.
const EVENTUAL: Micros = 20 * MINUTE;

/// What 0.1.0 did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    BackOffDiesWithWorker,
    FullPassResetsPosition,
    FailedStepEndsPass,
    WaitsByWallClock,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Keeper {
    Lock,
    ForeignKey,
    Trigger,
}

#[derive(Clone, Copy)]
struct Row {
    spot: Spot,
    /// Until when, by the steady clock.
    kept: Option<(Keeper, Micros)>,
    /// By the steady clock, it cannot be expected to go before this. Then it has `bound`.
    not_before: Micros,
    bound: Micros,
}

struct Leg {
    scan: Scan,
    found: Option<(Vec<Spot>, Queue)>,
}

struct World {
    random: Rng,
    fault: Option<Fault>,
    indexed: bool,
    /// On average.
    turns_per_worker: u8,
    now: Now,
    latest_wall: Micros,
    /// One row in each block.
    blocks: Vec<Option<Row>>,
    /// Due time and block. Those of deleted rows stay until a vacuum.
    index: BTreeSet<(Micros, u32)>,
    next_writer: u64,
    course: Course,
    legs: [Option<Leg>; 4],
    ranges: Ranges,
    /// Transactions that wrote and deleted nothing, and the time of the steps that deleted nothing.
    in_vain: (u32, Micros),
}

impl World {
    fn new(seed: u64, indexed: bool, fault: Option<Fault>) -> Self {
        Self {
            random: Rng::with_seed(seed),
            fault,
            indexed,
            turns_per_worker: 100,
            now: Now { wall: 1000 * DAY, steady: 365 * DAY },
            latest_wall: 0,
            blocks: Vec::new(),
            index: BTreeSet::new(),
            next_writer: 1,
            course: Course::new(Method { indexed, ..Method::default() }),
            legs: Default::default(),
            ranges: Ranges::default(),
            in_vain: (0, 0),
        }
    }

    fn pass_time(&mut self, time: Micros) {
        self.now = Now { wall: self.now.wall + time, steady: self.now.steady + time };
    }

    /// Where waits go by the wall clock, no time seems to pass until one that was set back has caught up.
    fn seen_now(&self) -> Now {
        match self.fault {
            Some(Fault::WaitsByWallClock) => {
                let wall = self.now.wall.max(self.latest_wall);
                Now { wall, steady: wall }
            }
            _ => self.now,
        }
    }

    fn write(&mut self, lifetime: Micros, kept: Option<(Keeper, Micros)>, is_announced: bool) {
        let free = (0..3)
            .map(|_| self.random.usize(..=self.blocks.len()))
            .find(|&at| self.blocks.get(at).is_some_and(Option::is_none));
        let block = free.unwrap_or_else(|| {
            self.blocks.push(None);
            self.blocks.len() - 1
        });
        let spot = Spot { place: (block as u64) << 16 | 1, writer: self.next_writer, due: self.now.wall + lifetime };
        let is_prompt = lifetime > 0 && kept.is_none() && is_announced;
        let not_before = self.now.steady.max(kept.map_or(0, |kept| kept.1));
        self.blocks[block] = Some(Row { spot, kept, not_before, bound: if is_prompt { PROMPT } else { EVENTUAL } });
        self.index.insert((spot.due, block as u32));
        self.next_writer += 1;
        if is_announced {
            self.course.note_write();
        }
        // A full pass followed each write, and there was one position for both kinds.
        if self.fault == Some(Fault::FullPassResetsPosition) {
            self.course.forget_position();
            self.legs[0] = None;
        }
    }

    fn write_any(&mut self) {
        let lifetime =
            if self.random.u8(..20) == 0 { -self.random.i64(0..HOUR) } else { self.random.i64(1..5 * SECOND) };
        let kept = match self.random.u16(..2000) {
            0 | 1 => Some((Keeper::ForeignKey, self.random.i64(0..HOUR))),
            2 => Some((Keeper::Trigger, self.random.i64(0..HOUR))),
            3..=20 => Some((Keeper::Lock, self.random.i64(0..10 * SECOND))),
            _ => None,
        };
        let is_announced = self.random.u8(..100) > 0;
        self.write(lifetime, kept.map(|(keeper, time)| (keeper, self.now.steady + time)), is_announced);
    }

    fn vacuum(&mut self) {
        self.index.retain(|&(due, block)| self.blocks[block as usize].is_some_and(|row| row.spot.due == due));
    }

    fn set_clock(&mut self, by: Micros) {
        self.latest_wall = self.latest_wall.max(self.now.wall);
        self.now.wall += by;
        self.blocks.iter_mut().flatten().for_each(|row| row.not_before = row.not_before.max(self.now.steady));
    }

    fn hand_over(&mut self) {
        (self.legs, self.ranges) = Default::default();
        if self.fault == Some(Fault::BackOffDiesWithWorker) {
            self.course.forget_back_off();
        }
    }

    fn keeper(&self, row: Spot) -> Option<Keeper> {
        let kept = self.blocks[(row.place >> 16) as usize].filter(|stored| stored.spot.writer == row.writer)?.kept?;
        (kept.1 > self.now.steady).then_some(kept.0)
    }

    fn check(&self) -> Result<(), String> {
        for row in self.blocks.iter().flatten() {
            let late = (self.now.wall - row.spot.due).min(self.now.steady - row.not_before);
            if late > row.bound {
                return Err(format!("a row has waited {} s, of {}", late / SECOND, row.bound / SECOND));
            }
        }
        Ok(())
    }

    /// Returns what the reading cost.
    fn find(&mut self, lane: Lane, wanted: usize, time: Micros) -> Micros {
        let (course, count, mut cost) = (&self.course, self.blocks.len() as u32, 0);
        let leg = self.legs[lane.number()].get_or_insert_with(|| {
            let Some(after) = Scan::walk_from(course, lane).filter(|_| self.indexed) else {
                return Leg { scan: Scan::by_sweep((course, lane), count, &mut self.ranges), found: None };
            };
            let mut entries = self.index.range((after.map_or(0, |key| key as Micros + 1), 0)..);
            let scan = Scan::by_index(
                (course, lane),
                count,
                (time / ENTRY_COST) as u64,
                |_| None,
                |visit| {
                    entries.all(|&(due, block)| {
                        cost += ENTRY_COST;
                        visit(due as u64, due, block)
                    });
                },
            );
            Leg { scan, found: None }
        });
        if leg.found.is_some() {
            return cost;
        }
        let rows = leg.scan.read(
            &mut self.ranges,
            wanted,
            || false,
            |block, page| {
                cost += 2;
                let Some(Row { spot, .. }) = self.blocks[block as usize] else { return };
                page.see(spot.place, || match spot.due {
                    due if due > self.now.wall => Seen::Early(due),
                    due if course.is_for(lane, spot) => Seen::Wanted(spot, due),
                    _ => Seen::Passed,
                });
            },
        );
        let pinned =
            (0..).zip(&rows).filter(|row| self.keeper(*row.1) == Some(Keeper::ForeignKey)).map(|row| row.0).collect();
        let queue = Queue::new(rows.len() as u32, rows.len() as u32, &Links { pairs: Vec::new(), pinned }, |_| true);
        self.legs[lane.number()].as_mut().unwrap().found = Some((rows, queue));
        cost
    }

    fn delete(&mut self, rows: &[Spot], queue: &mut Queue, most: usize) -> Outcome {
        let group = queue.next_group(most);
        let (tried, mut deleted, mut oldest) = (group.len(), 0, NEVER);
        if group.iter().any(|&row| self.keeper(rows[row as usize]).is_some_and(|keeper| keeper != Keeper::Lock)) {
            return Outcome::Failed {
                tried,
                is_indivisible: queue.is_group_indivisible(),
                obstacle: Obstacle::Refused,
            };
        }
        for (number, row) in group.into_iter().map(|number| (number, rows[number as usize])) {
            if self.keeper(row).is_some() {
                queue.keep(number, Obstacle::Locked);
                continue;
            }
            queue.settle(number);
            let is_it = |stored: &mut Row| stored.spot.writer == row.writer && row.due <= self.now.wall;
            if self.blocks[(row.place >> 16) as usize].take_if(is_it).is_some() {
                (deleted, oldest) = (deleted + 1, oldest.min(row.due));
            }
        }
        Outcome::Committed { tried, deleted, oldest }
    }

    /// One step, or a sleep of at most `until`. Returns whether it was a step.
    fn turn(&mut self, load: Load, until: Micros) -> bool {
        let (lane, at) = self.course.next(self.seen_now(), 1);
        if at > self.seen_now().steady {
            self.pass_time((at - self.seen_now().steady).min(until - self.now.steady).max(1));
            return false;
        }
        let (started, pace) = (self.now.steady, Pace::under(load, 0.0, self.course.inflow.needed_duty()));
        if self.course.begin(lane, self.seen_now(), self.next_writer) {
            self.legs[lane.number()] = None;
        }
        if let (Some((window, is_new)), true) = (self.course.inflow_window(lane, self.seen_now()), load.cpu > 0.0) {
            let is_inflow = |row: &&Row| row.spot.due <= self.now.wall && is_new(row.spot);
            let rows = self.blocks.iter().flatten().filter(is_inflow).count() as f64;
            self.course.inflow.observe_sample(rows * 2.0 * self.random.f64(), window, self.seen_now().steady);
        }
        if self.random.u8(..50) == 0 {
            self.course.learn(lane, Outcome::Stumbled { is_locked: true }, Effort::default(), self.seen_now());
            if self.fault == Some(Fault::FailedStepEndsPass) {
                self.course.forget_pass(lane);
            }
            return true;
        }

        let (wanted, most) = self.course.sizes(lane, self.course.row_cost.batch(pace.batch_time(), f64::INFINITY, 1));
        let reading = self.find(lane, wanted, pace.batch_time());
        let mut leg = self.legs[lane.number()].take().unwrap();
        let (rows, mut queue) = leg.found.take().unwrap();
        let outcome = self.delete(&rows, &mut queue, most);
        let (tried, deleted) = match outcome {
            Outcome::Committed { tried, deleted, .. } => (tried, deleted),
            _ => (1, 0),
        };
        let deleting = deleted as Micros * ROW_COST + 100;
        self.pass_time(reading + deleting);
        let effort = Effort { total: self.now.steady - started, reading, deleting, wal_bytes: 0 };
        if deleted == 0 {
            self.in_vain = (self.in_vain.0 + u32::from(tried > 0), self.in_vain.1 + effort.total);
        }

        queue.apply(self.course.learn(lane, outcome, effort, self.seen_now()));
        let left = |(row, obstacle): (u32, _)| Left { obstacle, found: rows[row as usize], stored: rows[row as usize] };
        let left: Vec<Left> = queue.take_kept().into_iter().map(left).collect();
        let open = queue.first_open().map(|row| rows[row as usize].place);
        self.course.advance(lane, leg.scan.stretch(open), left, self.seen_now());
        leg.found = open.map(|_| (rows, queue));
        self.legs[lane.number()] = (open.is_some() || !leg.scan.is_read()).then_some(leg);
        self.pass_time(pace.rest(effort.total));
        true
    }

    /// Returns the number of steps.
    fn run(&mut self, length: Micros, rows_per_second: Micros, is_loaded: bool, vacuums: bool) -> Result<u32, String> {
        let load = Load { cpu: if is_loaded { 1.5 } else { 0.0 }, ..Load::default() };
        let (end, mut steps, mut check_at) = (self.now.steady + length, 0, 0);
        let mut write_at = if rows_per_second > 0 { self.now.steady } else { NEVER };
        while self.now.steady < end {
            while write_at <= self.now.steady {
                self.write_any();
                write_at += self.random.i64(1..2 * SECOND / rows_per_second);
            }
            if self.random.u8(..self.turns_per_worker) == 0 {
                self.hand_over();
            }
            steps += u32::from(self.turn(load, end.min(write_at).min(self.now.steady + 5 * SECOND)));
            if self.now.steady >= check_at {
                check_at = self.now.steady + 5 * SECOND;
                self.check()?;
                if vacuums {
                    self.vacuum();
                }
            }
        }
        Ok(steps)
    }
}

/// Every row goes within its bound, and so no backlog grows without end.
fn mixed(seed: u64, indexed: bool, fault: Option<Fault>, steps: u32) -> Result<(), String> {
    let (mut world, mut done) = (World::new(seed, indexed, fault), 0);
    while done < steps {
        let (length, rate) = (world.random.i64(SECOND..8 * MINUTE), [0, 1, 5, 30][world.random.usize(..4)]);
        let is_loaded = world.random.bool();
        done += world.run(length, rate, is_loaded, true)?;
        if world.random.u8(..5) == 0 {
            let by = world.random.i64(-HOUR..HOUR);
            world.set_clock(by);
        }
    }
    Ok(())
}

/// The same for a table that is hardly ever written, so that no later write makes up for anything.
fn lonely(seed: u64, indexed: bool, fault: Option<Fault>) -> Result<(), String> {
    let mut world = World::new(seed, indexed, fault);
    for _ in 0..200 {
        let (lifetime, is_announced) = (world.random.i64(-MINUTE..MINUTE), world.random.u8(..4) > 0);
        world.write(lifetime, None, is_announced);
        world.run(EVENTUAL + 2 * MINUTE, 0, false, true)?;
    }
    Ok(())
}

/// A row that is written behind a pass under way is found without another write's help.
fn overtaken(seed: u64, indexed: bool) -> Result<(), String> {
    let mut world = World::new(seed, indexed, None);
    for _ in 0..20 {
        (0..400).for_each(|_| world.write(SECOND, None, true));
        world.run(SECOND + 300 * MILLISECOND, 0, false, true)?;
        // A block of its own, which no other row's entry leads to.
        let (block, due) = (world.blocks.len() as u32, world.now.wall - 400 * MILLISECOND);
        let spot = Spot { place: u64::from(block) << 16 | 1, writer: world.next_writer, due };
        world.blocks.push(Some(Row { spot, kept: None, not_before: 0, bound: PROMPT }));
        world.index.insert((due, block));
        world.course.note_write();
        world.run(3 * MINUTE, 0, false, true)?;
    }
    Ok(())
}

/// Rows that cannot go cost next to nothing, and delay no other.
fn stuck(seed: u64, indexed: bool, fault: Option<Fault>) -> Result<(), String> {
    let mut world = World { turns_per_worker: 4, ..World::new(seed, indexed, fault) };
    for keeper in [Keeper::ForeignKey, Keeper::ForeignKey, Keeper::Trigger].repeat(700) {
        world.write(-MINUTE, Some((keeper, NEVER)), true);
    }
    world.run(20 * MINUTE, 0, false, true)?;
    world.in_vain = (0, 0);
    world.run(HOUR, 0, false, true)?;
    if world.in_vain.0 > 10 * 3600 || world.in_vain.1 > HOUR / 50 || world.course.blocked_rows() != 2100 {
        return Err(format!("{:?} in vain for {} rows", world.in_vain, world.course.blocked_rows()));
    }
    for lifetime in [SECOND, -2 * MINUTE] {
        world.write(lifetime, None, true);
        world.run(3 * SECOND, 0, false, true)?;
    }
    (world.blocks.iter().flatten().count() == 2100)
        .then_some(())
        .ok_or("a row waits behind those that cannot go".into())
}

/// Entries of rows that are gone, which no vacuum removes, hold up no row even while the reaper yields.
fn dead_entries(seed: u64, fault: Option<Fault>) -> Result<(), String> {
    let mut world = World::new(seed, true, fault);
    world.write(0, None, true);
    world.index.extend((1..=50_000).map(|age| (world.now.wall - age, 0)));
    world.run(MINUTE, 0, false, false)?;
    world.run(15 * MINUTE, 1, true, false).map(drop)
}

#[test]
fn over_a_million_steps_every_row_goes_within_its_bound() {
    for seed in 0..10 {
        let indexed = seed > 0;
        assert_eq!(mixed(seed, indexed, None, if indexed { 108_000 } else { 30_000 }), Ok(()), "seed {seed}");
        assert_eq!(overtaken(seed, seed % 2 == 0), Ok(()), "seed {seed}");
        assert_eq!(lonely(seed, seed % 2 == 0, None), Ok(()), "seed {seed}");
    }
}

#[test]
fn what_cannot_go_and_what_is_gone_cost_little_and_hold_nothing_up() {
    for seed in 0..3 {
        assert_eq!(
            [stuck(seed, true, None), stuck(seed, false, None), dead_entries(seed, None)],
            [Ok(()), Ok(()), Ok(())]
        );
    }
}

#[test]
fn the_logic_of_the_first_release_would_not_pass() {
    assert!(stuck(0, true, Some(Fault::BackOffDiesWithWorker)).is_err());
    assert!(dead_entries(0, Some(Fault::FullPassResetsPosition)).is_err());
    assert!(lonely(0, true, Some(Fault::FailedStepEndsPass)).is_err());
    assert!(mixed(1, true, Some(Fault::WaitsByWallClock), 108_000).is_err());
}
