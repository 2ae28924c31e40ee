//! How fast the reaper may go: fixed caps, spare capacity and the size of a batch.

use crate::base::plain::plain;
use crate::base::time::{Micros, MILLISECOND, SECOND};

/// What a batch should cost on an idle server.
pub const BATCH_TIME: Micros = 50 * MILLISECOND;
/// And on a saturated one, where a user's query may have to queue behind it.
const SHORT_BATCH_TIME: Micros = MILLISECOND;
/// The share of one core that the reaper keeps on a saturated server.
const LEAST_DUTY: f64 = 0.01;
/// While a replica lags, one batch of this many rows goes out each second.
const TRICKLE_ROWS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    TableRate,
    ClusterRate,
    WalRate,
    BusyBackends,
    ReplicaLag,
    ActiveHours,
}

impl Limit {
    pub fn name(self) -> &'static str {
        match self {
            Self::TableRate => "max_rows_per_second",
            Self::ClusterRate => "ttl.max_rows_per_second",
            Self::WalRate => "ttl.max_wal_rate",
            Self::BusyBackends => "busy_backends",
            Self::ReplicaLag => "ttl.max_replica_lag",
            Self::ActiveHours => "active_hours",
        }
    }
}

/// When a cap of `rate` a second allows more, after work that began at `started` used `amount`.
///
/// A late start is made up for by at most one batch, so the cap holds on average and idle time earns no burst.
pub fn charge(ready_at: Micros, started: Micros, amount: u64, rate: i64) -> Micros {
    if rate <= 0 {
        return ready_at.min(started);
    }
    ready_at.max(started - BATCH_TIME).saturating_add((amount as f64 * 1e6 / rate as f64) as Micros)
}

/// How much of a capped thing one batch may use.
pub fn per_batch(rate: i64) -> f64 {
    if rate <= 0 {
        f64::INFINITY
    } else {
        rate as f64 * BATCH_TIME as f64 / 1e6
    }
}

/// A moving average of a share of some capacity. It follows a rise within a batch or two, and a fall in about a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Average {
    value: f64,
    at: Option<Micros>,
}

impl Average {
    pub fn observe(&mut self, sample: f64, now: Micros) -> f64 {
        let memory = if sample > self.value { BATCH_TIME } else { SECOND / 2 };
        let keep = self.at.map_or(0.0, |at| (-((now - at).max(0) as f64) / memory as f64).exp());
        // Past the whole capacity, more would only take longer to forget.
        let sample = sample.min(1.5);
        *self = Self { value: self.value * keep + sample * (1.0 - keep), at: Some(now) };
        self.value
    }
}

/// What the server's users are doing. 1 is the whole capacity, or the configured limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub cpu: f64,
    pub wal: f64,
    pub replica_lag: f64,
}

/// The share of its time that a worker may spend on a table, and why it is not all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    duty: f64,
    pub limit: Option<Limit>,
}

fn ramp(value: f64, from: f64, to: f64) -> f64 {
    ((value - from) / (to - from)).clamp(0.0, 1.0)
}

impl Pace {
    pub const FULL: Self = Self { duty: 1.0, limit: None };

    /// `lateness` is the oldest overdue row's age as a share of `max_delay`. `needed` is the duty that keeps the backlog
    /// from growing.
    pub fn under(load: Load, lateness: f64, needed: f64) -> Self {
        let spare = |used: f64, from, to| LEAST_DUTY.powf(ramp(used, from, to));
        let (duty, limit) = [
            (spare(load.cpu, 0.5, 0.9), Limit::BusyBackends),
            (spare(load.wal, 0.5, 1.0), Limit::WalRate),
            (if load.replica_lag > 1.0 { 0.0 } else { 1.0 }, Limit::ReplicaLag),
        ]
        .into_iter()
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .expect("three candidates");
        let duty = duty.max(ramp(lateness, 0.5, 0.9)).max(needed.min(1.0));
        Self { duty, limit: (duty < 1.0).then_some(limit) }
    }

