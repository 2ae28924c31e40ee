//! Why a policy is not deleting, or not as it should. `ttl.policies` and `ttl.check` both go by this.

use crate::base::error::rows;
use crate::base::time::{Micros, SECOND};
use crate::domain::hold::Cause;
use crate::domain::rule::Rule;
use crate::domain::status::{Pause, Status};

/// Tables are named as SQL would name them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// With the error's message, as are the next two.
    Unreadable(String),
    SetUpFailed(String),
    NoArchive(String),
    NoWriteTrigger {
        table: String,
        stamps: bool,
    },
    NoIndex {
        table: String,
    },
    /// With the argument or option that names it.
    NoZone {
        cause: String,
        argument: &'static str,
    },
    Off,
    Paused(Pause),
    Creating,
    Held {
        cause: Cause,
        rows: Option<u64>,
        left: Micros,
    },
}

impl Reason {
    /// As far as the status tells. None for a policy under which rows are deleted.
    pub fn of(status: &Status, rule: &Rule) -> Option<Self> {
        if let Some(failure) = &status.failure {
            Some(Self::SetUpFailed(failure.clone()))
        } else if rule.is_off() {
            Some(Self::Off)
        } else if let Some(pause) = status.paused {
            Some(Self::Paused(pause))
        } else {
            status.creating.then_some(Self::Creating)
        }
    }

    /// `ttl.policies.state`
    pub fn state(&self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Paused(_) => "paused",
            Self::Creating => "creating",
            Self::Held { .. } => "held",
            _ => "needs_repair",
        }
    }

    /// `ttl.policies.state_reason`
    pub fn text(&self) -> String {
        match self {
            Self::Unreadable(cause) => format!("{cause}; upgrade pg_ttl, or call ttl.disable()"),
            Self::SetUpFailed(cause) => format!("set-up failed: {cause}; remove the cause and call ttl.resume()"),
            Self::NoArchive(cause) => {
                format!("{cause}, so nothing is deleted; create it, or change it with ttl.configure() or ttl.reset()")
            }
            Self::NoWriteTrigger { table, stamps } => {
                let effect = if *stamps {
                    "writes are not stamped and nothing is deleted"
                } else {
                    "expired rows keep their keys"
                };
                format!("the write trigger on {table} is disabled or missing, so {effect}; ttl.resume() restores it")
            }
            Self::NoIndex { table } => {
                format!(
                    "the expiry index of {table} is gone, so the table is swept instead; ttl.resume() builds it again"
                )
            }
            Self::NoZone { cause, argument } => {
                format!("{cause}, so nothing is deleted; install the zone, or change {argument}")
            }
            Self::Off => "default_ttl is NULL".to_owned(),
            Self::Paused(pause) => {
                let cause = match pause {
                    Pause::Requested => "paused by ttl.pause()",
                    Pause::Restored => "restored from a dump",
                    Pause::Subscribed => "a subscription writes the table",
                };
                format!("{cause}; ttl.resume() starts deletion")
            }
            Self::Creating => "existing rows are being indexed and counted; see ttl.operations".to_owned(),
            Self::Held { cause, rows: count, left } => {
                let seconds = (left + SECOND - 1) / SECOND;
                let count = count.map_or("rows".to_owned(), rows);
                format!(
                    "{count} at stake, because {}; they are kept for {seconds} s, or until ttl.resume()",
                    cause.text()
                )
            }
        }
    }

    /// The `problem` and the `fix` of `ttl.check`, unless this passes by itself or is as the owner wants it. `table` is
    /// the policy's, as a literal.
    pub fn problem(&self, table: &str) -> Option<(&'static str, String)> {
        let resume = format!("SELECT ttl.resume({table});");
        match self {
            Self::Off | Self::Creating => None,
            Self::Held { cause, .. } => Some((
                if cause.is_asked_for() { "hold" } else { "unexpected_hold" },
                format!("Undo the mistake, if it is one, and then: {resume}"),
            )),
            Self::Paused(Pause::Restored) => Some(("restored", resume)),
            Self::Unreadable(_) => Some((self.state(), format!("Upgrade pg_ttl, or SELECT ttl.disable({table});"))),
            Self::NoZone { argument, .. } => {
                Some((self.state(), format!("Install the time zone, or change {argument} of {table}.")))
            }
            Self::NoArchive(_) => Some((self.state(), format!("SELECT ttl.configure({table}, archive_table => ...);"))),
            Self::Paused(_) | Self::SetUpFailed(_) | Self::NoWriteTrigger { .. } | Self::NoIndex { .. } => {
                Some((self.state(), resume))
            }
        }
    }
}
