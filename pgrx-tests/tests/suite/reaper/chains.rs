//! Rows that can only go together, or in order.

use std::time::Instant;

use pg_ttl_tests::{heavy, timed, Conn};

use super::{cluster, stat, trigger};

/// A table `t` of expired rows, of which row `g` refers to row `prev`, under a paused policy.
fn linked(db: &mut Conn, rows: u32, prev: &str, action: &str, hides: bool) {
    db.run(&format!(
        "DROP TABLE IF EXISTS t CASCADE; CREATE TABLE t (id int PRIMARY KEY, prev int, at timestamptz);
         INSERT INTO t SELECT g, nullif({prev}, 0), now() - interval '1 min' + g * interval '1 us' FROM generate_series(1, {rows}) g;
         CREATE INDEX ON t (prev); ALTER TABLE t ADD FOREIGN KEY (prev) REFERENCES t ON DELETE {action}; ANALYZE t;
         SELECT ttl.expire_at('t', 'at', hide_expired => {hides}), ttl.pause('t')"
    ));
}

#[test]
fn chains_trees_and_cycles_go_by_every_route_and_under_every_action() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    for prev in ["g - 1", "(g + 1) % 3001", "g / 2", "g % 3000 + 1", "g", "(g::bigint * 7919) % 3001"] {
        for (action, hides) in
            [("NO ACTION", false), ("RESTRICT", false), ("CASCADE", true), ("SET NULL", true), ("NO ACTION", true)]
        {
            linked(&mut db, 3000, prev, action, hides);
            db.run("SELECT ttl.configure('t', batch_size => 500, yield_to_load => false)");
            db.expect("BEGIN; SELECT ttl.reap('t'); ROLLBACK", "3000");
            if hides {
                db.run("BEGIN; INSERT INTO t VALUES (1); ROLLBACK");
            }
            db.run("SELECT ttl.resume('t')");
            db.eventually(&stat("t", "deleted_rows, blocked_rows, last_error"), "3000|0|NULL");
        }
    }
}

#[test]
fn a_long_chain_takes_time_in_proportion_and_goes_in_ordinary_batches() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    linked(&mut db, 100_000, "g - 1", "NO ACTION", false);
    let started = Instant::now();
    db.run("BEGIN; DELETE FROM t; ROLLBACK");
    let by_hand = started.elapsed();
    db.run("CREATE TABLE gone (id int, batch xid8 DEFAULT pg_current_xact_id())");
    db.run("SELECT ttl.configure('t', yield_to_load => false, archive_table => 'gone'), ttl.resume('t')");
    db.eventually("SELECT count(*) FROM gone, pg_sleep(0.1)", "100000");
    // This build is not optimized. `make bench` has the ratio.
    assert!(started.elapsed() < by_hand * 15, "{:?} against {by_hand:?}", started.elapsed());
    db.expect("SELECT max(count) <= 10000 FROM (SELECT count(*) FROM gone GROUP BY batch) s", "t");

    linked(&mut db, 30_000, "g % 30000 + 1", "CASCADE", true);
    db.run("INSERT INTO t VALUES (1)");
    assert_eq!(db.stored("t"), 1);
}

#[test]
fn a_chain_stays_as_far_as_a_row_that_is_live_locked_or_refused_needs_it() {
    let cluster = cluster(&[]);
    let (mut db, mut holder) = (cluster.connect(), cluster.connect());
    for obstacle in ["live", "locked", "refused"] {
        linked(&mut db, 3000, "g - 1", "NO ACTION", false);
        match obstacle {
            "live" => db.run("UPDATE t SET at = 'infinity', prev = 2000 WHERE id = 3000"),
            "locked" => holder.run("BEGIN; SELECT FROM t WHERE id = 2000 FOR KEY SHARE"),
            _ => trigger(&mut db, "t", "AFTER DELETE", "IF OLD.id = 2000 THEN RAISE 'not this one'; END IF"),
        }
        db.run("SELECT ttl.configure('t', batch_size => 100), ttl.resume('t')");
        db.eventually("SELECT count(*), blocked_rows FROM t, ttl.stats WHERE id < 3000 GROUP BY 2", "2000|2000");
        holder.run("ROLLBACK");
        db.run("DROP TRIGGER IF EXISTS users_own ON t; DELETE FROM t WHERE id = 3000");
        db.eventually_stores("t", 0);
    }
}

#[test]
fn max_rows_takes_a_chain_from_its_end_and_a_cycle_whole() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    linked(&mut db, 100, "g - 1", "NO ACTION", false);
    db.expect("SELECT ttl.reap('t', 10); SELECT max(id) FROM t", "10,90");
    linked(&mut db, 100, "g % 100 + 1", "NO ACTION", false);
    db.expect("SELECT ttl.reap('t', 10)", "100");
}

