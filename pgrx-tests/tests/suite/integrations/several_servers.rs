//! A streaming standby through a failover, and shards behind postgres_fdw.

use pg_ttl_tests::{Cluster, Conn};

use crate::operations::{await_reaper, backdated, stored_rows};

const STATES: &str = "SELECT table_name, state FROM ttl.policies ORDER BY table_name::text";

#[test]
fn a_standby_hides_rows_and_takes_over_deleting_when_promoted() {
    let primary = Cluster::with(&["ttl.reaper_enabled = off"]);
    let standby = primary.standby(&["ttl.reaper_enabled = on"]);
    let (mut db, mut copy) = (primary.connect(), standby.connect());
    for table in ["carts", "on_hold", "on_pause"] {
        db.run(&format!("CREATE TABLE {table} (id int PRIMARY KEY); SELECT ttl.expire_after('{table}', '1 day')"));
        backdated(&mut db, "2 hours", &format!("INSERT INTO {table} VALUES (1), (2), (3)"));
    }
    db.run("INSERT INTO carts VALUES (4)");
    copy.eventually("SELECT count(*) FROM pg_class WHERE relname = 'on_pause'", "1");
    copy.run("PREPARE ids AS SELECT id FROM carts ORDER BY id");
    copy.eventually("EXECUTE ids", "1,2,3,4");

    db.run(
        "SELECT ttl.expire_after('on_hold', '1 hour'); SET ttl.hold_period = 0;
         SELECT ttl.expire_after('carts', '1 hour');
         SELECT ttl.expire_after('on_pause', '1 hour'); SELECT ttl.pause('on_pause');
         SELECT ttl.reap('carts', max_rows => 1)",
    );
    let states = "carts|active,on_hold|held,on_pause|paused";
    copy.eventually(STATES, states);
    copy.expect("EXECUTE ids", "4");
    copy.expect("SELECT total_rows, expired_rows FROM ttl.preview('carts')", "3|2");
    copy.expect("SELECT count(*) FROM ttl.stats", "3");
    copy.run("TABLE ttl.operations; TABLE ttl.deletion_delays; TABLE ttl.workers; SELECT ttl.check()");
    copy.fails("SELECT ttl.reap('carts')", "25006");
    copy.fails("SELECT ttl.pause('carts')", "25006");
    let stamp = db.one("SELECT _ts FROM carts");

    primary.stop("immediate");
    standby.promote();
    copy.eventually_stores("carts", 1);
    copy.expect("SELECT _ts FROM carts", &stamp);
    await_reaper(&mut copy);
    copy.expect(STATES, states);
    assert_eq!((copy.stored("on_hold"), copy.stored("on_pause")), (3, 3));
    copy.expect("INSERT INTO on_pause VALUES (1) RETURNING _ts >= now()", "t");
}

/// A shard with three carts from `first` on, written three hours, 90 minutes and no time ago.
fn shard(first: u32, lifetime: &str) -> (Cluster, Conn) {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(&format!(
        "CREATE TABLE carts (id int PRIMARY KEY, note text);
         SELECT ttl.expire_after('carts', '{lifetime}'); SELECT ttl.pause('carts')"
    ));
    for (id, age) in (first..).zip(["3 hours", "90 minutes", "0 seconds"]) {
        backdated(&mut db, age, &format!("INSERT INTO carts VALUES ({id})"));
    }
    (cluster, db)
}

#[test]
fn a_coordinator_without_the_extension_never_sees_a_shards_expired_rows() {
    let ((low, mut low_db), (high, mut high_db)) = (shard(1, "1 hour"), shard(11, "2 hours"));
    let coordinator = Cluster::init(low.bindir(), &["shared_preload_libraries = ''"]);
    coordinator.boot();
    let mut db = coordinator.connect();
    db.run("CREATE EXTENSION postgres_fdw; CREATE TABLE carts (id int, note text) PARTITION BY RANGE (id)");
    for (name, shard, bounds) in [("low", &low, "FROM (0) TO (10)"), ("high", &high, "FROM (10) TO (20)")] {
        db.run(&format!(
            "CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw
                 OPTIONS (host '{}', dbname 'postgres', async_capable 'true', fetch_size '1');
             CREATE USER MAPPING FOR postgres SERVER {name};
             CREATE FOREIGN TABLE {name} PARTITION OF carts FOR VALUES {bounds}
                 SERVER {name} OPTIONS (table_name 'carts')",
            shard.path().display()
        ));
    }

    db.expect("SELECT id FROM carts ORDER BY id", "3,12,13");
    // postgres_fdw reads much as pg_dump does: whole tables, through a cursor, with a snapshot and settings like its.
    db.expect("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; TABLE low; COMMIT", "3|NULL");
    db.run("SET enable_partitionwise_aggregate = on; SET enable_partitionwise_join = on");
    db.expect("SELECT count(*), min(id) FROM carts", "3|3");
    db.expect("SELECT count(*) FROM carts a JOIN carts b USING (id)", "3");
    db.expect("SELECT id FROM carts WHERE id IN (1, 11) FOR UPDATE", "");
    db.expect("UPDATE carts SET note = 'renewed' WHERE id IN (2, 12) RETURNING id", "12");
    db.expect("DELETE FROM carts WHERE id = 11 AND random() >= 0 RETURNING id", "");
    db.expect("INSERT INTO carts VALUES (1, 'new'), (3, 'new') ON CONFLICT DO NOTHING RETURNING id", "1");
    high_db.expect("SELECT ttl.remaining(c) > '110 minutes' FROM carts c WHERE id = 12", "t");
    assert_eq!(stored_rows(&mut low_db, "SELECT id FROM carts ORDER BY id"), ["1", "2", "3"]);

    for shard in [&mut low_db, &mut high_db] {
        shard.run("SELECT ttl.resume('carts')");
        shard.eventually_stores("carts", 2);
    }
    db.expect("SELECT id FROM carts ORDER BY id", "1,3,12,13");
}
