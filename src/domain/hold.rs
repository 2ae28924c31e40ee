//! A hold: which expired rows it protects, and for how long.
//!
//! Rows are known by the transactions that wrote them and by their expiry times. Where that cannot be exact, as after a
//! rewrite, a hold covers more rows and never fewer.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::moment::Moment;
use super::status::Baseline;
use crate::base::time::{Micros, ALWAYS, DAY, HOUR, MINUTE, NEVER, SECOND, UNIX_EPOCH};

/// Finite, and before 1971: what a wrong unit or a zero date gives.
pub const ANCIENT: RangeInclusive<Micros> = ALWAYS + 1..=UNIX_EPOCH + 365 * DAY - 1;
pub const ANY_EXPIRY: RangeInclusive<Micros> = ALWAYS..=NEVER;

/// Past this many holds of one cause that only name rows, the closest two become one.
const MOST_ALIKE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Policy,
    Expression,
    Attach,
    Trigger,
    Update,
    Ancient,
    Clock,
    Recovery,
    /// It protects no row in the table, but those that were saved before a policy was changed or removed.
    Correction,
}

impl Cause {
    pub fn text(self) -> &'static str {
        match self {
            Self::Policy => "the policy is new or shorter",
            Self::Expression => "the expression of the policy's column has changed",
            Self::Attach => "a table with rows was attached",
            Self::Trigger => "the write trigger was disabled or missing",
            Self::Update => "one transaction made many live rows expired",
            Self::Ancient => "rows expire before 1971, which suggests a wrong unit or a zero date",
            Self::Clock => "the clock is far ahead of when the server was last seen running",
            Self::Recovery => "recovery stopped at a target",
            Self::Correction => "the policy was changed or removed",
        }
    }

    /// Whether it follows from a command about the table or its policy.
    pub fn is_asked_for(self) -> bool {
        matches!(self, Self::Policy | Self::Expression | Self::Attach | Self::Trigger | Self::Correction)
    }

    /// Whether it protects all existing rows, so that one such hold after another could keep a row for ever.
    fn can_recur(self) -> bool {
        !matches!(self, Self::Update | Self::Ancient | Self::Correction)
    }
}

/// Whether transaction id `earlier` was assigned before `later`.
pub fn precedes(earlier: u32, later: u32) -> bool {
    (earlier.wrapping_sub(later) as i32) < 0
}

/// What a stored row says of how it came to be.
#[derive(Clone, Copy)]
pub struct Origin {
    pub file: u32,
    pub xmin: u32,
    pub is_frozen: bool,
    pub is_updated: bool,
}

/// The rows of one table that some transactions wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub table: u32,
    /// The relfilenode. A rewrite may give rows other transaction ids, so in another file all rows are covered.
    pub file: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<u32>,
    pub before: u32,
}

impl Part {
    #[inline]
    pub fn covers(&self, row: Origin) -> bool {
        let is_before = precedes(row.xmin, self.before);
        row.file != self.file
            || self.from.map_or(is_before || row.is_frozen, |from| is_before && !precedes(row.xmin, from))
    }