#[test]
fn a_cycle_through_partitions_or_tables_goes_unless_one_of_them_may_not_delete() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE p (id int PRIMARY KEY, prev int, at timestamptz) PARTITION BY HASH (id);
         CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE p1 (at timestamptz, prev int, id int NOT NULL); ALTER TABLE p ATTACH PARTITION p1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO p SELECT g, g % 500 + 1, now() FROM generate_series(1, 500) g;
         CREATE INDEX ON p (prev); ALTER TABLE p ADD FOREIGN KEY (prev) REFERENCES p; SELECT ttl.expire_at('p', 'at');

         CREATE TABLE a (id int PRIMARY KEY, b text, at timestamptz); CREATE TABLE b (id varchar PRIMARY KEY, a bigint, at timestamptz);
         INSERT INTO a SELECT g, g, now() FROM generate_series(1, 50) g; INSERT INTO b SELECT g, g % 50 + 1, now() FROM generate_series(1, 50) g;
         ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b; ALTER TABLE b ADD FOREIGN KEY (a) REFERENCES a;
         SELECT ttl.expire_at('a', 'at'), ttl.expire_at('b', 'at'), ttl.pause('b')",
    );
    db.eventually_stores("p", 0);
    db.eventually(&stat("a", "deleted_rows, blocked_rows"), "0|50");
    db.expect("SELECT ttl.reap('a')", "0");
    db.run("SELECT ttl.configure('b', keep_expired => '1 day'), ttl.resume('b')");
    db.expect("SELECT ttl.reap('a')", "0");
    db.run("SELECT ttl.reset('b', 'keep_expired')");
    db.eventually("SELECT deleted_rows FROM ttl.stats ORDER BY table_name::text", "50,50,500");
}

#[test]
fn a_hold_that_begins_while_a_chain_is_going_stops_it() {
    let cluster = cluster(&["ttl.hold_period = '10min'"]);
    let mut db = cluster.connect();
    linked(&mut db, 2000, "g - 1", "NO ACTION", true);
    db.run("SELECT ttl.configure('t', 100), ttl.resume('t')");
    db.eventually(&stat("t", "deleted_rows > 10"), "t");
    db.run(r#"ALTER TABLE t DISABLE TRIGGER "~ttl_write"; ALTER TABLE t ENABLE TRIGGER "~ttl_write""#);
    let stored = db.stored("t");
    db.run("INSERT INTO t VALUES (-1, NULL, now())");
    db.eventually_stores("t WHERE id = -1", 0);
    db.run("SELECT pg_sleep(0.3)");
    assert_eq!(db.stored("t"), stored);
}

#[test]
fn following_a_chain_is_quick_with_any_index_or_none() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    for indexes in [
        "",
        "CREATE INDEX ON t USING hash (prev)",
        "CREATE INDEX ON t (tenant, at); CREATE INDEX ON t (prev); CREATE INDEX ON t (tenant)",
        // The index is marked as not for older snapshots.
        "UPDATE t SET note = 1 WHERE id > 19990; CREATE INDEX ON t (tenant, prev)",
    ] {
        db.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (tenant int, id int, prev int, at timestamptz, note int, PRIMARY KEY (tenant, id)) WITH (fillfactor = 80);
             INSERT INTO t SELECT 1, g, nullif(g - 1, 0), CASE WHEN g < 20000 THEN now() END FROM generate_series(1, 20000) g;
             {indexes}; ALTER TABLE t ADD FOREIGN KEY (tenant, prev) REFERENCES t; SELECT ttl.expire_at('t', 'at'), ttl.pause('t')"
        ));
        db.expect("SET statement_timeout = '10s'; SELECT ttl.reap('t')", "0");
        assert!(db.notices().contains("could not delete 19999 rows"), "{indexes}");
    }
}

#[test]
fn another_policys_cap_and_hours_hold_for_the_rows_that_refer_to_ours() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    let hours = "to_char(now() + '2 hours', 'HH24:MI-') || to_char(now() + '3 hours', 'HH24:MI')";
    for limit in ["max_rows_per_second => 1".to_owned(), format!("active_hours => {hours}")] {
        db.run(&format!(
            "DROP TABLE IF EXISTS a, b; CREATE TABLE a (id int PRIMARY KEY, b int, at timestamptz);
             CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a, at timestamptz); ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b;
             INSERT INTO a VALUES (1, NULL, now()); INSERT INTO b SELECT generate_series(1, 500), 1, now();
             SELECT ttl.expire_at('a', 'at'), ttl.expire_at('b', 'at'), ttl.configure('b', {limit})"
        ));
        db.eventually(&stat("a", "blocked_rows"), "1");
        assert!(db.stored("b") > 400, "{limit}");
    }
}
