//! The options of `ttl.configure`. Each is described here alone: its argument, its column in `ttl.policies`, its key in
//! the stored policy and its name for `ttl.reset` all follow from its line in the table.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::base::time::{Micros, SECOND};

/// Schema and name: an OID would not survive a dump.
pub type TableName = (String, String);

/// An option's stored value, where None is the default, with what kind of value it takes.
pub enum Setting<'a> {
    Count { value: &'a mut Option<i64>, default: i64, allowed: RangeInclusive<i64> },
    Flag { value: &'a mut Option<bool>, default: bool },
    Seconds { value: &'a mut Option<i64>, default: i64 },
    Hours { value: &'a mut Option<String> },
    Archive { value: &'a mut Option<TableName> },
    Channel { value: &'a mut Option<String> },
}

macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $kind:ident $(($default:expr $(, $allowed:expr)?))?;)*) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Options {$(
            $(#[$doc])*
            #[serde(skip_serializing_if = "Option::is_none")]
            pub $name: Option<$type>,
        )*}

        impl Options {
            $($(
                pub fn $name(&self) -> $type {
                    // A dump may have been edited.
                    self.$name $(.filter(|value| $allowed.contains(value)))? .unwrap_or($default)
                }
            )?)*

            pub fn settings(&mut self) -> Vec<(&'static str, Setting<'_>)> {
                vec![$((
                    stringify!($name),
                    Setting::$kind { value: &mut self.$name, $(default: $default, $(allowed: $allowed)?)? },
                )),*]
            }

            /// Returns false if there is no such option.
            pub fn reset(&mut self, name: &str) -> bool {
                match name {
                    $(stringify!($name) => self.$name = None,)*
                    _ => return false,
                }
                true
            }
        }
    };
}

options! {
    /// 0 is no cap.
    max_rows_per_second: i64 = Count(0, 0..=i64::from(i32::MAX));
    batch_size: i64 = Count(10_000, 1..=1_000_000);
    yield_to_load: bool = Flag(true);
    max_delay: i64 = Seconds(24 * 3600);
    active_hours: String = Hours;
    archive_table: TableName = Archive;
    notify_channel: String = Channel;
    drop_partitions: bool = Flag(false);
    keep_expired: i64 = Seconds(0);
}

impl Options {
    pub fn grace(&self) -> Micros {
        self.keep_expired().max(0).saturating_mul(SECOND)
    }

    pub fn delay_limit(&self) -> Micros {
        self.max_delay().saturating_mul(SECOND)
    }
}
