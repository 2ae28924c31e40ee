//! A DELETE reaches the hidden rows that its condition matches, as expiries and without ever failing for them.

use pg_ttl_tests::{Cluster, Conn};

use super::{assert_contains, create_hiding, expect_stored, hide, move_clock, start};

/// Users 1 to 3, each with a hidden login (ids 1 to 3) and a live one (ids 11 to 13).
fn logins(db: &mut Conn) {
    db.run("CREATE TABLE users AS SELECT g AS id, 'u' || g AS name FROM generate_series(1, 3) g");
    create_hiding(db, "logins", "id int PRIMARY KEY, usr int, note text");
    db.run(
        "CREATE TABLE old_logins (LIKE logins); SELECT ttl.configure('logins', archive_table => 'old_logins');
         INSERT INTO logins SELECT id, id, 'U' || id, '2000-01-01' FROM users;
         INSERT INTO logins SELECT id + 10, id, 'U' || id FROM users",
    );
}

const STORED: &str = "SELECT id FROM logins ORDER BY id";

#[test]
fn every_shape_of_condition_takes_its_hidden_rows_outside_the_count() {
    let (_cluster, mut db) = start();
    logins(&mut db);
    db.run(
        "CREATE VIEW named AS SELECT id AS login, usr AS who FROM logins WHERE note IS NOT NULL;
         CREATE FUNCTION two() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 2; END';
         CREATE FUNCTION erase(who text) RETURNS SETOF int LANGUAGE plpgsql
         AS 'BEGIN RETURN QUERY DELETE FROM logins WHERE lower(note) = who RETURNING id; END';
         SET plan_cache_mode = force_generic_plan;
         PREPARE erase AS DELETE FROM logins WHERE lower(note) = $1 RETURNING id",
    );
    for statement in [
        "DELETE FROM logins WHERE usr = 2 RETURNING id",
        "DELETE FROM logins WHERE usr = two() RETURNING id",
        "DELETE FROM logins WHERE lower(note) LIKE '%2' RETURNING id",
        "DELETE FROM logins l USING users u WHERE u.id = l.usr AND u.name = 'u2' RETURNING l.id",
        "DELETE FROM logins l USING users u, users v WHERE u.id * l.usr = 4 AND v.id = u.id RETURNING l.id",
        "DELETE FROM logins WHERE usr IN (SELECT id FROM users WHERE name = 'u2') RETURNING id",
        "DELETE FROM logins l WHERE NOT EXISTS (SELECT FROM users WHERE id = l.usr AND id <> 2) RETURNING id",
        "WITH u AS MATERIALIZED (SELECT 2 AS id) DELETE FROM logins USING u WHERE usr = u.id RETURNING logins.id",
        "WITH u AS (DELETE FROM users WHERE id = 2 RETURNING id) DELETE FROM logins WHERE usr IN (TABLE u) RETURNING id",
        "WITH u AS (DELETE FROM users WHERE id = 2 RETURNING id), v AS (TABLE u),
              l AS (DELETE FROM logins WHERE usr IN (TABLE v) RETURNING id) TABLE l",
        "WITH unread AS (DELETE FROM logins WHERE usr = 2) SELECT 12",
        "WITH unread AS (DELETE FROM logins WHERE usr + 0 = 2), kept AS (INSERT INTO users VALUES (4)) SELECT 12",
        "DELETE FROM named WHERE who * 2 = 4 RETURNING login",
        "SELECT erase('u2')",
        "EXECUTE erase('u2')",
    ] {
        for joins in ["on", "off"] {
            db.run(&format!("BEGIN; SET LOCAL enable_hashjoin = {joins}"));
            db.expect(statement, "12");
            expect_stored(&mut db, STORED, "1,3,11,13");
            db.expect("SELECT id FROM old_logins", "2");
            db.expect("SELECT count(*) FROM users WHERE id = 4", if statement.contains("kept") { "1" } else { "0" });
            db.run("ROLLBACK");
        }
    }
    assert_eq!(db.client.execute("DELETE FROM logins", &[]).unwrap(), 3);
    db.expect("SELECT deleted_rows FROM ttl.stats", "3");
    db.run("SELECT ttl.disable('logins')");
    db.expect(STORED, "");
}

