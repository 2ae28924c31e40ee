//! What the extension costs where it has nothing to do, and how its cost grows.

use std::fs;
use std::path::Path;
use std::time::Duration;

use pg_ttl_tests::{Cluster, Conn};

use crate::drain::{Workload, PLAIN};
use crate::measure::{alternate, cluster, duration, reap_in_background, row, seconds, vacuum};

/// Counted by callgrind in a single-user backend, as the difference between a longer and a shorter run.
pub fn instructions(_: &Path) {
    let cluster = cluster(&["shared_buffers = 64MB", "fsync = off"]);
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE t AS SELECT g AS id, 0 AS n FROM generate_series(1, 10000) g; ALTER TABLE t ADD PRIMARY KEY (id)",
    );
    db.run("CREATE TABLE other (id int); SELECT ttl.expire_after('other', 60)");
    vacuum(&mut db);
    cluster.stop("fast");
    let count = |library: &str, statement: &str, times: usize| {
        let prepare = "PREPARE q AS SELECT * FROM t WHERE id = $1\nCREATE TEMP TABLE scratch (id int PRIMARY KEY)\n";
        let script: String = (1..=times).map(|id| format!("{}\n", statement.replace('@', &id.to_string()))).collect();
        fs::write(cluster.path().join("input.sql"), format!("{prepare}{script}")).unwrap();
        let mut valgrind = cluster.program("valgrind");
        valgrind.args(["--tool=callgrind", "--callgrind-out-file=/dev/null"]).arg(cluster.bindir().join("postgres"));
        valgrind.args(["--single", "-c", &format!("shared_preload_libraries={library}"), "postgres"]);
        let output = valgrind.stdin(fs::File::open(cluster.path().join("input.sql")).unwrap()).output().unwrap();
        let report = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(!report.contains("ERROR"), "{report}");
        report.lines().find_map(|line| line.split_once("Collected : ")?.1.trim().parse::<f64>().ok()).expect(&report)
    };
    for (work, statement) in [
        ("SELECT", "SELECT * FROM t WHERE id = @"),
        ("prepared SELECT", "EXECUTE q(@)"),
        ("INSERT", "INSERT INTO scratch VALUES (@)"),
    ] {
        let [ours, theirs] =
            ["pg_ttl", ""].map(|library| (count(library, statement, 3000) - count(library, statement, 1000)) / 2000.0);
        let ratio = format!("{:+.2}%", (ours / theirs - 1.0) * 100.0);
        row(
            &format!("Instructions for each {work}, table with no policy"),
            format!("{ours:.0}"),
            format!("{theirs:.0} (not loaded)"),
            ratio,
        );
    }
}

fn for_each(db: &mut Conn, count: u64, statement: &str) {
    db.run(&format!(
        "DO $do$ BEGIN FOR i IN 0..{count} - 1 LOOP
             EXECUTE format($s${statement}$s$, i); IF i % 200 = 0 THEN COMMIT; END IF;
         END LOOP; END $do$"
    ));
}

const HUNDRED_ROWS: &str = "SELECT g, now() + (g % 2 * 2 - 1) * interval '2 hours' FROM generate_series(1, 100) g";

fn small_tables(db: &mut Conn, count: u64, policy: &str) {
    let rows = HUNDRED_ROWS.replace('%', "%%");
    for_each(
        db,
        count,
        &format!("CREATE TABLE s%1$s (id int PRIMARY KEY, at timestamptz); INSERT INTO s%1$s {rows}; SELECT {policy}"),
    );
}

pub fn private_megabytes(pid: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok())
        .map(|kilobytes| kilobytes / 1024.0)
}

pub fn scale(_: &Path) {
    // Otherwise only the smaller run would find WAL files ready for reuse.
    let cluster = cluster(&["shared_buffers = 4GB", "wal_level = minimal", "max_wal_senders = 0", "wal_recycle = off"]);
    let rows = |db: &mut Conn, count: u64| {
        let workload = Workload { rows: count * 2, rank: "g * 1000003 % ROWS", ..PLAIN };
        workload.load(db);
        workload.set_policy(db);
        count
    };
    let tables = |db: &mut Conn, count: u64| {
        small_tables(db, count, "ttl.expire_at('s%1$s', 'at'), ttl.pause('s%1$s')");
        count * 50
    };
    let partitions = |db: &mut Conn, count: u64| {
        db.run("CREATE TABLE t (part int, id int, at timestamptz) PARTITION BY LIST (part)");
        for_each(db, count, "CREATE TABLE p%1$s PARTITION OF t FOR VALUES IN (%1$s)");
        db.run(&format!("INSERT INTO t SELECT p, s.* FROM generate_series(0, {count} - 1) p, generate_series(1, 20), ({HUNDRED_ROWS}) s"));
        db.run("SELECT ttl.expire_at('t', 'at'), ttl.pause('t')");
        db.run("CALL ttl.wait('t')");
        count * 1000
    };
    type Load<'a> = &'a dyn Fn(&mut Conn, u64) -> u64;
    let cases: [(&str, u64, Load); 3] =
        [("expired rows", 1_000_000, &rows), ("100-row tables", 1_000, &tables), ("partitions", 100, &partitions)];
    for (what, count, load) in cases {
        let mut memory: f64 = 0.0;
        let [small, large] = alternate(3, |side| {
            cluster.connect().run("DROP DATABASE IF EXISTS run WITH (FORCE)");
            let mut db = cluster.create_database("run");
            let expired = load(&mut db, count * [1, 10][side]);
            let watch = |db: &mut Conn| {
                let pids = db.rows("SELECT pid FROM ttl.workers WHERE role = 'worker'");
                memory = pids.iter().filter_map(|pid| private_megabytes(pid)).fold(memory, f64::max);
            };
            reap_in_background(&mut db, expired, watch) / expired as f64
        });
        let nanoseconds = |per_row: f64| format!("{:.0} ns a row", per_row * 1e9);
        row(
            &format!("{} {what} against {count}", count * 10),
            nanoseconds(large),
            nanoseconds(small),
            format!("{:.2}× the cost", large / small),
        );
        row("… most private memory of a worker", format!("{memory:.0} MB"), "target 64 MB".to_owned(), String::new());
    }
}

