//! Clusters, clocks and the table's rows.

use std::fs;
use std::time::{Duration, Instant};

use pg_ttl_tests::{checked, Cluster, Conn};

/// Neither checkpoints nor autovacuum start by themselves, so that none falls into one side's run.
pub fn cluster(settings: &[&str]) -> Cluster {
    let base = [
        "fsync = on",
        "shared_buffers = 2GB",
        "max_wal_size = 40GB",
        "min_wal_size = 4GB",
        "checkpoint_timeout = 1d",
        "autovacuum = off",
        "synchronous_commit = off",
        "maintenance_work_mem = 512MB",
        "max_locks_per_transaction = 1024",
        "ttl.hold_period = 0",
    ];
    Cluster::with(&[&base, settings].concat())
}

/// VACUUM marks no page all-visible while the commit that filled it, or one soon after, is not flushed.
pub fn vacuum(db: &mut Conn) {
    db.run("SET synchronous_commit = on; SELECT pg_switch_wal()");
    db.run("VACUUM");
    db.run("ANALYZE; RESET synchronous_commit");
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

pub fn quantile(values: &mut [f64], fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * fraction) as usize).min(values.len() - 1)]
}

/// Runs each side in turn, `rounds` times, and returns each one's median.
pub fn alternate<const N: usize>(rounds: usize, mut run: impl FnMut(usize) -> f64) -> [f64; N] {
    let mut results = [(); N].map(|()| Vec::new());
    for round in 0..rounds {
        for side in (0..N).map(|side| (side + round) % N) {
            results[side].push(run(side));
        }
    }
    results.map(|mut values| quantile(&mut values, 0.5))
}

pub fn row(work: &str, ours: String, baseline: String, ratio: String) {
    println!("| {work} | {ours} | {baseline} | {ratio} |");
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        _ if seconds < 0.001 => format!("{:.1} µs", seconds * 1e6),
        _ if seconds < 1.0 => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

pub fn speed_row(work: &str, ours: f64, baseline: f64, baseline_name: &str) {
    row(
        work,
        duration(ours),
        format!("{} ({baseline_name})", duration(baseline)),
        format!("{:.2}× as fast", baseline / ours),
    );
}

/// Resumes every policy, and returns the time until the reaper has deleted `rows` more.
pub fn reap_in_background(db: &mut Conn, rows: u64, mut meanwhile: impl FnMut(&mut Conn)) -> f64 {
    let deleted = "SELECT sum(deleted_rows) FROM ttl.stats";
    let before = db.number(deleted);
    db.run("SELECT ttl.resume(table_name) FROM ttl.policies");
    let started = Instant::now();
    loop {
        let mut done = 0.0;
        let asking = seconds(|| done = (db.number(deleted) - before) / rows as f64);
        // A dropped partition's files are removed after its rows are counted.
        if done >= 1.0 && db.one("SELECT count(*) FROM ttl.workers WHERE activity = 'deleting'") == "0" {
            return started.elapsed().as_secs_f64();
        }
        meanwhile(db);
        // Asking must not load the server that is being measured, so it is rare until the end is near.
        let left = started.elapsed().as_secs_f64() * (1.0 / done.max(0.5) - 1.0);
        std::thread::sleep(Duration::from_secs_f64((left / 2.0).min(0.1).max(asking * 8.0).max(0.002)));
    }
}

pub struct Pgbench {
    pub per_second: f64,
    /// In milliseconds, if they were asked for.
    pub latencies: Vec<f64>,
}

/// Runs `script`, or with none, whatever `options` choose.
pub fn pgbench(cluster: &Cluster, script: Option<&str>, options: &str) -> Pgbench {
    let mut command = cluster.tool("pgbench");
    if let Some(script) = script {
        fs::write(cluster.path().join("script.sql"), format!("{script};\n")).unwrap();
        command.args(["-f", "script.sql"]);
    }
    let output = checked(command.arg("-n").args(options.split(' ')));
    let per_second =
        output.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok()).unwrap();
    let mut latencies = Vec::new();
    for file in fs::read_dir(cluster.path()).unwrap().map(|entry| entry.unwrap().path()) {
        if file.file_name().unwrap().to_string_lossy().starts_with("pgbench_log") {
            let log = fs::read_to_string(&file).unwrap();
            latencies.extend(
                log.lines().filter_map(|line| line.split(' ').nth(2)?.parse::<f64>().ok()).map(|micros| micros / 1e3),
            );
            fs::remove_file(file).unwrap();
        }
    }
    Pgbench { per_second, latencies }
}