#[test]
fn a_condition_that_fails_on_one_hidden_row_still_takes_the_others() {
    let (_cluster, mut db) = start();
    logins(&mut db);
    db.run(
        "CREATE TABLE calls (id int);
         CREATE FUNCTION noisy(id int) RETURNS bool LANGUAGE plpgsql
         AS $$ BEGIN INSERT INTO calls VALUES (id); RAISE WARNING 'saw %.', id; RETURN true; END $$",
    );
    db.notices();
    for condition in [
        "1 / (id - 1) >= 0 AND usr < 3",
        "noisy(id) AND 1 / (id - 1) >= 0 AND usr < 3",
        "(SELECT true FROM users u WHERE u.id = 3 OR logins.id = 1) AND usr < 3",
        "EXISTS (SELECT FROM users u WHERE u.id = usr AND u.id / (logins.id - 1) < 3 AND u.id < 3)",
    ] {
        db.run("BEGIN");
        db.expect(&format!("DELETE FROM logins WHERE {condition} RETURNING id"), "11,12");
        expect_stored(&mut db, STORED, "1,3,13");
        db.expect("SELECT id FROM calls WHERE id < 10", "");
        db.run("ROLLBACK");
    }
    let notices = db.notices();
    assert!(notices.contains("saw 11.") && !notices.contains("saw 2."), "{notices}");
}

#[test]
fn a_condition_that_reads_the_table_again_takes_no_hidden_row() {
    let (_cluster, mut db) = start();
    logins(&mut db);
    db.expect("DELETE FROM logins WHERE id NOT IN (SELECT id FROM logins ORDER BY id LIMIT 2) RETURNING id", "13");
    db.expect(
        "WITH newest AS (SELECT max(id) FROM logins) DELETE FROM logins WHERE id < (TABLE newest) RETURNING id",
        "11",
    );
    for language in
        ["sql STABLE AS 'SELECT id FROM logins'", "plpgsql AS 'BEGIN RETURN QUERY SELECT id FROM logins; END'"]
    {
        db.run(&format!("CREATE OR REPLACE FUNCTION live() RETURNS SETOF int LANGUAGE {language}"));
        db.expect("DELETE FROM logins WHERE id NOT IN (SELECT * FROM live()) RETURNING id", "");
    }
    expect_stored(&mut db, STORED, "1,2,3,12");
}

#[test]
fn a_condition_with_a_lasting_effect_runs_once() {
    let (_cluster, mut db) = start();
    logins(&mut db);
    db.run("CREATE SEQUENCE s; DELETE FROM logins WHERE id = (SELECT nextval('s') + 100)");
    db.expect("SELECT currval('s')", "1");
    db.run("DELETE FROM logins WHERE NOT pg_try_advisory_lock(id)");
    db.expect("SELECT objid FROM pg_locks WHERE locktype = 'advisory' ORDER BY 1", "11,12,13");
}

#[test]
fn a_role_that_cannot_read_the_table_runs_no_code_of_its_own_on_hidden_rows() {
    let (cluster, mut db) = start();
    logins(&mut db);
    db.run(
        "CREATE ROLE guest LOGIN; CREATE VIEW v WITH (security_barrier) AS TABLE logins; GRANT SELECT, DELETE ON v TO guest;
         CREATE FUNCTION say(text) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE INFO 'saw %.', $1; RETURN true; END $$;
         CREATE DOMAIN said AS text CHECK (say(VALUE)); CREATE TYPE box_of AS (id said)",
    );
    let mut guest = cluster.connect_as("postgres", "guest");
    for condition in [
        "NOT say(id || '')",
        "(id || '')::said = ''",
        "(jsonb_populate_record(NULL::box_of, jsonb_build_object('id', id))).id = ''",
    ] {
        guest.run(&format!("DELETE FROM v WHERE {condition}"));
        let notices = guest.notices();
        assert!(notices.contains("saw 11.") && !notices.contains("saw 1."), "{condition}: {notices}");
    }
    guest.run("DELETE FROM v WHERE lower(note) = 'u2'");
    expect_stored(&mut db, STORED, "1,3,11,13");
}

#[test]
fn a_cte_deals_with_the_children_before_a_hidden_parent_goes() {
    let (_cluster, mut db) = start();
    logins(&mut db);
    for action in ["CASCADE", "NO ACTION"] {
        for (cte, left) in [("DELETE FROM orders", ""), ("UPDATE orders SET login = 11", "11")] {
            db.run(&format!(
                "BEGIN; CREATE TABLE orders AS SELECT 2 AS login;
                 ALTER TABLE orders ADD FOREIGN KEY (login) REFERENCES logins ON DELETE {action};
                 WITH first AS ({cte}) DELETE FROM logins WHERE id = 2"
            ));
            expect_stored(&mut db, STORED, "1,3,11,12,13");
            db.expect("TABLE orders", left);
            db.run("ROLLBACK");
        }
    }
}

