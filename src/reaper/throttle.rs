//! Measures the server's load, and decides when a policy may have its next batch and how large that is.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use super::roster::Family;
use crate::base::time::{Micros, MILLISECOND, NEVER, SECOND};
use crate::catalog::health;
use crate::domain::course::Now;
use crate::domain::pacing::{self, Average, Budget, Limit, Load, Pace, Urgency, Usage};
use crate::pg::load::Demand;
use crate::pg::{clock, load, sql, xact, Oid};
use crate::settings;
use crate::shared::{caps, slot, table};

const SAMPLE_GAP: Micros = 10 * MILLISECOND;
/// A wait that depends on the load is looked at again this soon, so that it ends when the load does.
const RECONSIDER: Micros = 100 * MILLISECOND;

pub struct Throttle {
    cores: f64,
    load: Load,
    demand: Demand,
    busy: Average,
    wal_share: Average,
    sampled_at: Micros,
    /// The WAL that users had written by then.
    sampled_wal: i64,
    /// Grows with the number of backends, so that measuring stays a small part of the time.
    sample_gap: Micros,
    /// Until then the load is not known.
    first_sample_at: Micros,
    lag_sampled_at: Micros,
    /// The last batch on the share that tables have in common.
    last: Usage,
    /// In this round a table has had to wait for that share, and a batch on another has run since. The table that follows
    /// such a batch would otherwise always be the one to find the wait over.
    has_waiter: bool,
    is_reserved: bool,
}

fn users_wal() -> i64 {
    load::wal_position() as i64 - caps::get().reaper_wal.load(SeqCst)
}

impl Throttle {
    pub fn new(now: Micros) -> Self {
        let mut demand = Demand::default();
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
        demand.measure(NEVER, slot::is_ours);
        Self {
            demand,
            sample_gap: SAMPLE_GAP,
            cores,
            load: Load::default(),
            first_sample_at: now + SAMPLE_GAP,
            busy: Average::default(),
            wal_share: Average::default(),
            sampled_at: now,
            sampled_wal: users_wal(),
            lag_sampled_at: 0,
            last: Usage::default(),
            has_waiter: false,
            is_reserved: false,
        }
    }

    pub fn begin_round(&mut self) {
        (self.has_waiter, self.is_reserved) = (false, false);
    }

    fn sample(&mut self, now: Micros) -> Load {
        if now - self.sampled_at >= self.sample_gap {
            let busy = self.demand.measure(now - self.sampled_at, slot::is_ours);
            self.sample_gap = SAMPLE_GAP.max((clock::steady() - now) * 200);
            self.load.cpu = self.busy.observe(busy / self.cores, now);
            let (wal, cap) = (users_wal(), settings::max_wal_bytes_per_second());
            let rate = (wal - self.sampled_wal) as f64 * 1e6 / (now - self.sampled_at) as f64;
            self.load.wal = self.wal_share.observe(if cap > 0 { rate / cap as f64 } else { 0.0 }, now);
            self.sampled_at = now;
            self.sampled_wal = wal;
        }
        if now - self.lag_sampled_at >= SECOND / 2 {
            self.lag_sampled_at = now;
            let limit = settings::MAX_REPLICA_LAG.get();
            self.load.replica_lag = if limit > 0 && load::has_replicas() { replica_lag() / limit as f64 } else { 0.0 };
        }
        self.load
    }

    /// The next batch's budget, or until when to wait and why.
    pub fn admit(
        &mut self,
        family: &Family,
        urgency: Urgency,
        Now { wall, steady: now }: Now,
    ) -> Result<(Budget, Option<Limit>), (Micros, Option<Limit>)> {
        let options = &family.policy.options;
        if let Some(wait) = family.hours.as_ref().and_then(|(hours, zone)| health::closed_for(hours, zone, wall)) {
            return Err((now + wait, Some(Limit::ActiveHours)));
        }
        if options.yield_to_load() && now < self.first_sample_at {
            return Err((self.first_sample_at, None));
        }
        let lateness = urgency.late_by as f64 / options.delay_limit().max(1) as f64;
        let load = if options.yield_to_load() { self.sample(now) } else { self.load };
        let common = Pace::under(load, 0.0, 0.0);
        let pace = if options.yield_to_load() { Pace::under(load, lateness, urgency.duty) } else { Pace::FULL };
        let (is_contended, has_own_share) = (options.yield_to_load() && common != Pace::FULL, pace != common);
        let last = if has_own_share { urgency.last } else { self.last };
        let rested_at = last.finished + pace.rest(last.finished - last.started);

        let (table_rate, cluster_rate, wal_rate) = (
            options.max_rows_per_second(),
            settings::MAX_ROWS_PER_SECOND.get().into(),
            settings::max_wal_bytes_per_second(),
        );
        let waits = [
            (table_rate > 0).then_some((family.ready_at, Limit::TableRate)),
            (cluster_rate > 0).then(|| (caps::get().rows_ready_at.load(SeqCst), Limit::ClusterRate)),
            (wal_rate > 0).then(|| (caps::get().wal_ready_at.load(SeqCst), Limit::WalRate)),
            pace.limit.map(|limit| (rested_at.min(now + RECONSIDER), limit)),
        ];
        if let Some(wait) = waits.into_iter().flatten().filter(|wait| wait.0 > now).max_by_key(|wait| wait.0) {
            self.has_waiter |= !has_own_share && rested_at > now;
            return Err((wait.0, Some(wait.1)));
        }
        if pace.limit.is_some() && !has_own_share && self.is_reserved {
            return Err((now, pace.limit));
        }
        let rows = pacing::per_batch(table_rate).min(pacing::per_batch(cluster_rate)) as usize;
        let rows = rows.min(pace.max_rows()).min(options.batch_size() as usize).max(1);
        let capped = waits.into_iter().flatten().any(|wait| Some(wait.1) == family.throttled_by);
        Ok((
            Budget {
                time: pace.batch_time(),
                rows,
                wal_bytes: pacing::per_batch(wal_rate),
                is_contended,
                has_own_share,
            },
            family.throttled_by.filter(|_| capped),
        ))
    }

    pub fn charge(&mut self, family: &mut Family, budget: Budget, usage: Usage) {
        let share = |ready_at: &AtomicI64, amount, rate| {
            let _always_ok =
                ready_at.fetch_update(SeqCst, SeqCst, |at| Some(pacing::charge(at, usage.started, amount, rate)));
        };
        family.ready_at =
            pacing::charge(family.ready_at, usage.started, usage.rows, family.policy.options.max_rows_per_second());
        share(&caps::get().rows_ready_at, usage.rows, settings::MAX_ROWS_PER_SECOND.get().into());
        share(&caps::get().wal_ready_at, usage.wal_bytes, settings::max_wal_bytes_per_second());
        caps::get().reaper_wal.fetch_add(usage.wal_bytes as i64, SeqCst);
        if budget.has_own_share {
            self.is_reserved = self.has_waiter;
        } else {
            self.last = usage;
        }
    }
}

/// In microseconds. A standby that has replayed all it was sent may still report its last lag for a while.
fn replica_lag() -> f64 {
    let query = "SELECT extract(epoch FROM max(replay_lag)) * 1e6 FROM pg_stat_replication WHERE replay_lsn < sent_lsn";
    // A lag that cannot be measured is taken for too much, until the next try.
    xact::run(|| Ok(sql::run(query)))
        .inspect_err(|failure| table::complain(Oid::INVALID, "measure the replicas' lag", failure))
        .map_or(f64::INFINITY, |lags| lags.first().map_or(0.0, |lag| lag.parse().unwrap_or(f64::INFINITY)))
}
