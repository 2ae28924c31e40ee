//! The reaper deletes a block's rows together, with code of its own. The result must be what DELETE leaves.

use pg_ttl_tests::{checked, Cluster, Conn};

use super::cluster;

/// Rows of every kind that a page can hold, two thirds of them expired.
fn load(db: &mut Conn, table: &str) {
    db.run(&format!(
        "CREATE TABLE {table} (id int, at timestamptz, note text) WITH (autovacuum_enabled = off, fillfactor = 70);
         ALTER TABLE {table} ALTER note SET STORAGE EXTERNAL;
         INSERT INTO {table} SELECT g, (ARRAY['2001-01-01', '2002-01-01', 'infinity'])[1 + g % 3]::timestamptz,
             CASE WHEN g % 97 = 0 THEN repeat('x', 3000) WHEN g % 2 = 0 THEN 'short' END FROM generate_series(1, 3000) g"
    ));
    db.run(&format!("VACUUM FREEZE {table}"));
    db.run(&format!("UPDATE {table} SET note = 'updated' WHERE id % 50 = 0 AND id < 1000"));
    db.run(&format!("SELECT FROM {table} WHERE id % 51 = 0 AND id < 1000 FOR UPDATE"));
    db.run(&format!("BEGIN; UPDATE {table} SET note = 'undone' WHERE id % 52 = 0 AND id < 1000; ROLLBACK"));
    db.run(&format!("SELECT count(*) FROM {table}"));
}

/// The headers and WAL records that `statement` leaves, less what differs between any two transactions.
fn traces(cluster: &Cluster, db: &mut Conn, table: &str, statement: &str) -> (Vec<String>, Vec<String>) {
    let start = db.one("SELECT pg_current_wal_insert_lsn()");
    db.run(&format!("BEGIN; {statement}"));
    let xid = db.one("SELECT pg_current_xact_id()");
    let headers = db.rows(&format!(
        "SELECT block, lp, t_ctid, t_infomask, t_infomask2, t_field3 = max(t_field3) OVER ()
         FROM generate_series(0, pg_relation_size('{table}') / 8192 - 1) block, heap_page_items(get_raw_page('{table}', block))
         WHERE t_xmax::text = '{xid}' ORDER BY 1, 2"
    ));
    db.run("COMMIT");
    let (end, file) =
        (db.one("SELECT pg_current_wal_flush_lsn()"), db.one(&format!("SELECT pg_relation_filenode('{table}')")));
    let dump =
        checked(cluster.tool("pg_waldump").args(["--rmgr=Heap", "--xid", &xid, "--start", &start, "--end", &end]));
    let ours = dump.lines().filter(|line| line.contains(&format!("/{file} ")));
    let records = ours.map(|line| {
        let (length, description) = (line.split("tx:").next().unwrap(), line.split("desc:").nth(1).unwrap());
        format!("{length}{}", description.replace(&format!("/{file} "), " ").replace(&format!("xmax: {xid}"), ""))
    });
    (headers, records.collect())
}

#[test]
fn headers_and_wal_records_are_those_of_a_delete() {
    let cluster = cluster(&["full_page_writes = off"]);
    let mut db = cluster.connect();
    db.run("CREATE EXTENSION pageinspect");
    ["reaped", "deleted"].iter().for_each(|table| load(&mut db, table));
    db.run("SELECT ttl.expire_at('reaped', 'at', use_index => false), ttl.pause('reaped')");
    let ours = traces(&cluster, &mut db, "reaped", "SELECT ttl.reap('reaped')");
    let theirs = traces(&cluster, &mut db, "deleted", "DELETE FROM deleted WHERE at < now()");
    assert_eq!((ours.0.len(), ours.1.len()), (2000, 2000));
    assert_eq!(ours, theirs);
}

#[test]
fn a_standby_and_crash_recovery_replay_the_same_pages() {
    let cluster = cluster(&["wal_consistency_checking = 'heap'"]);
    let standby = cluster.standby(&[]);
    let mut db = cluster.connect();
    db.run("CREATE EXTENSION amcheck; CREATE EXTENSION pg_visibility");
    load(&mut db, "t");
    db.run("SELECT ttl.expire_at('t', 'at'), ttl.pause('t')");
    db.run("BEGIN; SELECT ttl.reap('t', 1500); ROLLBACK");
    db.expect("SELECT count(*) FROM t", "3000");
    db.run("CHECKPOINT");
    db.run("SELECT ttl.resume('t')");
    db.eventually_stores("t", 1000);
    db.run("SELECT ttl.pause('t')");

    let end = db.one("SELECT pg_current_wal_flush_lsn()");
    standby.connect().eventually(&format!("SELECT pg_last_wal_replay_lsn() >= '{end}'"), "t");
    cluster.restart("immediate");
    let sound = "SELECT count(*), (SELECT count(*) FROM verify_heapam('t')) FROM t";
    standby.connect().expect(sound, "1000|0");
    cluster.connect().expect(sound, "1000|0");
    cluster.connect().expect("SELECT pg_check_visible('t')", "");
}

/// `old_snapshot_threshold` lets VACUUM free a row that a snapshot still sees, but only after minutes. pg_surgery does it
/// at once.
#[test]
fn a_row_that_takes_the_place_of_an_expired_one_under_an_old_snapshot_is_not_deleted() {
    let cluster = cluster(&["autovacuum = off"]);
    let (mut db, mut old) = (cluster.connect(), cluster.connect());
    db.run(
        "CREATE TABLE t (id int, at timestamptz, pad text); ALTER TABLE t ALTER pad SET STORAGE PLAIN;
         SELECT ttl.expire_at('t', 'at', use_index => false), ttl.pause('t');
         INSERT INTO t VALUES (1, '2000-01-01', repeat('x', 7000)), (2, '2000-01-01', repeat('x', 2000))",
    );
    super::trigger(&mut db, "t", "BEFORE DELETE", "IF OLD.id = 1 THEN PERFORM pg_advisory_xact_lock(1); END IF");
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("DELETE FROM t WHERE id = 2; SELECT pg_advisory_lock(1)");
    let reap = old.spawn("SELECT ttl.reap('t'); COMMIT");
    reap.await_blocked(&mut db);
    db.run("CREATE EXTENSION pg_surgery; SELECT heap_force_kill('t'::regclass, ARRAY['(1,1)'::tid])");
    db.run("VACUUM (TRUNCATE false) t");
    db.expect("INSERT INTO t VALUES (3, NULL, repeat('x', 2000)) RETURNING ctid", "(1,1)");
    db.run("SELECT pg_advisory_unlock(1)");
    assert_eq!(reap.finish().1, Ok(vec!["1".to_owned()]));
    db.expect("SELECT id FROM t", "3");
}

/// A replication origin makes each record longer, as a fork's own layout does.
#[test]
fn no_record_is_written_by_hand_until_the_servers_own_has_the_stock_size() {
    let cluster = cluster(&[]);
    cluster.connect().run("SELECT pg_replication_origin_create('fork')");
    let pins_for_each_row = |table: &str, set_up: &str| {
        let mut db = cluster.connect();
        super::backlog(&mut db, table, 10_000);
        db.run(set_up);
        let plan = db.one(&format!("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT ttl.reap('{table}')"));
        assert_eq!(db.stored(table), 0);
        serde_json::from_str::<serde_json::Value>(&plan).unwrap()[0]["Plan"]["Shared Hit Blocks"].as_f64().unwrap()
            / 1e4
    };
    assert!(pins_for_each_row("stock", "") < 0.2);
    assert!(pins_for_each_row("forked", "SELECT pg_replication_origin_session_setup('fork')") >= 1.0);
}
