//! A row that cannot go costs next to nothing, and delays no other.

use std::time::{Duration, Instant};

use pg_ttl_tests::{heavy, timed, Conn};

use super::{backlog, cluster, private_kilobytes, rate, stat, trigger, NEXT_XID};

fn pinned(db: &mut Conn, rows: u32) {
    backlog(db, "t", rows);
    db.run("CREATE TABLE pin AS SELECT id FROM t; CREATE INDEX ON pin (id); ALTER TABLE pin ADD FOREIGN KEY (id) REFERENCES t");
}

#[test]
fn pinned_rows_take_no_transaction_ids_while_workers_take_turns() {
    let _quiet = timed();
    let cluster = cluster(&["ttl.max_workers = 1"]);
    let (mut db, mut busy) = (cluster.connect(), cluster.create_database("busy"));
    backlog(&mut busy, "t", 1000);
    busy.run("SELECT ttl.configure('t', 2), ttl.resume('t')");
    pinned(&mut db, 20_000);
    db.run("CREATE TABLE raising (id int, at timestamptz); SELECT ttl.expire_at('raising', 'at')");
    trigger(&mut db, "raising", "AFTER DELETE", "RAISE 'no'");
    db.run("INSERT INTO raising SELECT generate_series(1, 300), now(); SELECT ttl.resume('t')");
    db.eventually("SELECT blocked_rows FROM ttl.stats ORDER BY 1", "300,20000");
    pg_ttl_tests::eventually("the first retry is over", || rate(&mut db, NEXT_XID, 2.0) < 10.0);
    assert!(rate(&mut db, NEXT_XID, 4.0) < 10.0);
    db.expect("SELECT blocked_rows FROM ttl.stats ORDER BY 1", "300,20000");
}

#[test]
fn rows_that_can_go_do_not_wait_behind_many_that_are_pinned() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let (mut db, mut holder) = (cluster.connect(), cluster.connect());
    pinned(&mut db, 100_000);
    db.run("INSERT INTO t VALUES (0, now()); SELECT ttl.configure('t', yield_to_load => false)");
    let mut goes_promptly = |statement: &str, seconds| {
        db.run(statement);
        let started = Instant::now();
        db.eventually("SELECT count(*) FROM t WHERE id <= 0", "0");
        assert!(started.elapsed() < Duration::from_secs(seconds), "{statement}: {:?}", started.elapsed());
    };
    goes_promptly("SELECT ttl.resume('t')", 5);
    goes_promptly("SELECT pg_sleep(2); INSERT INTO t VALUES (0, now())", 2);
    goes_promptly("SELECT pg_sleep(2); INSERT INTO t VALUES (0, now() - interval '1 day')", 3);
    holder.run("INSERT INTO t VALUES (0, now() + '0.3 s')");
    holder.run("BEGIN; SELECT FROM t WHERE id = 0 FOR UPDATE; SELECT pg_sleep(1); COMMIT");
    goes_promptly("SELECT", 3);
}

#[test]
fn what_pins_a_row_is_found_through_any_key_and_below_a_cascade() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    for children in [
        "CREATE TABLE pin AS SELECT id::bigint FROM t WHERE id % 2 = 0; ALTER TABLE pin ADD FOREIGN KEY (id) REFERENCES t",
        "CREATE TABLE pin AS SELECT name::varchar, id FROM t WHERE id % 2 = 0; CREATE INDEX ON pin (name) WHERE name IS NOT NULL;
         ALTER TABLE pin ADD FOREIGN KEY (id, name) REFERENCES t (id, name) ON DELETE RESTRICT",
        "CREATE TABLE pin (id int REFERENCES t) PARTITION BY HASH (id); CREATE INDEX ON pin (id DESC);
         CREATE TABLE pin0 PARTITION OF pin FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE pin1 PARTITION OF pin FOR VALUES WITH (MODULUS 2, REMAINDER 1); INSERT INTO pin SELECT id FROM t WHERE id % 2 = 0",
        "CREATE TABLE child (id int PRIMARY KEY REFERENCES t ON DELETE CASCADE); INSERT INTO child SELECT id FROM t;
         CREATE TABLE pin (id int PRIMARY KEY REFERENCES child); INSERT INTO pin SELECT id FROM t WHERE id % 2 = 0",
    ] {
        db.run("DROP TABLE IF EXISTS t, child, pin");
        backlog(&mut db, "t", 1000);
        db.run(&format!("ALTER TABLE t ADD name text DEFAULT 'n', ADD UNIQUE (id, name); {children}"));
        let before = db.number(NEXT_XID);
        db.run("SELECT ttl.resume('t')");
        db.eventually(&stat("t", "deleted_rows, blocked_rows, last_error LIKE '%pin_id%fkey%'"), "500|500|t");
        assert!(db.number(NEXT_XID) - before < 50.0, "{children}");
    }
}

