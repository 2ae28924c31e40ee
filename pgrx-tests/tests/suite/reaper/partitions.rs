//! `drop_partitions`

use pg_ttl_tests::Conn;

use super::{cluster, stat, trigger};

const PARTITIONS: &str = "SELECT relid FROM pg_partition_tree('t') WHERE isleaf ORDER BY relid::text";

/// `old` has expired whole, and `current` in part.
fn partitioned(db: &mut Conn) {
    db.run(
        "DROP TABLE IF EXISTS t CASCADE; CREATE TABLE t (id int, at timestamptz, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
         CREATE TABLE old PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
         CREATE TABLE current PARTITION OF t FOR VALUES FROM ('2020-01-01') TO ('2999-01-01');
         INSERT INTO t SELECT g, (ARRAY['2019-01-01', '2021-01-01', '2998-01-01'])[1 + g % 3]::timestamptz FROM generate_series(1, 300) g;
         SELECT ttl.expire_at('t', 'at'), ttl.pause('t')",
    );
}

#[test]
fn a_partition_whose_range_has_expired_goes_in_one_step_only_when_asked() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    for (drops, left, figures) in [(false, "current,old", "200|0"), (true, "current", "200|1")] {
        partitioned(&mut db);
        db.run(&format!("SELECT ttl.configure('t', drop_partitions => {drops}), ttl.resume('t')"));
        db.eventually(&stat("t", "deleted_rows, dropped_partitions"), figures);
        db.expect(PARTITIONS, left);
        assert_eq!(db.stored("t"), 100);
    }
}

#[test]
fn rows_that_something_needs_one_by_one_keep_their_partition() {
    let cluster = cluster(&["wal_level = logical"]);
    let mut db = cluster.connect();
    let needs: [&dyn Fn(&mut Conn); 6] = [
        &|db| trigger(db, "t", "AFTER DELETE", "NULL"),
        &|db| {
            db.run("CREATE TABLE child (id int, at timestamptz, FOREIGN KEY (id, at) REFERENCES t ON DELETE CASCADE)")
        },
        &|db| db.run("CREATE PUBLICATION p FOR TABLE t"),
        &|db| db.run("CREATE TABLE gone (id int); SELECT ttl.configure('t', archive_table => 'gone')"),
        &|db| db.run("CREATE VIEW v AS TABLE old"),
        &|db| db.run("SELECT pg_create_logical_replication_slot('s', 'test_decoding')"),
    ];
    for need in needs {
        partitioned(&mut db);
        need(&mut db);
        db.run("SELECT ttl.configure('t', drop_partitions => true), ttl.resume('t')");
        db.eventually(&stat("t", "deleted_rows, dropped_partitions"), "200|0");
        db.expect(PARTITIONS, "current,old");
    }
}

#[test]
fn a_range_goes_with_its_subpartitions_when_its_time_comes_and_never_with_a_timeless_row() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    let soon = db.number("SELECT extract(epoch FROM now())::bigint + 3");
    db.run(&format!(
        "CREATE TABLE t (id int, at bigint) PARTITION BY RANGE (at);
         CREATE TABLE timeless PARTITION OF t FOR VALUES FROM (0) TO (1000);
         CREATE TABLE soon PARTITION OF t FOR VALUES FROM (1000) TO ({soon}) PARTITION BY LIST (id);
         CREATE TABLE soon1 PARTITION OF soon FOR VALUES IN (1); CREATE TABLE soon2 PARTITION OF soon DEFAULT;
         CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 0), (1, NULL);
         SELECT ttl.expire_at('t', 'at', epoch_unit => 'seconds'), ttl.configure('t', drop_partitions => true)"
    ));
    db.eventually(PARTITIONS, "rest,timeless");
    db.expect(&format!("SELECT count(*), extract(epoch FROM now()) >= {soon} FROM t"), "2|t");
}

#[test]
fn while_the_parent_is_in_use_rows_go_one_by_one_and_the_partition_later() {
    let cluster = cluster(&[]);
    let (mut db, mut reader) = (cluster.connect(), cluster.connect());
    partitioned(&mut db);
    reader.run("BEGIN; SELECT count(*) FROM t");
    db.run("SELECT ttl.configure('t', drop_partitions => true), ttl.resume('t')");
    db.eventually(&stat("t", "deleted_rows, dropped_partitions"), "200|0");
    reader.run("COMMIT");
    db.eventually(PARTITIONS, "current");
}

const TWO_OLD_RANGES: &str = "
    CREATE TABLE t (at timestamptz) PARTITION BY RANGE (at);
    CREATE TABLE a PARTITION OF t FOR VALUES FROM ('2000-01-01') TO ('2001-01-01');
    CREATE TABLE b PARTITION OF t FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');
    SELECT ttl.expire_at('t', 'at'), ttl.configure('t', drop_partitions => true), ttl.pause('t');
    INSERT INTO t VALUES ('2000-06-01'), ('2001-06-01')";

#[test]
fn a_partition_that_is_being_detached_keeps_its_rows() {
    let cluster = cluster(&[]);
    let (mut db, mut reader) = (cluster.connect(), cluster.connect());
    db.run(TWO_OLD_RANGES);
    reader.run("BEGIN; SELECT FROM t");
    let detach = cluster.connect().spawn("ALTER TABLE t DETACH PARTITION a CONCURRENTLY");
    detach.await_blocked(&mut db);
    db.run(&format!("SELECT pg_cancel_backend({})", detach.pid()));
    assert_eq!(detach.finish().1, Err("57014".to_owned()));
    reader.run("COMMIT");

    db.run("SELECT ttl.resume('t')");
    db.eventually("SELECT to_regclass('b')", "NULL");
    crate::operations::await_reaper(&mut db);
    db.expect("SELECT ttl.reap('t'), (SELECT count(*) FROM ttl.check())", "0|0");
    db.expect("ALTER TABLE t DETACH PARTITION a FINALIZE; SELECT count(*) FROM a", "1");
}

#[test]
fn rows_go_one_by_one_where_a_standby_may_be_decoding_them() {
    if pg_ttl_tests::server_major() < 16 {
        return pg_ttl_tests::skipped("PostgreSQL 16");
    }
    let cluster = cluster(&["wal_level = logical"]);
    let _standby = cluster.standby(&[]);
    let mut db = cluster.connect();
    db.eventually("SELECT count(*) FROM pg_stat_replication", "1");
    db.run(&format!("{TWO_OLD_RANGES}; SELECT ttl.resume('t')"));
    db.eventually("SELECT deleted_rows, dropped_partitions FROM ttl.stats", "2|0");
}
