//! A policy as it is stored: versioned JSON. Its columns are kept beside it, where PostgreSQL tracks them.

use serde::{Deserialize, Serialize};

use super::archive::Routes;
use super::inputs::Inputs;
use super::options::Options;
use super::rule::{Kind, Rule};
use crate::base::error::{Code, Error, Result};

const FORMAT: u32 = 1;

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
    #[serde(default, skip_serializing_if = "Routes::is_empty")]
    pub archive_columns: Routes,
}

impl Policy {
    pub fn new(kind: Kind) -> Self {
        let hide_expired = kind == Kind::ExpireAfter;
        Self {
            format: FORMAT,
            rule: Rule::new(kind),
            hide_expired,
            use_index: None,
            options: Options::default(),
            archive_columns: Routes::default(),
        }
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

    /// For the history.
    pub fn describe(&self, columns: &Inputs<String>) -> String {
        format!("{} on {}", self.to_json(), serde_json::to_string(columns).expect("names are plain data"))
    }

    pub fn stamps(&self) -> bool {
        self.rule.kind == Kind::ExpireAfter
    }

    pub fn hides(&self) -> bool {
        self.hide_expired && !self.rule.is_off()
    }

    /// Whether writes have to be stamped, or keys freed for them.
    pub fn needs_write_trigger(&self) -> bool {
        self.stamps() || self.hide_expired
    }

    /// An index on a stamp would keep every update from being HOT, so `expire_after` has one only on request.
    pub fn wants_index(&self) -> bool {
        !self.rule.is_off() && self.use_index.unwrap_or(!self.stamps())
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
