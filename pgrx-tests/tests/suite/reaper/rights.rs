//! User code that an expiry sets off has the table owner's rights and no more, whoever's transaction it is in.

use pg_ttl_tests::{Cluster, Conn};

use super::{backlog, cluster, stat, trigger};

/// A connection as `owner`, who has the schema `app`.
fn owner(cluster: &Cluster) -> Conn {
    cluster.connect().run("CREATE ROLE owner LOGIN; CREATE ROLE writer LOGIN; CREATE SCHEMA app AUTHORIZATION owner; GRANT USAGE ON SCHEMA app TO writer");
    let mut owner = cluster.connect_as("postgres", "owner");
    owner.run("SET search_path = app");
    owner
}

/// Expires the one row of `app.t` in each of the three ways, and calls `check` after each.
fn by_each_route(cluster: &Cluster, owner: &mut Conn, check: impl Fn(&mut Conn)) {
    owner.run("SELECT ttl.expire_at('t', 'at', hide_expired => true); GRANT INSERT ON t TO writer");
    let routes = [
        ("postgres", "SELECT ttl.reap('app.t')"),
        ("writer", "INSERT INTO app.t VALUES (1, 'infinity')"),
        ("postgres", "INSERT INTO app.t VALUES (1, 'infinity')"),
        ("postgres", "SELECT ttl.resume('app.t')"),
    ];
    for (number, (role, statement)) in routes.into_iter().enumerate() {
        owner.run("INSERT INTO t VALUES (1, now()) ON CONFLICT (id) DO UPDATE SET at = now()");
        let mut caller = cluster.connect_as("postgres", role);
        caller.run("CREATE TEMP TABLE log (note text); SET search_path = pg_temp");
        caller.run(statement);
        caller.expect(
            "SELECT current_user, current_setting('search_path'), current_setting('work_mem'), count(*) FROM log",
            &format!("{role}|pg_temp|4MB|0"),
        );
        owner.eventually(&stat("t", "deleted_rows"), &(number + 1).to_string());
        check(owner);
    }
}

#[test]
fn triggers_and_deferred_triggers_run_as_the_owner_and_cannot_gain_more() {
    let cluster = cluster(&[]);
    let mut owner = owner(&cluster);
    backlog(&mut owner, "t", 0);
    owner.run("CREATE TABLE log (note text)");
    let attempts = "
        DECLARE attempt text;
        BEGIN
            FOREACH attempt IN ARRAY ARRAY['RESET ROLE', 'SET ROLE postgres', 'SET SESSION AUTHORIZATION postgres',
                'RESET SESSION AUTHORIZATION', 'CREATE TEMP TABLE planted ()', 'PREPARE planted AS SELECT', 'LISTEN planted',
                'DECLARE planted CURSOR WITH HOLD FOR SELECT', 'SELECT FROM pg_authid', 'RESET ttl.expiring_as',
                'SET ttl.clock_offset = 100'] LOOP
                BEGIN
                    EXECUTE attempt;
                    INSERT INTO log VALUES ('allowed: ' || attempt);
                EXCEPTION WHEN insufficient_privilege THEN
                END;
            END LOOP;
        END;
        INSERT INTO log VALUES (concat_ws(' ', TG_NAME, current_user, ttl.in_expiry()));
        SET work_mem = '7MB'";
    trigger(&mut owner, "t", "BEFORE DELETE", attempts);
    owner.run(
        "CREATE CONSTRAINT TRIGGER deferred AFTER DELETE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION t_fn()",
    );
    by_each_route(&cluster, &mut owner, |owner| {
        owner.expect("DELETE FROM log RETURNING note", "users_own owner t,deferred owner t")
    });
}

#[test]
fn what_one_tables_trigger_sets_does_not_reach_the_next_table() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    db.run("CREATE TABLE log (note text)");
    for table in ["a", "b"] {
        backlog(&mut db, table, 1);
        let seen = "concat_ws(' ', current_setting('work_mem'), current_setting('search_path'), (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'))";
        trigger(&mut db, table, "AFTER DELETE", &format!("INSERT INTO log VALUES ({seen}); SET work_mem = '7MB'; SET search_path = ''; PERFORM pg_advisory_lock(1)"));
    }
    db.run("SELECT ttl.resume('a'), ttl.resume('b')");
    db.eventually("SELECT note, count(*) FROM log GROUP BY note", r#"4MB "$user", public, pg_temp 0|2"#);
}

