//! The `ttl.*` settings.

use std::cell::Cell;
use std::ffi::CStr;

use crate::base::time::{Micros, Span};
use crate::domain::duration;
use crate::engine::expiry::owner;
use crate::engine::now;
use crate::pg::clock;
use crate::pg::global::Global;
use crate::pg::guc::{self, GucContext, GucFlags, GucRegistry, GucSetting, Parsed};

pub const MOST_WORKERS: usize = 64;

pub static REAPER_ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static MAX_WORKERS: GucSetting<i32> = GucSetting::<i32>::new(2);
pub static MAX_ROWS_PER_SECOND: GucSetting<i32> = GucSetting::<i32>::new(0);
static MAX_WAL_KILOBYTES: GucSetting<i32> = GucSetting::<i32>::new(0);
/// These three are for `copies` alone.
pub static COPYING: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static INCLUDE_EXPIRED: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static PRESERVE_MODIFIED: GucSetting<bool> = GucSetting::<bool>::new(false);

pub static HOLD_PERIOD: Global<Cell<Micros>> = Global::new(Cell::new(0));
pub static MAX_REPLICA_LAG: Global<Cell<Micros>> = Global::new(Cell::new(0));

/// Declares a type for each setting that takes what a duration argument takes.
macro_rules! durations {
    ($($name:ident(from $least:expr) => $assign:expr;)*) => {$(
        struct $name;

        impl Parsed for $name {
            type Value = Span;
            const HINT: &'static CStr = c"Give a duration such as '90s' or '10 minutes'.";

            fn parse(text: &str) -> Option<Span> {
                let span = duration::from_text("the setting", text, clock::parse_interval).ok()?;
                ($least..).contains(&span.nominal()).then_some(span)
            }

            fn assign(value: Span) {
                $assign(value)
            }
        }
    )*};
}

durations! {
    ClockOffset(from Micros::MIN) => now::set_offset;
    HoldPeriod(from 0) => |value: Span| HOLD_PERIOD.set(value.nominal());
    MaxReplicaLag(from 0) => |value: Span| MAX_REPLICA_LAG.set(value.nominal());
}

pub fn define() {
    use GucContext::{Sighup, Suset, Userset};
    let plain = GucFlags::default;
    let flag =
        |name, about, setting, context| GucRegistry::define_bool_guc(name, about, c"", setting, context, plain());
    let number = |name, about, setting, [least, most]: [i32; 2], flags| {
        GucRegistry::define_int_guc(name, about, c"", setting, least, most, Sighup, flags)
    };

    flag(c"ttl.reaper_enabled", c"Deletes expired rows in the background.", &REAPER_ENABLED, Sighup);
    let about = c"Most databases in which rows are deleted at once.";
    number(c"ttl.max_workers", about, &MAX_WORKERS, [1, MOST_WORKERS as i32], plain());
    let about = c"Cap on background deletion in the whole cluster; 0 is none.";
    number(c"ttl.max_rows_per_second", about, &MAX_ROWS_PER_SECOND, [0, i32::MAX], plain());
    let about = c"Cap on the WAL that background deletion writes each second; 0 is none.";
    number(c"ttl.max_wal_rate", about, &MAX_WAL_KILOBYTES, [0, i32::MAX], GucFlags::UNIT_KB);
    let about = c"Replica lag at which background deletion backs off; 0 ignores lag.";
    MaxReplicaLag::define(c"ttl.max_replica_lag", about, c"10s", Sighup, plain());

    let about = c"How long deletion waits after a policy puts existing rows at stake; 0 is not at all.";
    HoldPeriod::define(c"ttl.hold_period", about, c"10min", Userset, plain());
    let about = c"Shows hidden rows in the tables that this connection's role owns.";
    flag(c"ttl.include_expired", about, &INCLUDE_EXPIRED, Userset);
    let about = c"Keeps the modification times written to the tables that this connection's role owns.";
    flag(c"ttl.preserve_modified", about, &PRESERVE_MODIFIED, Userset);
    guc::define_planner_flag(
        c"ttl.copying",
        c"Marks this connection as a tool that copies rows as they are stored.",
        &COPYING,
    );
    ClockOffset::define(c"ttl.clock_offset", c"Moves ttl.now() for this connection, for tests.", c"0", Suset, plain());

    owner::install();
    now::define_setting();
    guc::reserve_prefix(c"ttl");
}

pub fn max_wal_bytes_per_second() -> i64 {
    i64::from(MAX_WAL_KILOBYTES.get()) * 1024
}

/// Whether the holds that no statement causes can begin. A connection's SET does not take those from other connections.
pub fn has_holds() -> bool {
    let configured = || HoldPeriod::parse(&guc::reset_value(c"ttl.hold_period"));
    HOLD_PERIOD.get() > 0 || configured().is_some_and(|period| period.nominal() > 0)
}
