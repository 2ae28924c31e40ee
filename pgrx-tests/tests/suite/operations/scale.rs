//! Many policies in one database.

use std::time::Instant;

use pg_ttl_tests::{heavy, Cluster};

#[test]
fn ten_thousand_policies_are_all_listed_and_all_served() {
    let _load = heavy();
    let cluster = Cluster::with(&["autovacuum = off", "shared_buffers = 256MB"]);
    let mut db = cluster.connect();
    db.run("SET client_min_messages = warning");
    db.run(
        "DO $$ BEGIN
             FOR n IN 1..10000 LOOP
                 EXECUTE format('CREATE TABLE t%s (at timestamptz)', n);
                 PERFORM ttl.expire_at(('t' || n)::regclass, 'at', use_index => n % 3 = 0);
                 IF n % 100 = 0 THEN
                     EXECUTE format('INSERT INTO t%s VALUES (now())', n);
                     COMMIT;
                 END IF;
             END LOOP;
         END $$",
    );
    db.eventually("SELECT count(*), sum(deleted_rows), max(deleted_rows) FROM ttl.stats", "10000|100|1");

    // The lock table is of the default size, so a view that kept a lock on each table would overflow it.
    let mut monitor = cluster.connect();
    for (query, expected) in [
        ("SELECT state, count(*) FROM ttl.policies GROUP BY 1", "active|10000"),
        ("SELECT count(*) FROM ttl.stats WHERE coalesce(oldest_overdue, '0') < '1 hour'", "10000"),
        ("SELECT count(DISTINCT table_name) FROM ttl.deletion_delays WHERE rows > 0", "100"),
        ("SELECT count(*) FROM ttl.operations WHERE state <> 'done'", "0"),
        ("SELECT problem FROM ttl.check()", ""),
    ] {
        let start = Instant::now();
        monitor.expect(query, expected);
        println!("{:>10.0?}  {query}", start.elapsed());
    }
}
