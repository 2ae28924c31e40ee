//! Background deletion.

mod basics;
mod chains;
mod escalation;
mod events;
mod fairness;
mod faults;
mod neighbour;
mod pacing;
mod partitions;
mod progress;
mod rights;
mod soak;
mod storage;
mod stuck;
mod surroundings;
mod trouble;

use pg_ttl_tests::{Cluster, Conn};

/// Policies start deleting at once.
fn cluster(settings: &[&str]) -> Cluster {
    Cluster::with(&[&["ttl.hold_period = 0"], settings].concat())
}

/// A table `(id, at)` of rows that expired a second ago, under a paused policy.
fn backlog(db: &mut Conn, table: &str, rows: u32) {
    db.run(&format!(
        "CREATE TABLE {table} (id int PRIMARY KEY, at timestamptz);
         SELECT ttl.expire_at('{table}', 'at'), ttl.pause('{table}');
         INSERT INTO {table} SELECT g, now() - interval '1 s' FROM generate_series(1, {rows}) g"
    ));
}

/// Gives a table a PL/pgSQL trigger, such as `BEFORE DELETE`, that runs `body` for each row.
fn trigger(db: &mut Conn, table: &str, event: &str, body: &str) {
    db.run(&format!(
        "CREATE FUNCTION {table}_fn() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN OLD; END $$;
         CREATE TRIGGER users_own {event} ON {table} FOR EACH ROW EXECUTE FUNCTION {table}_fn()"
    ));
}

fn stat(table: &str, columns: &str) -> String {
    format!("SELECT {columns} FROM ttl.stats WHERE table_name = '{table}'::regclass")
}

/// How fast a figure grows over the next `seconds`, by the server's clock.
fn rate(db: &mut Conn, figure: &str, seconds: f64) -> f64 {
    let mut sample = |wait: f64| {
        db.run(&format!("SELECT pg_sleep({wait})"));
        let row = db.one(&format!("SELECT extract(epoch FROM clock_timestamp()), ({figure})"));
        let (time, value) = row.split_once('|').unwrap();
        (time.parse::<f64>().unwrap(), value.parse::<f64>().unwrap())
    };
    let (start, end) = (sample(0.0), sample(seconds));
    (end.1 - start.1) / (end.0 - start.0)
}

/// 0 for a process that has ended.
fn private_kilobytes(pid: &str) -> i64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = status.lines().find(|line| line.starts_with("RssAnon"));
    line.map_or(0, |line| line.split_whitespace().nth(1).unwrap().parse().unwrap())
}

const NEXT_XID: &str = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint";
const WORKER: &str = "SELECT pid FROM ttl.workers WHERE role = 'worker' AND database = current_database()";
const WORKER_IS_IN_A_TRIGGER: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'pg_ttl worker' AND wait_event = 'PgSleep'";
