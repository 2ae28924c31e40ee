//! How long rows waited between expiry and deletion.

use serde::{Deserialize, Serialize};

use crate::base::plain::plain;
use crate::base::time::{Micros, DAY, HOUR, MILLISECOND as MS, MINUTE, SECOND};

/// Upper bounds. One more bucket takes the rest.
#[rustfmt::skip]
pub const BOUNDS: [Micros; 20] = [
    10 * MS, 25 * MS, 50 * MS, 100 * MS, 150 * MS, 250 * MS, 500 * MS, SECOND, 2 * SECOND, 5 * SECOND, 10 * SECOND,
    30 * SECOND, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY,
];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Histogram {
    counts: [u64; BOUNDS.len() + 1],
    max: Micros,
}

plain!(Histogram { counts, max });

impl Histogram {
    pub fn record(&mut self, delay: Micros, rows: u64) {
        self.counts[BOUNDS.partition_point(|&bound| bound < delay)] += rows;
        self.max = self.max.max(if rows > 0 { delay } else { 0 });
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.max = self.max.max(other.max);
    }

    /// What a sample stands for.
    pub fn scaled(self, weight: f64) -> Self {
        Self { counts: self.counts.map(|count| (count as f64 * weight).round() as u64), ..self }
    }

    pub fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn max(&self) -> Option<Micros> {
        (self.total() > 0).then_some(self.max)
    }

    /// Each bound with the rows at or under it.
    pub fn cumulative(&self) -> impl Iterator<Item = (Option<Micros>, u64)> + '_ {
        self.counts.iter().enumerate().scan(0, |sum, (bucket, count)| {
            *sum += count;
            Some((BOUNDS.get(bucket).copied(), *sum))
        })
    }

    /// Interpolated within the bucket.
    pub fn quantile(&self, fraction: f64) -> Option<Micros> {
        let (max, rank) = (self.max()?, fraction * self.total() as f64);
        let (mut low, mut below) = (0, 0);
        for (bound, upto) in self.cumulative() {
            let high = bound.unwrap_or(max).min(max);
            if upto as f64 >= rank {
                let part = (rank - below as f64) / (upto - below) as f64;
                return Some(low + (((high - low) as f64 * part) as Micros).min(high - low));
            }
            (low, below) = (high, upto);
        }
        Some(max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_fall_in_the_right_bucket() {
        let mut delays = Histogram::default();
        assert_eq!(delays.quantile(0.5), None);
        delays.record(20 * MS, 98);
        delays.record(Micros::MAX, 2);
        assert!((10 * MS..=25 * MS).contains(&delays.quantile(0.5).unwrap()));
        assert!(delays.quantile(0.99).unwrap() > 30 * DAY);
        assert_eq!(delays.cumulative().last(), Some((None, 100)));
    }
}