    /// `other` is no older.
    fn widen(&mut self, other: Self) {
        if self.file != other.file {
            // No file has this number, so all rows are covered until the part is pointed at the right one.
            self.file = 0;
        }
        self.from = self.from.zip(other.from).map(|(a, b)| if precedes(a, b) { a } else { b });
        if precedes(self.before, other.before) {
            self.before = other.before;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// The new version is marked as one that an UPDATE wrote.
    Update,
    /// To another partition, where it looks like any inserted row.
    Move,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub cause: Cause,
    /// In the order of their tables. None covers the rows of every table under the policy, whoever wrote them.
    pub parts: Option<Vec<Part>>,
    pub expiries: RangeInclusive<Micros>,
    /// Such a hold takes over the rows of another when they get new versions.
    pub follows: Option<Change>,
    pub rows: Option<u64>,
    /// By the wall clock. A saved row names its hold by this and the cause.
    pub began: Micros,
    pub period: Micros,
    /// How long the server has run since it began, as of `at`. It does not age until `tidy` has found it committed.
    age: Micros,
    at: Option<Moment>,
    /// The age at which it stopped protecting, once that has been noticed.
    stopped: Option<Micros>,
    /// When that was by the wall clock, once its age no longer matters.
    closed: Option<Micros>,
    /// For a policy's hold, the last rule that deletion ran under.
    pub baseline: Option<Baseline>,
    /// The rule that it began under, if the policy has had a shorter one since.
    pub rule: Option<Baseline>,
}

impl Hold {
    /// It covers every row.
    pub fn new(cause: Cause, period: Micros, now: Moment) -> Self {
        Self {
            cause,
            parts: None,
            expiries: ANY_EXPIRY,
            follows: None,
            rows: None,
            began: now.wall,
            period,
            age: 0,
            at: None,
            stopped: None,
            closed: None,
            baseline: None,
            rule: None,
        }
    }

    pub fn ancient(now: Moment) -> Self {
        Self { expiries: ANCIENT, began: ALWAYS, ..Self::new(Cause::Ancient, NEVER, now) }
    }

    pub fn has_started(&self) -> bool {
        self.at.is_some() || self.closed.is_some()
    }

    /// None if it covers no row of the table, and Some(None) if it does not go by their writers.
    pub fn part_of(&self, table: u32) -> Option<Option<Part>> {
        match &self.parts {
            _ if self.cause == Cause::Correction => None,
            None => Some(None),
            Some(parts) => parts.binary_search_by_key(&table, |part| part.table).ok().map(|at| Some(parts[at])),
        }
    }

    pub fn add_part(&mut self, part: Part) {
        let parts = self.parts.get_or_insert_default();
        match parts.binary_search_by_key(&part.table, |part| part.table) {
            Ok(at) => parts[at].widen(part),
            Err(at) => parts.insert(at, part),
        }
    }

    /// Covers what its writers have written in these tables too, each of which comes with its file.
    pub fn spread(&mut self, tables: impl IntoIterator<Item = (u32, u32)>) {
        let widened = |mut all: Part, part| {
            all.widen(part);
            all
        };
        let Some(all) = self.parts.iter().flatten().copied().reduce(widened) else { return };
        for (table, file) in tables {
            let file = self.part_of(table).flatten().map_or(file, |part| part.file);
            self.add_part(Part { table, file, ..all });
        }
    }

    pub fn add_expiry(&mut self, expiry: Micros) {
        self.expiries = expiry.min(*self.expiries.start())..=expiry.max(*self.expiries.end());
    }

    fn full_length(&self, max_delay: Micros) -> Micros {
        match self.cause {
            Cause::Ancient | Cause::Clock | Cause::Recovery => self.period.min(max_delay),
            _ => self.period,
        }
    }

    fn age(&self, now: Moment) -> Micros {
        self.age + self.at.map_or(0, |at| now.run_since(at))
    }

    /// Not positive once it has ended.
    pub fn left(&self, now: Moment, max_delay: Micros) -> Micros {
        match (self.closed, self.stopped) {
            (Some(closed), _) => (closed - now.wall).min(0),
            (None, Some(stopped)) => (stopped - self.age(now)).min(0),
            (None, None) => self.full_length(max_delay) - self.age(now),
        }
    }

    pub fn is_running(&self, now: Moment, max_delay: Micros) -> bool {
        self.left(now, max_delay) > 0
    }

    /// No later hold keeps a row that had expired by the first instant for longer than the second says.
    pub fn limit(&self, now: Moment, max_delay: Micros) -> Option<(Micros, Micros)> {
        let length = self.full_length(max_delay);
        (self.cause.can_recur() && self.closed.is_none())
            .then(|| (self.began.saturating_add(length), length.max(max_delay) - self.age(now)))
    }

    /// It stops protecting, and still counts towards the limit of a hold that follows at once.
    pub fn stop(&mut self, now: Moment, max_delay: Micros) {
        self.stopped.get_or_insert(self.age(now).min(self.full_length(max_delay)));
    }

    pub fn close(&mut self, now: Moment, max_delay: Micros) {
        self.stop(now, max_delay);
        self.closed.get_or_insert(now.wall + self.left(now, max_delay));
    }

    /// How often its age is stored. A crash or a failover prolongs it by up to this much.
    fn saving_gap(&self, max_delay: Micros) -> Micros {
        (self.full_length(max_delay) / 10).clamp(SECOND, 5 * MINUTE)
    }

    /// `other` is no older.
    fn absorb(&mut self, other: Self, now: Moment) {
        self.period = self.period.max(other.period.saturating_add(self.age(now) - other.age(now)));
        (self.began, self.closed) = (self.began.min(other.began), self.closed.max(other.closed));
        self.rows = self.rows.zip(other.rows).map(|(a, b)| a + b);
        [*other.expiries.start(), *other.expiries.end()].into_iter().for_each(|expiry| self.add_expiry(expiry));
        other.parts.into_iter().flatten().for_each(|part| self.add_part(part));
    }
}

/// What `tidy` has found.
#[derive(Debug, PartialEq, Eq)]
pub struct Tidied {
    pub ended: Vec<Cause>,
    /// How soon to do it again.
    pub again_in: Micros,
}

/// Stores a policy's holds' ages, ends those that have run out, and keeps their number small. `more_to_come` says that a
/// hold which is not among them is running.
pub fn tidy(holds: &mut Vec<Hold>, now: Moment, max_delay: Micros, more_to_come: bool) -> Tidied {
    let mut tidied = Tidied { ended: Vec::new(), again_in: NEVER };
    let is_chain = more_to_come || holds.iter().any(|hold| hold.cause.can_recur() && hold.is_running(now, max_delay));
    for hold in holds.iter_mut().filter(|hold| hold.closed.is_none()) {
        let (left, gap) = (hold.left(now, max_delay), hold.saving_gap(max_delay));
        if left <= 0 {
            tidied.ended.extend((hold.stopped.is_none() && hold.follows.is_none()).then_some(hold.cause));
            hold.stop(now, max_delay);
            if !is_chain || !hold.cause.can_recur() || -left > max_delay.saturating_mul(2).max(HOUR) {
                hold.close(now, max_delay);
                continue;
            }
        }
        let saved_at = hold.at.filter(|&at| now.boot == at.boot && now.run_since(at) < gap).unwrap_or_else(|| {
            (hold.age, hold.at) = (hold.age(now), Some(now));
            now
        });
        tidied.again_in = tidied.again_in.min(gap - now.run_since(saved_at)).min(if left > 0 { left } else { NEVER });
    }

    // A closed hold only says when its rows became due. One for ancient rows says that they are accepted.
    let mut has_ancient = false;
    holds.retain(|hold| match hold.cause {
        Cause::Ancient => !std::mem::replace(&mut has_ancient, true),
        _ => hold.closed.is_none_or(|closed| (now.wall - closed).abs() < max_delay.max(HOUR)),
    });
    for is_closed in [false, true] {
        let is_alike = |hold: &mut Hold| {
            hold.cause == Cause::Update && hold.follows.is_none() && hold.closed.is_some() == is_closed
        };
        if holds.iter_mut().filter_map(|hold| is_alike(hold).then_some(())).count() > MOST_ALIKE {
            let alike = holds.extract_if(.., is_alike).collect();
            holds.extend(merge(alike, now));
        }
    }
    tidied
}

/// Merges the holds that are close in age, so that at most `MOST_ALIKE` are left.
fn merge(mut holds: Vec<Hold>, now: Moment) -> Vec<Hold> {
    let since = |hold: &Hold| hold.closed.map_or(hold.age(now), |closed| now.wall - closed);
    holds.sort_by_key(|hold| -since(hold));
    let reach = holds.iter().map(since).max().unwrap_or(0) / (MOST_ALIKE as Micros / 2) + 1;
    let mut merged: Vec<(Micros, Hold)> = Vec::new();
    for hold in holds {
        match merged.last_mut() {
            Some((first, older))
                if *first - since(&hold) < reach && older.period < hold.period.saturating_add(reach) =>
            {
                older.absorb(hold, now)
            }
            _ => merged.push((since(&hold), hold)),
        }
    }
    merged.into_iter().map(|(_, hold)| hold).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(boot: i64, uptime: Micros, wall: Micros) -> Moment {
        Moment { wall, boot, uptime, timeline: 1 }
    }

    #[test]
    fn only_time_that_the_server_has_run_counts() {
        let mut holds = vec![Hold::new(Cause::Policy, 10 * MINUTE, at(1, 0, 0))];
        tidy(&mut holds, at(1, HOUR, 0), DAY, false);
        assert_eq!(holds[0].left(at(1, HOUR + MINUTE, 365 * DAY), DAY), 9 * MINUTE);
        assert_eq!(tidy(&mut holds, at(1, HOUR + 4 * MINUTE, 0), DAY, false).again_in, MINUTE);
        assert_eq!(holds[0].left(at(2, MINUTE, 7 * DAY), DAY), 5 * MINUTE);
        let tidied = tidy(&mut holds, at(2, 6 * MINUTE, 7 * DAY), DAY, false);
        assert_eq!(tidied, Tidied { ended: vec![Cause::Policy], again_in: NEVER });
        assert!(!holds[0].is_running(at(3, 0, 0), DAY));
    }

    #[test]
    fn a_hold_every_second_stays_a_few_holds_that_end_in_time() {
        let mut holds = Vec::new();
        let row = |second: Micros| Origin { file: 1, xmin: 10 + second as u32, is_frozen: false, is_updated: true };
        for second in 0..5000 {
            let now = at(1, second * SECOND, second * SECOND);
            let mut hold = Hold::new(Cause::Update, 10 * MINUTE, now);
            hold.add_part(Part { table: 1, file: 1, from: Some(row(second).xmin), before: row(second).xmin + 1 });
            holds.push(hold);
            tidy(&mut holds, now, DAY, false);
            let is_held = |second| {
                let running = holds.iter().filter(|hold| hold.is_running(now, DAY));
                running.filter_map(|hold| hold.part_of(1)?).any(|part| part.covers(row(second)))
            };
            assert!(holds.len() <= 3 * MOST_ALIKE, "{} at {second}", holds.len());
            assert!(is_held((second - 599).max(0)) && is_held(second), "{second}");
            assert!(second < 900 || !is_held(second - 900), "{second}");
        }
    }

    /// pg_upgrade carries this text, so every later release must read it.
    #[test]
    fn format_2_is_read_and_written_whole() {
        let stored = concat!(
            r#"{"cause":"update","parts":[{"table":1,"file":2,"from":3,"before":4}],"expiries":{"start":5,"end":6},"#,
            r#""follows":"move","rows":7,"began":8,"period":9,"age":10,"at":{"wall":11,"boot":12,"uptime":13,"#,
            r#""timeline":14},"stopped":15,"closed":16,"baseline":null,"rule":null}"#
        );
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Hold>(stored).unwrap()).unwrap(), stored);
    }
}