#[test]
fn a_child_that_a_trigger_or_a_cascade_removes_first_pins_nothing() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    for remover in [
        "CREATE TRIGGER clear BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION clear()",
        r#"CREATE TRIGGER "A" AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION clear()"#,
        "ALTER TABLE pin DROP CONSTRAINT pin_id_fkey, ADD FOREIGN KEY (id) REFERENCES t ON DELETE CASCADE;
         ALTER TABLE pin ADD FOREIGN KEY (id) REFERENCES t",
        "ALTER TABLE t DISABLE TRIGGER ALL",
        "ALTER TABLE pin ADD at timestamptz DEFAULT '2000-01-01'; SELECT ttl.expire_at('pin', 'at', hide_expired => true), ttl.pause('pin')",
    ] {
        db.run("DROP TABLE IF EXISTS t, pin");
        pinned(&mut db, 100);
        db.run(&format!(
            "CREATE OR REPLACE FUNCTION clear() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM pin WHERE id = OLD.id; RETURN OLD; END';
             {remover}; SELECT ttl.resume('t')"
        ));
        db.eventually_stores("t", 0);
    }
}

#[test]
fn a_trigger_that_updates_its_row_and_keeps_it_is_not_called_again_and_again() {
    let _quiet = timed();
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    for (table, change) in [("counted", ""), ("redated", ", at = clock_timestamp()")] {
        backlog(&mut db, table, 100);
        db.run(&format!("ALTER TABLE {table} ADD calls int DEFAULT 0"));
        let body = format!("UPDATE {table} SET calls = calls + 1{change} WHERE id = OLD.id; RETURN NULL");
        trigger(&mut db, table, "BEFORE DELETE", &body);
        db.run(&format!("SELECT ttl.resume('{table}')"));
    }
    db.run("SELECT pg_sleep(4)");
    db.expect("SELECT max(calls) BETWEEN 1 AND 8 FROM (TABLE counted UNION ALL TABLE redated) s", "t");
    db.eventually("SELECT blocked_rows FROM ttl.stats", "100,100");
}

#[test]
fn reap_and_key_reuse_keep_their_memory_and_messages_few() {
    let _load = heavy();
    let cluster = cluster(&[]);
    let (mut db, mut listener) = (cluster.connect(), cluster.connect());
    pinned(&mut db, 100_000);
    backlog(&mut db, "raising", 10_000);
    trigger(&mut db, "raising", "AFTER DELETE", "RAISE 'no'");
    backlog(&mut db, "keys", 100_000);
    db.run(
        "SELECT ttl.expire_at('keys', 'at', hide_expired => true), ttl.configure('keys', notify_channel => 'gone');
         SELECT ttl.configure(table_name, batch_size => 1000000) FROM ttl.policies",
    );
    listener.run("LISTEN gone");
    for (statement, most) in [
        ("SELECT ttl.reap('t')", 40_000),
        ("SELECT ttl.reap('raising')", 20_000),
        ("DO 'BEGIN FOR g IN 1..100000 LOOP BEGIN INSERT INTO keys VALUES (g); EXCEPTION WHEN others THEN RAISE; END; END LOOP; END'", 15_000),
    ] {
        let mut db = cluster.connect();
        let pid = db.one("SELECT pg_backend_pid()");
        let (before, running) = (private_kilobytes(&pid), db.spawn(&format!("BEGIN; {statement}; SELECT pg_sleep(0.1); COMMIT")));
        let mut peak = 0;
        while !running.is_finished() {
            peak = peak.max(private_kilobytes(&pid) - before);
            std::thread::sleep(Duration::from_millis(5));
        }
        running.finish().1.unwrap();
        assert!(peak < most, "{statement}: {peak} kB");
    }
    listener.run("SELECT");
    let messages =
        postgres::fallible_iterator::FallibleIterator::collect::<Vec<_>>(listener.client.notifications().iter())
            .unwrap();
    assert!(matches!(&messages[..], [only] if only.payload().contains(r#""rows":100000"#)), "{}", messages.len());
}
