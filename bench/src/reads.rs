//! Reads with hiding, against the same rows in a table with no policy.

use std::path::Path;

use crate::measure::{alternate, cluster, duration, pgbench, row, seconds, vacuum};

/// A query with hiding, with no policy, and with the recipe's filter. `@` is the table and `$` the filter's place.
fn sides(query: &str) -> [String; 3] {
    [("hiding", ""), ("plain", ""), ("plain", "AND _ts > now() - interval '1 day'")]
        .map(|(table, filter)| query.replace('@', table).replace('$', filter))
}

pub fn all(_: &Path) {
    let cluster = cluster(&["max_parallel_workers_per_gather = 0", "jit = off"]);
    let mut db = cluster.connect();
    for table in ["hiding", "plain"] {
        db.run(&format!(
            "CREATE TABLE {table} AS SELECT g AS id, g % 1000 AS owner, md5(g::text) AS token, repeat('x', 60) AS payload, now() AS _ts
             FROM generate_series(1, 1000000) g;
             ALTER TABLE {table} ADD PRIMARY KEY (id); CREATE INDEX {table}_owner ON {table} (owner)"
        ));
    }
    vacuum(&mut db);
    db.run("SELECT ttl.expire_after('hiding', '1 day')");

    for protocol in ["prepared", "simple"] {
        let [ours, theirs, recipe] = alternate(21, |side| {
            let script = format!("\\set id random(1, 1000000)\n{}", sides("SELECT * FROM @ WHERE id = :id $")[side]);
            pgbench(&cluster, Some(&script), &format!("-M {protocol} -c 8 -j 2 -T 1")).per_second
        });
        row(
            &format!("Point reads, {protocol}"),
            format!("{ours:.0} tps"),
            format!("{theirs:.0} tps (no policy), {recipe:.0} tps (recipe)"),
            format!("{:.3}", ours / theirs),
        );
    }

    let mut compare = |work: &str, prepare: &str, query: &str| {
        db.run(prepare);
        let queries = sides(query);
        let [ours, theirs, recipe] = alternate(15, |side| seconds(|| db.run(&queries[side])));
        let baseline = format!("{} (no policy), {} (recipe)", duration(theirs), duration(recipe));
        row(work, duration(ours), baseline, format!("{:.2}× the time", ours / theirs));
    };
    let scans = "SET enable_indexonlyscan = off; SET enable_indexscan = off; SET enable_bitmapscan = off";
    compare("Full scan, `count(*)`", scans, "SELECT count(*) FROM @ WHERE true $");
    compare("Full scan, `GROUP BY`", "", "SELECT owner, max(token) FROM @ WHERE true $ GROUP BY owner");
    compare("Full scan, a rare value", "", "SELECT * FROM @ WHERE token = 'absent' $");
    compare("Full scan, `LIKE`", "", "SELECT * FROM @ WHERE token LIKE '%abcde%' $");
    let counted = "SELECT count(*) FROM @ WHERE owner < 100 $";
    compare("A read that was index-only, 100,000 scattered rows", "RESET ALL", counted);
    let include = "CREATE INDEX ON hiding (owner) INCLUDE (_ts); DROP INDEX hiding_owner; CREATE INDEX ON plain (owner) INCLUDE (_ts); DROP INDEX plain_owner";
    compare("… with `INCLUDE (_ts)` on both tables", include, counted);
    assert!(db.rows("EXPLAIN SELECT count(*) FROM hiding WHERE owner < 100").concat().contains("Index Only Scan"));
}
