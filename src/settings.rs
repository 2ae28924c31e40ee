//! The `ttl.*` settings, and the clock that they move.

use std::cell::Cell;

use crate::base::time::{Micros, Span};
use crate::pg::global::Global;
use crate::pg::guc::{self, Flag, Int, Interval, Scope};
use crate::pg::{clock, identity, session, Oid};

pub const MOST_WORKERS: usize = 64;

pub static REAPER_ENABLED: Flag = Flag::new(true);
pub static MAX_WORKERS: Int = Int::new(2);
pub static MAX_ROWS_PER_SECOND: Int = Int::new(0);
static MAX_WAL_KILOBYTES: Int = Int::new(0);
static INCLUDE_EXPIRED: Flag = Flag::new(false);
static PRESERVE_MODIFIED: Flag = Flag::new(false);

static CLOCK_OFFSET: Global<Cell<Span>> = Global::new(Cell::new(Span::of(0)));
pub static HOLD_PERIOD: Global<Cell<Micros>> = Global::new(Cell::new(0));
pub static MAX_REPLICA_LAG: Global<Cell<Micros>> = Global::new(Cell::new(0));

struct ClockOffset;
struct HoldPeriod;
struct MaxReplicaLag;

impl Interval for ClockOffset {
    const NEGATIVE_ALLOWED: bool = true;

    fn assign(value: Span) {
        if value != CLOCK_OFFSET.get() {
            clock::keep_for_open_cursors(CLOCK_OFFSET.replace(value));
        }
    }
}

impl Interval for HoldPeriod {
    fn assign(value: Span) {
        HOLD_PERIOD.set(value.nominal());
    }
}

impl Interval for MaxReplicaLag {
    fn assign(value: Span) {
        MAX_REPLICA_LAG.set(value.nominal());
    }
}

pub fn define() {
    REAPER_ENABLED.define(c"ttl.reaper_enabled", c"Deletes expired rows in the background.", Scope::Server);
    MAX_WORKERS.define(
        c"ttl.max_workers",
        c"Most databases in which rows are deleted at once.",
        [1, MOST_WORKERS as i32],
    );
    MAX_ROWS_PER_SECOND.define(
        c"ttl.max_rows_per_second",
        c"Cap on background deletion in the whole cluster; 0 is none.",
        [0, i32::MAX],
    );
    MAX_WAL_KILOBYTES.define_kilobytes(
        c"ttl.max_wal_rate",
        c"Cap on the WAL that background deletion writes each second; 0 is none.",
    );
    MaxReplicaLag::define(
        c"ttl.max_replica_lag",
        c"Replica lag at which background deletion backs off; 0 ignores lag.",
        c"10s",
        Scope::Server,
    );
    HoldPeriod::define(
        c"ttl.hold_period",
        c"How long deletion waits after a policy puts existing rows at stake; 0 is not at all.",
        c"10min",
        Scope::Connection,
    );
    INCLUDE_EXPIRED.define(
        c"ttl.include_expired",
        c"Shows hidden rows in the tables that this connection's role owns.",
        Scope::Connection,
    );
    PRESERVE_MODIFIED.define(
        c"ttl.preserve_modified",
        c"Keeps the modification times written to the tables that this connection's role owns.",
        Scope::Connection,
    );
    ClockOffset::define(
        c"ttl.clock_offset",
        c"Moves ttl.now() for this connection, for tests.",
        c"0",
        Scope::Superuser,
    );
    identity::install();
    guc::reserve_prefix(c"ttl");
    guc::remember_server_search_path();
}

/// `ttl.now()`
pub fn now() -> Micros {
    clock::statement(CLOCK_OFFSET.get())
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
    !identity::in_expiry() && identity::owns(identity::connection_role(), table)
}