    /// How long to rest after work that took `cost`.
    pub fn rest(self, cost: Micros) -> Micros {
        if self.duty < LEAST_DUTY / 2.0 {
            SECOND.max(cost * 100)
        } else {
            (cost as f64 * (1.0 / self.duty - 1.0)) as Micros
        }
    }

    pub fn batch_time(self) -> Micros {
        SHORT_BATCH_TIME.max((BATCH_TIME as f64 * self.duty) as Micros)
    }

    pub fn max_rows(self) -> usize {
        if self.duty < LEAST_DUTY / 2.0 {
            TRICKLE_ROWS
        } else {
            usize::MAX
        }
    }
}

/// What one batch may use.
#[derive(Clone, Copy)]
pub struct Budget {
    pub time: Micros,
    pub rows: usize,
    pub wal_bytes: f64,
    /// The server's load gives a reason to yield.
    pub is_contended: bool,
    /// The table goes faster all the same, so the batch does not count against those that do yield.
    pub has_own_share: bool,
}

/// A table's reasons not to yield.
#[derive(Clone, Copy)]
pub struct Urgency {
    /// How long ago its oldest row became due.
    pub late_by: Micros,
    /// What it takes to keep up.
    pub duty: f64,
    /// Its own last batch.
    pub last: Usage,
}

/// What one batch has used.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub started: Micros,
    pub finished: Micros,
    pub rows: u64,
    pub wal_bytes: u64,
    /// The time that it took to put rows in order which later batches are to delete.
    pub invested: Micros,
}

/// What a table's rows have cost so far, from which the next batch is sized.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowCost {
    micros: f64,
    wal_bytes: f64,
    /// The largest batch that has gone well. Nothing is known about triggers before they run, so it starts at none.
    proven: u64,
    /// What the cheapest batch took. That much may be due to a statement trigger, however few the rows.
    least: Micros,
}

plain!(RowCost { micros, wal_bytes, proven, least });

impl RowCost {
    pub fn observe(&mut self, rows: usize, cost: Micros, wal_bytes: u64) {
        if rows > 0 {
            self.micros = cost as f64 / rows as f64;
            self.wal_bytes = wal_bytes as f64 / rows as f64;
            self.least = if self.proven == 0 { cost } else { self.least.min(cost) };
            self.proven = self.proven.max(rows as u64);
        }
    }

    /// The rows that fit in `time` and in `wal_bytes`, or before anything is known, `first`.
    pub fn batch(&self, time: Micros, wal_bytes: f64, first: usize) -> usize {
        let time = time.max((2 * self.least).min(5 * BATCH_TIME));
        let fit = (time as f64 / self.micros).min(wal_bytes / self.wal_bytes);
        (fit as usize).min(first.max(self.proven as usize * 8)).max(1)
    }
}

/// How fast a table's rows expire, and what deleting them takes. It is measured while a pass is slow to finish, by a
/// sample of the rows that have expired since that began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inflow {
    /// These are sums in which older terms count for less.
    expired: f64,
    window: f64,
    deleted: f64,
    effort: f64,
    sampled_at: Micros,
}

plain!(Inflow { expired, window, deleted, effort, sampled_at });

impl Inflow {
    pub fn is_sample_due(&self, pass_began: Micros, now: Micros) -> bool {
        now - self.sampled_at.max(pass_began) >= SECOND
    }

    pub fn observe_sample(&mut self, expired: f64, window: Micros, now: Micros) {
        let keep = (-((now - self.sampled_at) as f64) / (10 * SECOND) as f64).exp();
        (self.expired, self.window) = (self.expired * keep + expired, self.window * keep + window as f64);
        self.sampled_at = now;
    }

    pub fn observe_step(&mut self, deleted: usize, effort: Micros) {
        (self.deleted, self.effort) = (self.deleted * 0.95 + deleted as f64, self.effort * 0.95 + effort as f64);
    }

    /// The duty that deletes rows twice as fast as they expire, so that a backlog also shrinks.
    pub fn needed_duty(&self) -> f64 {
        2.0 * self.expired / self.window.max(1.0) * self.effort / self.deleted.max(1.0)
    }
}

