//! When a write renews a row, and by how much.

use super::{assert_contains, copy_in, expect_stored, move_clock, start};

#[test]
fn a_referential_action_renews_no_row() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2);
         CREATE TABLE carts (id int, usr int REFERENCES users ON DELETE SET NULL ON UPDATE CASCADE, _ts timestamptz) PARTITION BY LIST (usr);
         CREATE TABLE carts_1 PARTITION OF carts FOR VALUES IN (1); CREATE TABLE carts_other PARTITION OF carts DEFAULT;
         CREATE TABLE counter (n int);
         CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN UPDATE counter SET n = n + 1; NEW._ts = now(); RETURN NEW; END';
         CREATE TRIGGER touch BEFORE UPDATE ON carts FOR EACH ROW EXECUTE FUNCTION touch();
         SELECT ttl.expire_after('carts', '1 hour'), ttl.expire_after('counter', '1 hour');
         INSERT INTO carts VALUES (1, 1), (2, 2); INSERT INTO counter VALUES (0)",
    );
    let stamps = db.rows("SELECT _ts FROM carts ORDER BY id").join(",");
    move_clock(&mut db, "50 minutes");
    db.run("UPDATE users SET id = 3 WHERE id = 1; DELETE FROM users WHERE id = 2");
    db.expect("SELECT _ts FROM carts ORDER BY id", &stamps);
    move_clock(&mut db, "70 minutes");
    db.expect("SELECT id FROM carts", "");
    expect_stored(&mut db, "SELECT usr FROM carts ORDER BY id", "3,NULL");
    // What the action's triggers write is written as usual.
    db.expect("SELECT n FROM counter", "2");
}

#[test]
fn a_local_stamp_in_the_hour_that_repeats_gives_one_lifetime_in_either_pass() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TABLE t (id int, at timestamp);
         SELECT ttl.expire_after('t', '10 minutes', modified_column => 'at', time_zone => 'America/New_York')",
    );
    // Clocks go back at 06:00 UTC, so that the middle two both read 01:30.
    for (id, time) in ["04:30", "05:30", "06:30", "07:30"].iter().enumerate() {
        db.run(&format!("SELECT set_config('ttl.clock_offset', ('2037-11-01 {time}Z' - now())::text, false)"));
        db.run(&format!("INSERT INTO t SELECT {id} FROM generate_series(1, 3000)"));
        db.expect(
            "SELECT DISTINCT id, ttl.remaining(t) BETWEEN '9 minutes' AND '601 seconds' FROM t",
            &format!("{id}|t"),
        );
    }
    expect_stored(&mut db, "SELECT DISTINCT to_char(at, 'HH24:MI') FROM t WHERE id IN (1, 2)", "01:30");

    db.run("CREATE TABLE coarse (at timestamp(0))");
    db.run("SELECT ttl.expire_after('coarse', 60, modified_column => 'at', time_zone => 'Europe/Paris')");
    assert_contains(&db.notices(), "hour that repeats");
}

#[test]
fn a_lease_that_waited_for_its_key_starts_when_it_got_it() {
    let (cluster, mut db) = start();
    for hides in [true, false] {
        db.run(&format!(
            "CREATE TABLE locks (name text PRIMARY KEY); SELECT ttl.expire_after('locks', 60, hide_expired => {hides})"
        ));
        let mut holder = cluster.connect();
        holder.run("BEGIN; INSERT INTO locks VALUES ('report')");
        let waiting = cluster.connect().spawn("INSERT INTO locks VALUES ('report')");
        waiting.await_blocked(&mut db);
        let released = holder.one("SELECT clock_timestamp(); ROLLBACK");
        waiting.finish().1.unwrap();
        db.expect(&format!("SELECT _ts > '{released}' FROM locks; DROP TABLE locks"), "t");
    }
}

#[test]
fn an_overwritten_stamp_gets_one_notice_for_each_statement() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE t2 PARTITION OF t DEFAULT; SELECT ttl.expire_after('t', 60);
         CREATE TABLE own (id int, at timestamptz DEFAULT '2000-01-01'); SELECT ttl.expire_after('own', 60, modified_column => 'at')",
    );
    db.notices();
    let insert = "INSERT INTO t SELECT generate_series(1, 4), '2001-01-01'";
    for (statements, notices) in [
        (insert.to_owned(), 1),
        (format!("{insert}; {insert}"), 2),
        (format!("DO $$ BEGIN {insert}; {insert}; END $$"), 1),
        (
            "INSERT INTO t VALUES (1); INSERT INTO t VALUES (1, now()), (2, NULL); INSERT INTO own VALUES (1)"
                .to_owned(),
            0,
        ),
        (format!("SET ttl.preserve_modified = on; {insert}; RESET ttl.preserve_modified"), 0),
    ] {
        db.run(&statements);
        assert_eq!(db.notices().matches("ttl.preserve_modified").count(), notices, "{statements}");
    }
    assert_eq!(copy_in(&mut db, "COPY t FROM STDIN", "1\t2001-01-01\n2\t2001-01-01\n"), Ok(2));
    assert_eq!(db.notices().matches("ttl.preserve_modified").count(), 1);
}