/// Each on a new connection, and setting a policy on a large table under load.
pub fn views(_: &Path) {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    small_tables(&mut db, 10_000, "ttl.expire_at('s%1$s', 'at')");
    db.eventually("SELECT sum(deleted_rows) FROM ttl.stats, pg_sleep(1)", "500000");
    for view in ["policies", "stats", "operations", "deletion_delays", "check()"] {
        let [time] = alternate(3, |_| {
            let mut db = cluster.connect();
            seconds(|| db.run(&format!("SELECT count(v) FROM ttl.{view} v")))
        });
        row(&format!("`ttl.{view}` with 10,000 policies"), duration(time), "target 1 s".to_owned(), String::new());
    }

    let mut db = cluster.create_database("large");
    Workload { rows: 10_000_000, extra: "DROP INDEX by_time", ..PLAIN }.load(&mut db);
    db.run("SET ttl.hold_period = '10 min'");
    for policy in ["expire_at('t', 'at')", "expire_after('t', '1 day')"] {
        let writes = "DO $$ BEGIN FOR i IN 1..20000 LOOP UPDATE t SET payload = 'y' WHERE id = 9000000 + i; COMMIT; END LOOP; END $$";
        let writer = cluster.connect_as("large", "postgres").spawn(writes);
        db.run("SELECT pg_sleep(0.05)");
        let time = seconds(|| db.run(&format!("SELECT ttl.{policy}")));
        writer.finish().1.unwrap();
        let ready = seconds(|| db.run("CALL ttl.wait('t')"));
        let work = format!("`{}` on a busy table of 10,000,000 rows", policy.split('(').next().unwrap());
        row(
            &work,
            format!("{}, ready after {}", duration(time), duration(ready)),
            "target 1 s".to_owned(),
            String::new(),
        );
        db.run("SELECT ttl.disable('t')");
    }
}

/// CPU seconds of the postmaster and of all its children, ended or not.
pub fn cpu_seconds(cluster: &Cluster) -> f64 {
    let postmaster =
        fs::read_to_string(cluster.data_dir().join("postmaster.pid")).unwrap().lines().next().unwrap().to_owned();
    let ticks = fs::read_dir("/proc").unwrap().filter_map(|entry| {
        let stat = fs::read_to_string(entry.ok()?.path().join("stat")).ok()?;
        let (pid, fields): (_, Vec<&str>) = (stat.split(' ').next()?, stat.rsplit_once(") ")?.1.split(' ').collect());
        (pid == postmaster || fields[1] == postmaster)
            .then(|| fields[11..15].iter().filter_map(|field| field.parse::<f64>().ok()).sum::<f64>())
    });
    ticks.sum::<f64>() / 100.0
}

/// From a restart, so that it includes the first look at every table, and for long enough to include the second.
pub fn idle(_: &Path) {
    const WINDOW: u64 = 330;
    let (many, large) = (cluster(&[]), cluster(&[]));
    small_tables(&mut many.connect(), 1_000, "ttl.expire_at('s%1$s', 'at', '1 day')");
    let mut db = large.connect();
    db.run("CREATE TABLE t AS SELECT g AS id, repeat('x', 40) AS payload FROM generate_series(1, 20000000) g; SELECT ttl.expire_after('t', '1 day')");
    vacuum(&mut db);
    let clusters = [("Idle with 1,000 policies", many), ("Idle with 20,000,000 rows, swept", large)];
    clusters.iter().for_each(|(_, cluster)| cluster.restart("fast"));
    std::thread::sleep(Duration::from_secs(WINDOW));
    for (work, cluster) in &clusters {
        let share = cpu_seconds(cluster) / WINDOW as f64 * 100.0;
        row(work, format!("{share:.2}% of a core, whole server"), "target 1%".to_owned(), String::new());
    }
}