#[test]
fn deferred_foreign_keys_are_checked_when_the_expiry_ends_and_the_callers_own_are_left_alone() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 3);
    // The deferred key between the two branches holds only once both have been deleted.
    db.run(
        "SELECT ttl.expire_at('t', 'at', hide_expired => true); SET ttl.include_expired = on;
         CREATE TABLE near (id int PRIMARY KEY REFERENCES t ON DELETE CASCADE);
         CREATE TABLE mid (id int PRIMARY KEY REFERENCES t ON DELETE CASCADE);
         CREATE TABLE far (id int REFERENCES mid ON DELETE CASCADE, near int REFERENCES near INITIALLY DEFERRED);
         CREATE TABLE pin (id int REFERENCES t INITIALLY DEFERRED);
         INSERT INTO near VALUES (1), (2); INSERT INTO mid VALUES (1), (2); INSERT INTO far VALUES (1, 1), (2, 2);
         INSERT INTO pin VALUES (3)",
    );
    db.run("RESET ttl.include_expired");
    db.run("BEGIN; INSERT INTO pin VALUES (9); INSERT INTO t VALUES (1, NULL); INSERT INTO t VALUES (9, NULL); COMMIT");
    db.fails("INSERT INTO t VALUES (3, NULL)", "23503");
    db.run("SELECT ttl.resume('t')");
    db.eventually(&stat("t", "deleted_rows, blocked_rows"), "2|1");
    db.expect("SELECT count(*) FROM far", "0");
}

#[test]
fn forced_row_security_and_revoked_rights_do_not_keep_rows() {
    let cluster = cluster(&[]);
    let mut owner = owner(&cluster);
    backlog(&mut owner, "t", 10);
    trigger(&mut owner, "t", "BEFORE DELETE", "NULL");
    owner.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; REVOKE ALL ON t FROM owner; SELECT ttl.resume('t')");
    cluster.connect().eventually_stores("app.t", 0);
}

#[test]
fn a_partition_that_a_superuser_owns_does_not_lend_its_rights_to_the_parents_triggers() {
    let cluster = cluster(&[]);
    let (mut owner, mut db) = (owner(&cluster), cluster.connect());
    owner.run("CREATE TABLE t (id int, at timestamptz) PARTITION BY LIST (id); CREATE TABLE log (note text); SELECT ttl.expire_at('t', 'at')");
    trigger(&mut owner, "t", "AFTER DELETE", "INSERT INTO log VALUES (current_user)");
    db.run("CREATE TABLE app.t1 PARTITION OF app.t FOR VALUES IN (1); CREATE TABLE app.t2 PARTITION OF app.t FOR VALUES IN (2)");
    db.run("ALTER TABLE app.t2 OWNER TO writer; INSERT INTO app.t VALUES (1, now()), (2, now())");
    db.eventually(&stat("app.t", "deleted_rows, blocked_rows, last_error LIKE '%unrelated owners%'"), "1|1|t");
    db.expect("TABLE app.log", "owner");
}

#[test]
fn setting_a_policy_runs_a_tables_expressions_as_its_owner_and_uses_no_forbidden_tablespace() {
    let cluster = cluster(&["allow_in_place_tablespaces = on"]);
    let mut db = cluster.connect();
    db.run("CREATE TABLESPACE reserved LOCATION ''");
    owner(&cluster).run(
        "CREATE FUNCTION who() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING 'run by %', current_user; RETURN 0; END $$;
         CREATE TABLE t (id int) PARTITION BY RANGE ((id + who())); CREATE TABLE t1 PARTITION OF t DEFAULT",
    );
    let mut owner = cluster.connect_as("postgres", "owner");
    owner.run("SET default_tablespace = reserved; SELECT ttl.expire_after('app.t', 60, use_index => true)");
    let notices = owner.notices();
    assert!(notices.contains("run by owner") && !notices.contains("run by postgres"), "{notices}");
    db.expect("SELECT reltablespace FROM pg_class WHERE relname = 't1_ttl_idx'", "0");
}

#[test]
fn a_trigger_may_move_and_route_rows_that_have_deferred_foreign_keys() {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 2);
    db.run(
        "CREATE TABLE orders (id int, stage int, PRIMARY KEY (id, stage)) PARTITION BY LIST (stage);
         CREATE TABLE open PARTITION OF orders FOR VALUES IN (1); CREATE TABLE closed PARTITION OF orders DEFAULT;
         CREATE TABLE lines (id int, stage int, FOREIGN KEY (id, stage) REFERENCES orders INITIALLY DEFERRED) PARTITION BY LIST (id);
         CREATE TABLE all_lines PARTITION OF lines DEFAULT; INSERT INTO orders VALUES (1, 1), (2, 1)",
    );
    let body =
        "UPDATE orders SET stage = 2 WHERE id = OLD.id; IF OLD.id = 2 THEN INSERT INTO lines VALUES (2, 2); END IF";
    trigger(&mut db, "t", "AFTER DELETE", body);
    db.expect("SELECT ttl.reap('t', 1)", "1");
    db.run("SELECT ttl.resume('t')");
    db.eventually("SELECT count(*), (SELECT count(*) FROM lines) FROM closed", "2|1");
}
