//! A policy as it is stored: versioned JSON. Its columns are kept beside it, where PostgreSQL tracks them.

use serde::{Deserialize, Serialize};

use super::rule::{Kind, Rule};
use crate::base::error::{Code, Error, Result};
use crate::base::time::{Micros, SECOND};

const FORMAT: u32 = 1;
pub const DEFAULT_MAX_DELAY: i64 = 24 * 3600;
pub const DEFAULT_BATCH_SIZE: i64 = 10_000;
pub const MAX_BATCH_SIZE: i64 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    format: u32,
    pub rule: Rule,
    pub hide_expired: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub use_index: Option<bool>,
    #[serde(default)]
    pub options: Options,
}

/// What `ttl.configure` sets. None is the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_rows_per_second: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub yield_to_load: Option<bool>,
    /// Seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_delay: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_hours: Option<String>,
    /// Schema and name: an OID would not survive a dump.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive_table: Option<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify_channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drop_partitions: Option<bool>,
}

impl Policy {
    pub fn new(kind: Kind) -> Self {
        let hide_expired = kind == Kind::ExpireAfter;
        Self { format: FORMAT, rule: Rule::new(kind), hide_expired, use_index: None, options: Options::default() }
    }

    pub fn parse(json: &str) -> Result<Self> {
        let unreadable = |cause: String| {
            Error::new(Code::WRONG_STATE, "this version of pg_ttl cannot read the TTL policy")
                .detail(cause)
                .hint("Upgrade pg_ttl, or remove the policy with ttl.disable().")
        };
        let policy: Self = serde_json::from_str(json).map_err(|cause| unreadable(cause.to_string()))?;
        if policy.format != FORMAT {
            return Err(unreadable(format!("It has format {}.", policy.format)));
        }
        Ok(policy)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a policy is plain data")
    }

    pub fn stamps(&self) -> bool {
        self.rule.kind == Kind::ExpireAfter
    }

    pub fn hides(&self) -> bool {
        self.hide_expired && !self.rule.is_off()
    }

    /// Whether writes have to be stamped, or keys freed for them.
    pub fn watches_writes(&self) -> bool {
        self.stamps() || self.hide_expired
    }

    /// An index on a stamp would keep every update from being HOT, so `expire_after` has one only on request.
    pub fn wants_index(&self) -> bool {
        !self.rule.is_off() && self.use_index.unwrap_or(!self.stamps())
    }
}

impl Options {
    /// Takes over whatever `changes` sets.
    pub fn merge(&mut self, changes: Options) {
        let old = std::mem::take(self);
        *self = Options {
            max_rows_per_second: changes.max_rows_per_second.or(old.max_rows_per_second),
            batch_size: changes.batch_size.or(old.batch_size),
            yield_to_load: changes.yield_to_load.or(old.yield_to_load),
            max_delay: changes.max_delay.or(old.max_delay),
            active_hours: changes.active_hours.or(old.active_hours),
            archive_table: changes.archive_table.or(old.archive_table),
            notify_channel: changes.notify_channel.or(old.notify_channel),
            drop_partitions: changes.drop_partitions.or(old.drop_partitions),
        };
    }

    /// 0 is no cap.
    pub fn rate(&self) -> i64 {
        self.max_rows_per_second.unwrap_or(0)
    }

    pub fn batch(&self) -> usize {
        self.batch_size.unwrap_or(DEFAULT_BATCH_SIZE).clamp(1, MAX_BATCH_SIZE) as usize
    }

    pub fn yields(&self) -> bool {
        self.yield_to_load.unwrap_or(true)
    }

    pub fn delay_limit(&self) -> Micros {
        self.max_delay.unwrap_or(DEFAULT_MAX_DELAY).saturating_mul(SECOND)
    }

    pub fn drops_partitions(&self) -> bool {
        self.drop_partitions.unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Dumps carry this text, so every later release must read it.
    #[test]
    fn format_1_is_read_and_written_whole() {
        let stored = concat!(
            r#"{"format":1,"rule":{"kind":"expire_at","seconds":60,"months":1,"path":["a"],"time_zone":"UTC","#,
            r#""epoch_unit":"seconds"},"hide_expired":true,"use_index":false,"options":{"max_rows_per_second":1,"#,
            r#""batch_size":2,"yield_to_load":false,"max_delay":3,"active_hours":"1-2","archive_table":["s","t"],"#,
            r#""notify_channel":"c","drop_partitions":true}}"#
        );
        assert_eq!(Policy::parse(stored).unwrap().to_json(), stored);
        assert!(Policy::parse(&stored.replace("\"format\":1", "\"format\":2")).is_err());
    }
}
