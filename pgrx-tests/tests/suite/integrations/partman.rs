//! A table whose partitions pg_partman makes and retires.

use pg_ttl_tests::{skipped, Cluster};

use crate::operations::{await_reaper, backdated, state_of};

#[test]
fn partitions_that_pg_partman_makes_are_covered_and_those_it_retires_are_let_go() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    // Version 5 changed the arguments of create_parent.
    if db.rows("SELECT FROM pg_available_extensions WHERE name = 'pg_partman' AND default_version ~ '^4'").is_empty() {
        return skipped("pg_partman");
    }
    db.run(
        "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
         CREATE TABLE events (id int, day timestamptz NOT NULL) PARTITION BY RANGE (day);
         SELECT partman.create_parent('public.events', 'day', 'native', 'daily', p_premake => 1,
                                      p_start_partition => (current_date - 10)::text);
         SELECT ttl.expire_after('events', '1 hour'); SELECT ttl.pause('events');
         INSERT INTO events VALUES (1, now());
         UPDATE partman.part_config SET premake = 5;
         SELECT partman.run_maintenance()",
    );
    backdated(&mut db, "2 hours", "INSERT INTO events VALUES (2, now() + '4 days'), (3, now() - interval '9 days')");
    db.expect("SELECT count(*) FROM events", "1");
    assert_eq!(db.stored("events_default"), 0);

    // Moving rows out of the default partition rewrites them, and must move the hidden ones too.
    backdated(&mut db, "2 hours", "INSERT INTO events VALUES (4, now() + '30 days')");
    backdated(&mut db, "30 minutes", "INSERT INTO events VALUES (5, now() + '30 days')");
    db.run("SELECT partman.partition_data_time('public.events')");
    assert_eq!((db.stored("events_default"), db.stored("events")), (0, 5));
    db.expect("SELECT id, ttl.remaining(e) < '31 minutes' FROM events e ORDER BY id", "1|f,5|t");

    // A partition that is detached and kept has no policy any more.
    let retired = db.one("SELECT 'events_p' || to_char(now() - interval '9 days', 'YYYY_MM_DD')");
    db.run("UPDATE partman.part_config SET retention = '5 days'; SELECT partman.run_maintenance()");
    db.run("SELECT ttl.resume('events')");
    db.eventually_stores("events", 2);
    await_reaper(&mut db);
    db.expect(&format!("SELECT id FROM {retired}"), "3");

    db.run("UPDATE partman.part_config SET retention = '2 days', retention_keep_table = false");
    db.run("SELECT partman.run_maintenance()");
    db.expect("SELECT to_regclass('events_p' || to_char(now() - interval '4 days', 'YYYY_MM_DD'))", "NULL");
    db.expect(&state_of("events"), "active");
}
