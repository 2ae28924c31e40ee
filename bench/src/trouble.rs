//! The reaper where rows cannot go, or only in order, and after a burst of load.

use std::path::Path;
use std::time::{Duration, Instant};

use pg_ttl_tests::{Cluster, Conn};

use crate::footprint::{cpu_seconds, private_megabytes};
use crate::measure::{alternate, cluster, duration, reap_in_background, row, seconds, speed_row, vacuum};

pub fn all(_: &Path) {
    let cluster = cluster(&[]);
    chains(&cluster);
    pinned(&cluster);
    protected();
    burst();
}

fn chains(cluster: &Cluster) {
    let mut db = cluster.connect();
    for (work, prev, action, hides) in [
        ("A chain of 100,000", "g - 1", "NO ACTION", false),
        ("… hidden, with a cascade", "g - 1", "CASCADE", true),
        ("A cycle of 100,000", "g % 100000 + 1", "NO ACTION", false),
    ] {
        let [ours, at_once, theirs] = alternate(3, |side| {
            db.run(&format!(
                "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT g AS id, nullif({prev}, 0) AS prev, now() AS at FROM generate_series(1, 100000) g;
                 ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (prev); ALTER TABLE t ADD FOREIGN KEY (prev) REFERENCES t ON DELETE {action}"
            ));
            vacuum(&mut db);
            if side == 2 {
                return seconds(|| db.run("DELETE FROM t WHERE at < now()"));
            }
            db.run(&format!("SELECT ttl.expire_at('t', 'at', hide_expired => {hides}), ttl.pause('t')"));
            if side == 1 {
                return seconds(|| db.expect("SELECT ttl.reap('t')", "100000"));
            }
            reap_in_background(&mut db, 100_000, |_| {})
        });
        speed_row(work, ours, theirs, "one DELETE");
        speed_row("… by `ttl.reap`", at_once, theirs, "one DELETE");
    }
    db.run("DROP TABLE t");
}

fn until_gone(db: &mut Conn, statement: &str) -> String {
    db.run(statement);
    duration(seconds(|| db.eventually("SELECT count(*) FROM t WHERE id = 0", "0")))
}

fn pinned(cluster: &Cluster) {
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE t AS SELECT g AS id, now() - interval '1 min' + g * interval '1 us' AS at FROM generate_series(1, 1000000) g;
         ALTER TABLE t ADD PRIMARY KEY (id); CREATE TABLE pin AS SELECT id FROM t; CREATE INDEX ON pin (id);
         ALTER TABLE pin ADD FOREIGN KEY (id) REFERENCES t; CREATE INDEX ON t (at); SELECT ttl.expire_at('t', 'at'), ttl.pause('t')",
    );
    db.run("CALL ttl.wait('t')");
    vacuum(&mut db);
    let target = |work: &str, ours, target: &str| row(work, ours, format!("target {target}"), String::new());
    let first = until_gone(&mut db, "INSERT INTO t VALUES (0, now()); SELECT ttl.resume('t')");
    target("A row behind 1,000,000 pinned ones, when the reaper first meets them", first, "2 s");
    let state = "SELECT pg_snapshot_xmax(pg_current_snapshot())";
    let before = db.number(&format!("{state} FROM pg_sleep(5)"));
    let ids = (db.number(&format!("{state} FROM pg_sleep(20)")) - before) / 20.0;
    target("… transaction ids a second", format!("{ids:.1}"), "10");
    target("… a row that expires later", until_gone(&mut db, "INSERT INTO t VALUES (0, now())"), "2 s");
    target("… one written with an earlier time", until_gone(&mut db, "INSERT INTO t VALUES (0, '2020-01-01')"), "2 s");

    db.run("SELECT ttl.pause('t'), ttl.configure('t', batch_size => 1000000)");
    let (pid, mut peak) = (db.one("SELECT pg_backend_pid()"), 0f64);
    let reaping = db.spawn("SELECT ttl.reap('t')");
    while !reaping.is_finished() {
        peak = peak.max(private_megabytes(&pid).unwrap());
        std::thread::sleep(Duration::from_millis(5));
    }
    target("… private memory of `ttl.reap`, with the largest batch size", format!("{peak:.0} MB"), "64 MB");
}

fn protected() {
    let cluster = cluster(&["ttl.hold_period = '10min'"]);
    let mut db = cluster.connect();
    db.run("CREATE TABLE t AS SELECT g AS id, now() AS at FROM generate_series(1, 1000000) g; SELECT ttl.expire_at('t', 'at')");
    db.run("CALL ttl.wait('t')");
    db.expect("SELECT state FROM ttl.policies", "held");
    let before = cpu_seconds(&cluster);
    std::thread::sleep(Duration::from_secs(60));
    let share = (cpu_seconds(&cluster) - before) / 60.0 * 100.0;
    row(
        "A minute with 1,000,000 held rows",
        format!("{share:.2}% of a core, whole server"),
        "target 1%".to_owned(),
        String::new(),
    );
}

/// 10,000 rows a second with a cascade, 150 reads a second of the first live rows, and 20 s of other work.
fn burst() {
    let cluster = cluster(&["autovacuum = on"]);
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE t (id bigserial PRIMARY KEY); CREATE TABLE child (id bigint PRIMARY KEY REFERENCES t ON DELETE CASCADE);
         SELECT ttl.expire_after('t', 5)",
    );
    let load = |name: &str, script: &str, options: &str| {
        std::fs::write(cluster.path().join(name), script).unwrap();
        let mut command = cluster.tool("pgbench");
        command.args(["-n", "-f", name]).args(options.split(' ')).stdout(std::process::Stdio::null()).spawn().unwrap()
    };
    let write =
        "WITH new AS (INSERT INTO t SELECT FROM generate_series(1, 100) RETURNING id) INSERT INTO child TABLE new;";
    let read = "SELECT * FROM t ORDER BY id LIMIT 10;";
    let steady = [load("write.sql", write, "-R 100 -T 55 -c 2"), load("read.sql", read, "-R 150 -T 55 -c 8")];
    let mut slowest = |length: u64| {
        let (started, mut slowest) = (Instant::now(), 0f64);
        while started.elapsed().as_secs() < length {
            slowest = slowest.max(seconds(|| db.run(read)));
            std::thread::sleep(Duration::from_millis(100));
        }
        duration(slowest)
    };
    let before = slowest(10);
    let burning = load("burn.sql", "SELECT count(*) FROM generate_series(1, 100000);", "-T 20 -c 4");
    let [during, just_after, after] = [20, 5, 15].map(slowest);
    steady.into_iter().chain([burning]).for_each(|mut pgbench| assert!(pgbench.wait().unwrap().success()));
    let figures = format!("{during} during it, {just_after} in the next 5 s, {after} in the 15 s after those");
    row("The slowest read over hidden rows around a burst of load", figures, format!("{before} before"), String::new());
}
