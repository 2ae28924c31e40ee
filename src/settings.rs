//! The `ttl.*` settings, and the clock that they move.

use std::cell::Cell;
use std::ffi::CStr;

use crate::base::time::{Micros, Span};
use crate::domain::duration;
use crate::engine::clock as statement_clock;
use crate::engine::expiry::owner;
use crate::pg::global::Global;
use crate::pg::guc::{self, GucContext, GucFlags, GucRegistry, GucSetting, Parsed};
use crate::pg::{clock, identity, session, Oid};

pub const MOST_WORKERS: usize = 64;

pub static REAPER_ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static MAX_WORKERS: GucSetting<i32> = GucSetting::<i32>::new(2);
pub static MAX_ROWS_PER_SECOND: GucSetting<i32> = GucSetting::<i32>::new(0);
static MAX_WAL_KILOBYTES: GucSetting<i32> = GucSetting::<i32>::new(0);
static INCLUDE_EXPIRED: GucSetting<bool> = GucSetting::<bool>::new(false);
static PRESERVE_MODIFIED: GucSetting<bool> = GucSetting::<bool>::new(false);

static CLOCK_OFFSET: Global<Cell<Span>> = Global::new(Cell::new(Span::of(0)));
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
    ClockOffset(from Micros::MIN) => move_clock;
    HoldPeriod(from 0) => |value: Span| HOLD_PERIOD.set(value.nominal());
    MaxReplicaLag(from 0) => |value: Span| MAX_REPLICA_LAG.set(value.nominal());
}

fn move_clock(offset: Span) {
    if offset != CLOCK_OFFSET.get() {
        statement_clock::keep_for_open_cursors(CLOCK_OFFSET.replace(offset));
    }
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
    ClockOffset::define(c"ttl.clock_offset", c"Moves ttl.now() for this connection, for tests.", c"0", Suset, plain());

    owner::install();
    guc::reserve_prefix(c"ttl");
}

/// `ttl.now()`
pub fn now() -> Micros {
    statement_clock::statement(CLOCK_OFFSET.get())
}

/// The time for a stamp.
pub fn wall_clock() -> Micros {
    CLOCK_OFFSET.get().after(clock::wall())
}

pub fn max_wal_bytes_per_second() -> i64 {
    i64::from(MAX_WAL_KILOBYTES.get()) * 1024
}

pub fn includes_expired(table: Oid) -> bool {
    INCLUDE_EXPIRED.get() && is_connections_own(table)
}

pub fn preserves_modified(table: Oid) -> bool {
    (PRESERVE_MODIFIED.get() || session::is_pg_restore()) && is_connections_own(table)
}

/// It is the connection's role that counts, so that no SECURITY DEFINER function or view can be made to see more. An
/// expiry runs the triggers of several roles, and is nobody's connection.
fn is_connections_own(table: Oid) -> bool {
    !owner::in_expiry() && identity::owns(identity::outer_role(), table)
}
