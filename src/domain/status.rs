//! What is known about a policy in this database only: whether deletion is switched on, and set-up work.
//!
//! A dump does not carry it, which is why a restored policy is paused.

use serde::{Deserialize, Serialize};

use super::inputs::Inputs;
use super::moment::Moment;
use super::rule::Rule;
use crate::base::time::Micros;

const OPERATIONS_KEPT: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    Requested,
    Restored,
    Subscribed,
}

/// A rule with its columns by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    pub rule: Rule,
    pub columns: Inputs<String>,
}

/// The hold of a new rule, until its rows have been counted and it joins the other holds. It covers every row. Before
/// ALTER EXTENSION UPDATE there is no place for those, and it runs here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleHold {
    pub period: Micros,
    /// The last rule that deletion ran under.
    pub baseline: Option<Baseline>,
    #[serde(default)]
    pub began: Micros,
    /// None until the rows have been counted.
    pub until: Option<Micros>,
    pub rows: u64,
}

impl RuleHold {
    pub fn is_running(&self, now: Micros) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Index,
    Count,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    pub id: i64,
    pub action: Action,
    pub started_at: Micros,
    pub finished_at: Option<Micros>,
    pub rows: u64,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Changes whenever the reaper should forget what it knows about the table.
    pub revision: Micros,
    pub paused: Option<Pause>,
    pub hold: Option<RuleHold>,
    /// Deletion waits for the unfinished operations.
    pub creating: bool,
    pub failure: Option<String>,
    pub operations: Vec<Operation>,
    /// The pglogical subscriptions that were there at `ttl.resume`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepted_subscriptions: Vec<u32>,
    /// When the policy was first set, or last resumed. Its owner has accepted what the clock said then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_clock: Option<Moment>,
}

impl Status {
    pub fn restored() -> Self {
        Self { paused: Some(Pause::Restored), ..Self::default() }
    }

    pub fn hold_at(&self, now: Micros) -> Option<&RuleHold> {
        self.hold.as_ref().filter(|hold| hold.is_running(now))
    }

    /// Starts the hold's period, or drops the hold if no row needs it.
    pub fn counted(&mut self, at_stake: u64, now: Micros) {
        self.hold = self.hold.take().filter(|_| at_stake > 0).map(|hold| RuleHold {
            until: Some(now.saturating_add(hold.period)),
            rows: at_stake,
            ..hold
        });
    }

    pub fn next_operation(&self) -> Option<&Operation> {
        self.operations.iter().find(|operation| operation.finished_at.is_none())
    }

    pub fn enqueue(&mut self, action: Action, rows: u64, now: Micros) {
        self.withdraw(action);
        let id = self.operations.iter().map(|operation| operation.id + 1).fold(now, i64::max);
        self.operations.push(Operation { id, action, started_at: now, finished_at: None, rows, error: None });
        while self.operations.len() > OPERATIONS_KEPT {
            let oldest = self.operations.iter().position(|operation| operation.finished_at.is_some());
            self.operations.remove(oldest.unwrap_or(0));
        }
    }

    /// Forgets unfinished work of one kind.
    pub fn withdraw(&mut self, action: Action) {
        self.operations.retain(|operation| operation.action != action || operation.finished_at.is_some());
        self.creating &= self.next_operation().is_some();
    }

    pub fn finish(&mut self, id: i64, outcome: Result<u64, String>, now: Micros) {
        let Some(operation) = self.operations.iter_mut().find(|operation| operation.id == id) else { return };
        operation.finished_at = Some(now);
        match outcome {
            Ok(rows) => operation.rows = rows,
            Err(error) => {
                operation.error = Some(error.clone());
                self.failure = Some(error);
            }
        }
        self.creating &= self.next_operation().is_some();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_bounded_and_keeps_unfinished_work() {
        let mut status = Status::default();
        status.enqueue(Action::Index, 0, 0);
        for _ in 0..20 {
            status.enqueue(Action::Count, 0, 0);
            status.finish(status.operations.last().unwrap().id, Ok(1), 1);
        }
        assert_eq!(status.operations.len(), OPERATIONS_KEPT);
        assert_eq!(status.next_operation().unwrap().action, Action::Index);
    }

    /// pg_upgrade carries this text, so every later release must read it.
    #[test]
    fn format_1_is_read_and_written_whole() {
        let stored = concat!(
            r#"{"revision":1,"paused":"subscribed","hold":{"period":2,"baseline":{"rule":{"kind":"expire_after"},"#,
            r#""columns":["_ts"]},"next_xid":3,"until":4,"rows":5},"creating":true,"failure":"f","operations":"#,
            r#"[{"id":6,"action":"index","started_at":7,"finished_at":8,"rows":9,"error":"e"}]}"#
        );
        let written = serde_json::to_string(&serde_json::from_str::<Status>(stored).unwrap()).unwrap();
        // A hold that runs in a status covers every row, whoever wrote it.
        assert_eq!(written, stored.replace(r#""next_xid":3"#, r#""began":0"#));
    }
}
