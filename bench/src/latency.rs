//! How late rows are deleted, and how much later users' queries finish meanwhile.

use std::path::Path;

use pg_ttl_tests::checked;

use crate::charts;
use crate::drain::{Workload, PLAIN};
use crate::measure::{alternate, cluster, duration, pgbench, quantile, row};

pub fn expiry_to_deletion(_: &Path) {
    let cluster = cluster(&["autovacuum = on"]);
    let mut db = cluster.connect();
    for (work, policy, figure, target) in [
        ("Expiry to deletion, indexed, 20,000 rows a second: p99", "expire_at('t', 'at', 10)", "delay_p99", "250 ms"),
        (
            "Expiry to deletion, swept, lifetime 10 s, same rate: longest",
            "expire_after('t', 10, modified_column => 'at')",
            "delay_max",
            "1 s",
        ),
    ] {
        db.run("CREATE TABLE t (id bigserial PRIMARY KEY, at timestamptz DEFAULT clock_timestamp(), payload text)");
        db.run(&format!("SELECT ttl.{policy}"));
        pgbench(
            &cluster,
            Some("INSERT INTO t (payload) SELECT repeat('x', 90) FROM generate_series(1, 100)"),
            "-R 200 -T 75",
        );
        let delay = db.number(&format!("SELECT extract(epoch FROM {figure}) FROM ttl.stats"));
        row(work, duration(delay), format!("target {target}"), String::new());
        db.run("DROP TABLE t");
    }
}

pub fn foreground(directory: &Path) {
    const SIDES: [&str; 3] = ["reaper off", "reaper yielding (default)", "yield_to_load => false"];
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    checked(cluster.tool("pgbench").args(["-i", "-q", "-s", "20"]));
    let backlog = Workload { rows: 12_000_000, payload: "''::text", ..PLAIN };
    backlog.load(&mut db);
    backlog.set_policy(&mut db);
    db.run("CHECKPOINT");

    let mut latencies = [(); 3].map(|()| Vec::new());
    let mut deleted = Vec::new();
    let mut run = |side: usize| {
        let before = db.number("SELECT deleted_rows FROM ttl.stats");
        // The reaper starts once the load is there.
        let start =
            format!("SELECT pg_sleep(0.5); SELECT ttl.configure('t', yield_to_load => {}), ttl.resume('t')", side == 1);
        let starter = (side > 0).then(|| cluster.connect().spawn(&start));
        let result = pgbench(
            &cluster,
            None,
            if side == 2 { "-M prepared -c 4 -j 2 -T 2 -l" } else { "-M prepared -c 4 -j 2 -T 4 -l" },
        );
        starter.map(|starter| starter.finish().1.unwrap());
        db.run("SELECT ttl.pause('t')");
        if side == 1 {
            deleted.push((db.number("SELECT deleted_rows FROM ttl.stats") - before) / 3.5);
        }
        db.run("VACUUM pgbench_accounts, pgbench_branches, pgbench_tellers");
        latencies[side].push(result.latencies);
        result.per_second
    };
    let [off, on] = alternate(17, &mut run);
    run(2);

    let [off_p99, on_p99] = [0, 1]
        .map(|side| quantile(&mut latencies[side].iter_mut().map(|run| quantile(run, 0.99)).collect::<Vec<_>>(), 0.5));
    row(
        "pgbench on both cores beside a backlog: throughput",
        format!("{on:.0} tps"),
        format!("{off:.0} tps (reaper off)"),
        format!("{:.3}", on / off),
    );
    row("… p99 latency", format!("{on_p99:.2} ms"), format!("{off_p99:.2} ms"), format!("{:.3}", on_p99 / off_p99));
    row(
        "… rows deleted a second meanwhile",
        format!("{:.0}", quantile(&mut deleted, 0.5)),
        String::new(),
        String::new(),
    );
    let series: Vec<_> = SIDES.into_iter().zip(latencies.map(|runs| runs.concat())).collect();
    charts::latency(&directory.join("foreground.svg"), series);
}