#[test]
fn a_cte_that_fails_leaves_a_triggers_transition_tables_whole() {
    let (_cluster, mut db) = start();
    logins(&mut db);
    db.run(
        "CREATE TABLE zero AS SELECT 0 AS id; CREATE TABLE bell (id int);
         CREATE FUNCTION ring() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             FOR attempt IN 1..50 LOOP BEGIN
                 WITH a AS (UPDATE users SET id = id RETURNING id), b AS (UPDATE zero SET id = 1 / id RETURNING id)
                 DELETE FROM logins WHERE id IN (SELECT id FROM a) OR id IN (SELECT id FROM b);
             EXCEPTION WHEN division_by_zero THEN EXECUTE 'SELECT FROM rung, users'; END; END LOOP;
             RETURN NULL;
         END $$;
         CREATE TRIGGER ring AFTER INSERT ON bell REFERENCING NEW TABLE rung EXECUTE FUNCTION ring();
         INSERT INTO bell VALUES (1)",
    );
    assert_eq!(db.stored("logins"), 6);
}

#[test]
fn hidden_rows_that_fail_a_costly_condition_cost_a_bounded_time() {
    let (_cluster, mut db) = start();
    create_hiding(&mut db, "t", "s text");
    db.run(
        "INSERT INTO t SELECT CASE g WHEN 9000 THEN 'bad' ELSE g::text END, '2000-01-01' FROM generate_series(1, 10000) g;
         CREATE TABLE gone AS SELECT generate_series(1, 30000) AS id; ANALYZE; SET statement_timeout = '20s'",
    );
    let delete = "DELETE FROM t WHERE s::int IN (SELECT id + 0 FROM gone) OR s = ''";
    db.run(delete);
    assert!(db.stored("t") < 2000);
    db.run(&format!("INSERT INTO t SELECT 'bad', '2000-01-01' FROM generate_series(1, 100000); {delete}"));
    assert_contains(&db.notices(), "may leave hidden rows");
}

#[test]
fn a_delete_that_is_rolled_back_within_an_expiry_takes_no_link_of_a_long_chain() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TABLE chain (id int PRIMARY KEY, parent int REFERENCES chain ON DELETE CASCADE, expires_at timestamptz);
         INSERT INTO chain SELECT g, nullif(g - 1, 0), '2000-01-01' FROM generate_series(1, 20) g",
    );
    hide(&mut db, "chain");
    create_hiding(&mut db, "a", "id int PRIMARY KEY");
    db.run(
        "CREATE FUNCTION undo() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             BEGIN DELETE FROM chain WHERE id = 1; RAISE 'undo'; EXCEPTION WHEN raise_exception THEN NULL; END;
             RETURN NULL;
         END $$;
         CREATE TRIGGER undo AFTER DELETE ON a FOR EACH ROW EXECUTE FUNCTION undo();
         INSERT INTO a VALUES (1, '2000-01-01'); INSERT INTO a VALUES (1)",
    );
    assert_eq!(db.stored("chain"), 20);
}

#[test]
fn a_hidden_row_that_cannot_go_is_left_with_a_warning() {
    let (_cluster, mut db) = start();
    logins(&mut db);
    db.run("SET ttl.include_expired = on; CREATE TABLE orders AS SELECT 2 AS login; ALTER TABLE orders ADD FOREIGN KEY (login) REFERENCES logins");
    db.run("RESET ttl.include_expired; DELETE FROM logins");
    assert_contains(&db.notices(), "could not remove 1 row");
    expect_stored(&mut db, STORED, "2");

    db.run("DROP TABLE orders, old_logins; DELETE FROM logins");
    assert_contains(&db.notices(), "archive table");
    expect_stored(&mut db, STORED, "2");
}

#[test]
fn row_security_and_a_views_condition_limit_which_hidden_rows_are_taken() {
    let (cluster, mut db) = start();
    logins(&mut db);
    db.run(
        "CREATE ROLE guest LOGIN; GRANT SELECT, DELETE ON logins TO guest; ALTER TABLE logins ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON logins USING (usr = 1);
         CREATE VIEW third WITH (security_barrier) AS SELECT id FROM logins WHERE usr = 3; GRANT DELETE ON third TO guest",
    );
    let mut guest = cluster.connect_as("postgres", "guest");
    guest.expect("DELETE FROM logins RETURNING id", "11");
    expect_stored(&mut db, STORED, "2,3,12,13");
    guest.run("DELETE FROM third");
    expect_stored(&mut db, STORED, "2,12");
}

