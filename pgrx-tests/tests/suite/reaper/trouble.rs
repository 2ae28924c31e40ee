use pg_ttl_tests::{heavy, timed};

use super::{backlog, cluster, private_kilobytes, rate, stat, trigger, NEXT_XID, WORKER};

#[test]
fn more_pinned_rows_than_a_batch_holds_do_not_stop_the_rest_or_cause_spinning() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 5_000);
    db.run("CREATE TABLE pin (id int PRIMARY KEY REFERENCES t ON DELETE RESTRICT)");
    db.run("INSERT INTO pin SELECT id FROM t WHERE id <= 300 OR id % 1000 = 0; SELECT ttl.configure('t', batch_size => 100), ttl.resume('t')");
    db.eventually(&stat("t", "deleted_rows, blocked_rows, last_error LIKE '%pin_id_fkey%'"), "4695|305|t");
    assert!(rate(&mut db, NEXT_XID, 4.0) < 305.0);
    assert_eq!(cluster.log().matches("could not delete").count(), 1);

    db.run("TRUNCATE pin");
    db.eventually(&stat("t", "deleted_rows, blocked_rows, oldest_overdue"), "5000|0|00:00:00");
}

#[test]
fn a_trigger_that_fails_or_spares_rows_blocks_only_those() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    for (table, action, cause) in
        [("raising", "RAISE 'not this one'", "not this one"), ("sparing", "RETURN NULL", "returned NULL")]
    {
        backlog(&mut db, table, 1_000);
        trigger(&mut db, table, "BEFORE DELETE", &format!("IF OLD.id % 100 = 1 THEN {action}; END IF"));
        db.run(&format!("SELECT ttl.resume('{table}')"));
        db.eventually(&stat(table, &format!("deleted_rows, blocked_rows, last_error LIKE '%{cause}%'")), "990|10|t");
        db.run(&format!("UPDATE {table} SET at = 'infinity' WHERE id = 1; DROP TRIGGER users_own ON {table}"));
        db.eventually(&stat(table, "deleted_rows, blocked_rows"), "999|0");
    }
}

#[test]
fn a_trigger_that_hangs_on_one_row_holds_up_no_other_row_or_table() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "slow", 200);
    backlog(&mut db, "other", 200);
    trigger(
        &mut db,
        "slow",
        "BEFORE DELETE",
        "PERFORM pg_sleep(CASE OLD.id WHEN 1 THEN 3600 WHEN 2 THEN 1.2 ELSE 0 END)",
    );
    db.run("SELECT ttl.resume('slow'), ttl.resume('other')");
    db.eventually_stores("other", 0);
    db.eventually("SELECT id FROM slow", "1");
    db.eventually(&stat("slow", "blocked_rows, last_error LIKE '%timeout%'"), "1|t");
}

#[test]
fn locked_rows_and_tables_are_passed_over_and_named() {
    let cluster = cluster(&[]);
    let (mut db, mut holder) = (cluster.connect(), cluster.connect());
    ["by_row", "by_table", "by_child", "free"].iter().for_each(|table| backlog(&mut db, table, 1_000));
    db.run(
        "CREATE TABLE child (id int PRIMARY KEY REFERENCES by_child ON DELETE CASCADE); INSERT INTO child VALUES (5)",
    );
    db.run("SELECT ttl.configure('by_row', batch_size => 50)");
    holder.run("BEGIN; SELECT FROM by_row WHERE id <= 200 FOR KEY SHARE; LOCK by_table IN SHARE MODE; SELECT FROM child FOR UPDATE");
    db.run("SELECT ttl.resume(table_name) FROM ttl.policies");

    db.eventually_stores("free", 0);
    for (table, figures) in [("by_row", "800|200"), ("by_table", "0|0"), ("by_child", "999|1")] {
        db.eventually(&stat(table, "deleted_rows, blocked_rows, last_error LIKE '%lock%'"), &format!("{figures}|t"));
    }
    holder.run("COMMIT");
    db.eventually("SELECT sum(deleted_rows), sum(blocked_rows) FROM ttl.stats", "4000|0");
}

#[test]
fn a_published_table_with_no_replica_identity_is_reported_and_not_deleted_from() {
    let cluster = cluster(&["wal_level = logical"]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 500);
    db.run("ALTER TABLE t REPLICA IDENTITY NOTHING; CREATE PUBLICATION p FOR TABLE t; SELECT ttl.resume('t')");
    db.eventually(&stat("t", "deleted_rows, blocked_rows, last_error LIKE '%replica identity%'"), "0|500|t");
    db.run("ALTER TABLE t REPLICA IDENTITY DEFAULT");
    db.eventually_stores("t", 0);
}

#[test]
fn a_workers_memory_stays_flat_over_100000_batches_with_failures_among_them() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 105_000);
    trigger(&mut db, "t", "AFTER DELETE", "IF OLD.id % 10 = 0 THEN RAISE 'no %', OLD.id; END IF");
    db.run("SELECT ttl.configure('t', batch_size => 1, yield_to_load => false), ttl.resume('t')");
    let mut kilobytes_after = |rows: u32| {
        db.eventually(&format!("SELECT deleted_rows + blocked_rows >= {rows} FROM ttl.stats, pg_sleep(0.1)"), "t");
        let pid = db.one(WORKER);
        (private_kilobytes(&pid), pid)
    };
    let sizes = [5_000, 30_000, 55_000, 80_000, 105_000].map(&mut kilobytes_after);
    assert_eq!(sizes[0].1, sizes[4].1, "one process did all the work");
    assert!(sizes[4].0 - sizes[0].0 < 1024, "{sizes:?}");
}
