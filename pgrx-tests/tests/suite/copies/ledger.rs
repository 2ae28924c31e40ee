//! Writers and a working reaper, with a record of what should become of each row.
//!
//! The record is a table with no policy, written in the same transactions as the rows. So any consistent copy of the
//! database can be audited by itself.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use pg_ttl_tests::{eventually, Cluster, Conn};

use super::dump_and_restore;
use crate::operations::{backdated, stored_rows};

pub const TABLES: &str = "
    CREATE TABLE logins (id int PRIMARY KEY, name int UNIQUE, version int NOT NULL DEFAULT 0, _ts timestamptz);
    CREATE TABLE grants (login int PRIMARY KEY REFERENCES logins ON DELETE CASCADE);
    CREATE TABLE old_logins (LIKE logins);
    CREATE TABLE ledger (id int PRIMARY KEY, version int, stamp timestamptz, fate text)";

pub const POLICY: &str = "
    SELECT ttl.expire_after('logins', '1 hour', use_index => true);
    SELECT ttl.configure('logins', archive_table => 'old_logins', yield_to_load => false)";

/// Expired rows to begin with. At `SLOW_RATE` they outlast any tool, so a tool always meets hidden rows.
const BACKLOG: u32 = 3000;
const SLOW_RATE: u32 = 40;
const WRITERS: u32 = 2;

/// Each fault, with the number of rows that have it.
const AUDIT: &str = "
    WITH archived AS (SELECT id, count(*) AS times FROM old_logins GROUP BY id)
    SELECT fault || ': ' || count(*) FROM (
        SELECT CASE
            WHEN e.id IS NULL THEN 'rows that nobody wrote'
            WHEN fate = 'lives' AND l.id IS NULL THEN 'live rows lost'
            WHEN fate = 'expires' AND l.id IS NULL AND a.id IS NULL THEN 'expired rows gone and not archived'
            WHEN fate = 'deleted' AND l.id IS NOT NULL THEN 'deleted rows back'
            WHEN times > 1 OR times = 1 AND l.id IS NOT NULL THEN 'rows archived twice, or archived and still stored'
            WHEN times = 1 AND fate <> 'expires' THEN 'rows archived that never expired'
            WHEN l.version <> e.version THEN 'updates lost'
            WHEN l._ts IS DISTINCT FROM e.stamp AND l.id IS NOT NULL THEN 'stamps changed'
        END
        FROM ledger e FULL JOIN logins l USING (id) FULL JOIN archived a USING (id)
        UNION ALL
        SELECT CASE WHEN id IS NULL THEN 'keys dangling' WHEN login IS NULL THEN 'children lost' END
        FROM logins FULL JOIN grants ON login = id
    ) AS found (fault) WHERE fault IS NOT NULL GROUP BY fault ORDER BY fault";

/// Inserts the logins that a query gives as `id, name`, each with a child.
fn insert(rows: &str, fate: &str) -> String {
    format!(
        "WITH new AS (INSERT INTO logins (id, name) {rows} RETURNING *),
              child AS (INSERT INTO grants SELECT id FROM new)
         INSERT INTO ledger SELECT id, version, _ts, '{fate}' FROM new"
    )
}

/// One round of a writer, which uses the ids from `id` to `id + 4`. Two of its rows stay alive.
fn write_round(db: &mut Conn, id: u32) {
    let (renewed, deleted, expired, displaced, successor) = (id, id + 1, id + 2, id + 3, id + 4);
    backdated(db, "30 minutes", &insert(&format!("VALUES ({renewed}, {renewed}), ({deleted}, {deleted})"), "lives"));
    backdated(db, "2 hours", &insert(&format!("VALUES ({expired}, {expired}), ({displaced}, {displaced})"), "expires"));
    db.run(&format!(
        "WITH new AS (UPDATE logins SET version = version + 1 WHERE id = {renewed} RETURNING _ts)
         UPDATE ledger SET version = version + 1, stamp = (TABLE new) WHERE id = {renewed}"
    ));
    db.run(&format!(
        "DELETE FROM logins WHERE id = {deleted}; UPDATE ledger SET fate = 'deleted' WHERE id = {deleted}"
    ));
    db.run(&insert(&format!("VALUES ({successor}, {displaced})"), "lives"));
}

/// Asserts that a database agrees with its own ledger, and hides what has expired.
#[track_caller]
pub fn audit(db: &mut Conn) {
    assert_eq!(stored_rows(db, AUDIT), [""; 0], "in {}", db.one("SELECT current_database()"));
    db.expect("SELECT (SELECT count(*) FROM logins) - count(*) FROM ledger WHERE fate = 'lives'", "0");
    db.expect(&format!("SELECT count(*) > {BACKLOG} FROM ledger"), "t");
}

/// Waits until every expired row is in the archive, then audits the database `postgres` and a dump of it.
#[track_caller]
pub fn drain_and_audit(cluster: &Cluster) {
    let mut db = cluster.connect();
    audit(&mut db);
    db.run("SELECT ttl.reset('logins', 'max_rows_per_second'); SELECT ttl.resume('logins')");
    let live = db.number("SELECT count(*) FROM ledger WHERE fate = 'lives'");
    db.eventually_stores("logins", live as u64);
    audit(&mut db);
    audit(&mut dump_and_restore(cluster));
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    rounds: AtomicU32,
}

/// Work on the database `postgres`, which goes on until `stop`.
pub struct Workload {
    db: Conn,
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<()>>,
}

impl Workload {
    /// The database must have `TABLES`.
    pub fn start(cluster: &Cluster) -> Self {
        let mut db = cluster.connect();
        db.run(&format!("{POLICY}; SELECT ttl.configure('logins', max_rows_per_second => {SLOW_RATE})"));
        backdated(
            &mut db,
            "2 hours",
            &insert(&format!("SELECT -n, -n FROM generate_series(1, {BACKLOG}) n"), "expires"),
        );
        let shared = Arc::new(Shared::default());
        let writers = (0..WRITERS).map(|_| {
            let (mut db, shared) = (cluster.connect(), Arc::clone(&shared));
            thread::spawn(move || {
                while !shared.stop.load(Relaxed) {
                    write_round(&mut db, shared.rounds.fetch_add(1, Relaxed) * 5);
                    // This leaves the cores to the tool and to other tests.
                    thread::sleep(Duration::from_millis(20));
                }
            })
        });
        let mut workload = Self { db, writers: writers.collect(), shared };
        workload.await_progress();
        workload
    }

    /// Waits until the writers have written and the reaper has deleted some more. Only it removes the backlog.
    #[track_caller]
    pub fn await_progress(&mut self) {
        let reaped = "SELECT count(*) FROM old_logins WHERE id < 0";
        let (rows, rounds) = (self.db.number(reaped), self.shared.rounds.load(Relaxed));
        eventually("the writers and the reaper have gone on", || {
            assert!(!self.writers.iter().any(JoinHandle::is_finished), "a writer has failed");
            self.db.number(reaped) > rows && self.shared.rounds.load(Relaxed) > rounds + 2 * WRITERS
        });
    }

    /// Stops the writers, and asserts that the ledger has all that they wrote.
    #[track_caller]
    pub fn stop(mut self) {
        self.shared.stop.store(true, Relaxed);
        self.writers.drain(..).for_each(|writer| writer.join().expect("a writer has failed"));
        let written = BACKLOG + 5 * self.shared.rounds.load(Relaxed);
        self.db.expect("SELECT count(*) FROM ledger", &written.to_string());
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
    }
}