#[test]
fn partitions_are_reached_under_their_parents_policy_or_their_own() {
    let (_cluster, mut db) = start();
    for policy_on in ["t", "t_low"] {
        db.run(
            "CREATE TABLE t (id int, expires_at timestamptz) PARTITION BY RANGE (id);
             CREATE TABLE t_low (expires_at timestamptz, id int); ALTER TABLE t ATTACH PARTITION t_low FOR VALUES FROM (1) TO (3);
             CREATE TABLE t_high PARTITION OF t DEFAULT;
             INSERT INTO t SELECT generate_series(1, 4), '2000-01-01';
             PREPARE middle AS DELETE FROM t WHERE abs(id * 2 - 5) = 1",
);
        db.run("BEGIN; EXECUTE middle; ROLLBACK");
        hide(&mut db, policy_on);
        db.run("EXECUTE middle");
        expect_stored(&mut db, "SELECT id FROM t ORDER BY id", "1,4");
        db.run("DELETE FROM t WHERE id = 1");
        expect_stored(&mut db, "SELECT id FROM t", "4");
        db.run("DROP TABLE t; DEALLOCATE middle");
    }
}

#[test]
fn an_erasure_is_not_undone_by_correcting_a_held_policy() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run("CREATE TABLE people AS SELECT generate_series(1, 2) AS id, now() - interval '1 hour' AS seen");
    db.run("SELECT ttl.expire_after('people', 1, modified_column => 'seen')");
    db.run("DELETE FROM people WHERE id = 1; SELECT ttl.disable('people')");
    db.expect("SELECT id FROM people", "2");
}

/// A login of a minute's lifetime that one connection is renewing just before its expiry, and another sees as expired.
fn renewal_in_flight(cluster: &Cluster, renewal: &str) -> (Conn, Conn) {
    let (mut renewer, mut deleter) = (cluster.connect(), cluster.connect());
    renewer.run("TRUNCATE sessions; INSERT INTO sessions VALUES (1, 7, now() + '1 minute')");
    renewer.run(&format!("BEGIN; UPDATE sessions SET {renewal}"));
    move_clock(&mut deleter, "61 seconds");
    (renewer, deleter)
}

#[test]
fn a_delete_waits_for_a_renewal_in_flight_and_then_takes_the_row() {
    let (cluster, mut db) = start();
    create_hiding(&mut db, "sessions", "id int PRIMARY KEY, usr int");
    let renew = "expires_at = expires_at + '1 minute'";
    for condition in ["usr = 7", "usr * 2 = 14", "usr IN (SELECT generate_series(7, 8))"] {
        for (level, update, end, expected, stored) in [
            ("READ COMMITTED", renew, "COMMIT", Ok(vec!["1"]), 0),
            ("READ COMMITTED", renew, "ROLLBACK", Ok(vec![]), 0),
            // The new version is hidden too, or no longer matches.
            ("READ COMMITTED", "id = 2", "COMMIT", Ok(vec![]), 0),
            ("READ COMMITTED", "usr = 9", "COMMIT", Ok(vec![]), 1),
            ("SERIALIZABLE", renew, "COMMIT", Err("40001"), 1),
        ] {
            let (mut renewer, mut deleter) = renewal_in_flight(&cluster, update);
            deleter.run(&format!("SET default_transaction_isolation = '{level}'"));
            let delete = deleter.spawn(&format!("DELETE FROM sessions WHERE {condition} RETURNING id"));
            delete.await_blocked(&mut db);
            renewer.run(end);
            let outcome = delete.finish().1;
            let outcome =
                outcome.as_ref().map(|rows| rows.iter().map(String::as_str).collect()).map_err(String::as_str);
            assert_eq!((outcome, db.stored("sessions")), (expected, stored), "{condition}; {level}; {update}; {end}");
        }
    }

    // It does not wait for a row that it would not delete.
    let (_renewer, mut deleter) = renewal_in_flight(&cluster, renew);
    deleter.run("SET lock_timeout = '5s'; DELETE FROM sessions WHERE usr * 2 = 16; DELETE FROM sessions WHERE usr = 8");
}