/// The duty that queries have earned by passing over this many hidden rows. That is load which only deleting can end, so
/// the reaper may take five times what they spend on it, at about 0.1 µs a row.
pub fn duty_for_readers(hidden_rows: u64, elapsed: Micros) -> f64 {
    0.5 * hidden_rows as f64 / elapsed.max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A worker with an endless backlog for ten seconds: rows a second, and its longest batch.
    fn simulate(row_cost: Micros, rate: i64, load: Load, lateness: f64) -> (f64, Micros) {
        let (mut now, mut ready_at, mut rows, mut longest, mut cost) = (0, 0, 0, 0, RowCost::default());
        while now < 10 * SECOND {
            let pace = Pace::under(load, lateness, 0.0);
            let batch = cost.batch(pace.batch_time(), f64::INFINITY, 1).min(pace.max_rows());
            let batch = batch.min(per_batch(rate) as usize).max(1);
            let took = 100 + batch as Micros * row_cost;
            cost.observe(batch, took, 0);
            ready_at = charge(ready_at, now, batch as u64, rate);
            // Every sleep overshoots.
            now = ready_at.max(now + took + pace.rest(took)) + 700;
            (rows, longest) = (rows + batch, longest.max(took));
        }
        (rows as f64 * 1e6 / now as f64, longest)
    }

    const SATURATED: Load = Load { cpu: 1.5, wal: 0.0, replica_lag: 0.0 };

    #[test]
    fn a_cap_holds_whatever_the_lateness() {
        for rate in [3, 50, 2_000, 100_000] {
            let (achieved, _) = simulate(1, rate, SATURATED, 5.0);
            assert!((achieved / rate as f64 - 1.0).abs() < 0.03, "{achieved} at a cap of {rate}");
        }
    }

    #[test]
    fn batches_take_about_fifty_milliseconds_whatever_a_row_costs() {
        for row_cost in [1, 40, 3_000, 20_000] {
            let (_, longest) = simulate(row_cost, 0, Load::default(), 0.0);
            assert!((35 * MILLISECOND..=55 * MILLISECOND).contains(&longest), "{longest} at {row_cost} a row");
        }
    }

    #[test]
    fn a_fixed_cost_does_not_shrink_batches_to_one_row() {
        let mut cost = RowCost::default();
        for _ in 0..30 {
            let rows = cost.batch(BATCH_TIME, f64::INFINITY, 1);
            cost.observe(rows, 2 * BATCH_TIME + 10 * rows as Micros, 0);
        }
        assert!((5_000..=10_100).contains(&cost.batch(BATCH_TIME, f64::INFINITY, 1)));
    }

    #[test]
    fn it_yields_to_each_kind_of_load_until_rows_are_late() {
        let (idle, _) = simulate(1, 0, Load::default(), 0.0);
        let lagging = Load { replica_lag: 2.0, ..Load::default() };
        let writing = Load { wal: 1.0, ..Load::default() };
        for (load, limit) in [(SATURATED, Limit::BusyBackends), (lagging, Limit::ReplicaLag), (writing, Limit::WalRate)]
        {
            assert_eq!(Pace::under(load, 0.0, 0.0).limit, Some(limit));
            let [early, nearing, late] = [0.4, 0.7, 0.95].map(|lateness| simulate(1, 0, load, lateness).0);
            assert!(early > 0.0 && early < idle * 0.011, "{early} against {idle}");
            assert!(nearing > idle * 0.4 && nearing < idle * 0.6);
            assert_eq!(late, idle);
        }
    }

    #[test]
    fn the_average_rises_within_two_batches_and_falls_within_two_seconds() {
        let mut busy = Average::default();
        busy.observe(0.0, -2 * BATCH_TIME);
        assert!(busy.observe(1.2, 0) > 1.0);
        let cpu = (1..=20).map(|step| busy.observe(0.0, step * 100 * MILLISECOND)).last().unwrap();
        assert_eq!(Pace::under(Load { cpu, ..Load::default() }, 0.0, 0.0), Pace::FULL);
    }
}
