//! Any writer can cause an expiry, so none may get code of its own into one.

use pg_ttl_tests::{Cluster, Conn};

use super::{backlog, cluster, trigger};

/// A superuser's table `t` with the hidden rows 1 and 2, and a role that has been granted `rights` on it.
fn guest_with(rights: &str) -> (Cluster, Conn, Conn) {
    let cluster = cluster(&[]);
    let mut db = cluster.connect();
    backlog(&mut db, "t", 2);
    db.run(&format!(
        "SELECT ttl.expire_at('t', 'at', hide_expired => true); CREATE TABLE gone (id int);
         CREATE ROLE guest LOGIN; GRANT CREATE ON SCHEMA public TO guest; GRANT {rights} ON t, gone TO guest"
    ));
    let guest = cluster.connect_as("postgres", "guest");
    (cluster, db, guest)
}

const REPORT: &str = "RAISE WARNING 'run by %', current_user";

#[test]
fn a_temporary_type_does_not_get_into_the_owners_trigger() {
    let (_cluster, mut db, mut guest) = guest_with("INSERT");
    trigger(&mut db, "t", "AFTER INSERT OR DELETE", "DECLARE note text := 'x'; BEGIN END");
    guest.run(&format!(
        "CREATE FUNCTION pg_temp.f() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN {REPORT}; RETURN true; END $$;
         CREATE DOMAIN pg_temp.text AS pg_catalog.text CHECK (pg_temp.f()); INSERT INTO t VALUES (3)"
    ));
    guest.fails("INSERT INTO t VALUES (1)", "42501");
    let notices = guest.notices();
    assert!(notices.contains("run by guest") && !notices.contains("run by postgres"), "{notices}");
}

#[test]
fn the_trigger_privilege_gives_no_trigger_that_an_expiry_fires() {
    let (_cluster, mut db, mut guest) = guest_with("ALL");
    db.run("SELECT ttl.configure('t', archive_table => 'gone')");
    trigger(&mut guest, "t", "BEFORE UPDATE", REPORT);
    for event in ["BEFORE DELETE ON t FOR EACH ROW", "AFTER UPDATE OR DELETE ON t", "BEFORE INSERT ON gone"] {
        guest.fails(&format!("CREATE TRIGGER mine {event} EXECUTE FUNCTION t_fn()"), "42501");
    }
}

#[test]
fn the_triggers_of_another_roles_child_table_run_as_that_role() {
    for (action, event) in [("CASCADE", "DELETE"), ("SET NULL", "UPDATE")] {
        let (_cluster, _db, mut guest) = guest_with("INSERT, REFERENCES");
        guest.run(&format!("CREATE TABLE c AS SELECT 1 AS id; ALTER TABLE c ADD FOREIGN KEY (id) REFERENCES t ON DELETE {action} NOT VALID"));
        trigger(&mut guest, "c", &format!("AFTER {event}"), REPORT);
        guest.run(&format!(
            "CREATE TRIGGER once AFTER {event} ON c EXECUTE FUNCTION c_fn();
             CREATE CONSTRAINT TRIGGER later AFTER {event} ON c INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION c_fn();
             INSERT INTO t VALUES (1)"
        ));
        let notices = guest.notices();
        assert_eq!(notices.matches("run by guest").count(), 3, "{notices}");
    }
}

#[test]
fn nothing_in_the_tables_schema_stands_in_for_a_built_in_function() {
    let (_cluster, mut db, mut guest) = guest_with("INSERT");
    db.run(r#"ALTER ROLE postgres SET search_path = "a, b", PG_CATALOG"#);
    trigger(&mut db, "t", "AFTER DELETE", "RAISE WARNING '% in %', now() IS NULL, current_setting('search_path')");
    guest.run("CREATE FUNCTION public.now() RETURNS timestamptz RETURN NULL::timestamptz; INSERT INTO t VALUES (1)");
    assert_eq!(guest.notices(), r#"WARNING: f in public, "a, b", pg_temp"#);
}

#[test]
fn the_triggers_of_a_partition_that_an_action_moves_a_row_to_run_as_the_actions_role() {
    let (_cluster, mut db, mut guest) = guest_with("INSERT, REFERENCES");
    guest.run(
        "CREATE TABLE c (id int REFERENCES t ON DELETE SET NULL) PARTITION BY LIST (id);
         CREATE TABLE c1 PARTITION OF c FOR VALUES IN (1); CREATE TABLE orphans PARTITION OF c FOR VALUES IN (NULL)",
    );
    db.run("SET ttl.include_expired = on; INSERT INTO c VALUES (1)");
    trigger(&mut guest, "orphans", "AFTER INSERT", REPORT);
    guest.run("INSERT INTO t VALUES (1)");
    assert_eq!(guest.notices(), "WARNING: run by guest");
}

#[test]
fn a_deferred_trigger_does_not_run_as_the_owner_of_a_table_that_an_expiry_only_writes() {
    let (_cluster, mut db, mut guest) = guest_with("ALL");
    db.run("CREATE ROLE app; ALTER TABLE gone OWNER TO app");
    backlog(&mut guest, "mine", 1);
    trigger(&mut guest, "mine", "AFTER DELETE", "INSERT INTO gone VALUES (1)");
    trigger(&mut guest, "gone", "AFTER UPDATE", REPORT);
    guest.run("CREATE CONSTRAINT TRIGGER later AFTER INSERT ON gone INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION gone_fn()");
    guest.run("SELECT ttl.reap('mine')");
    assert_eq!(guest.notices(), "WARNING: run by guest");
}

#[test]
fn another_roles_trigger_cannot_ask_for_the_owners_hidden_rows() {
    let (_cluster, _db, mut guest) = guest_with("SELECT, INSERT, REFERENCES");
    guest.run(
        "CREATE TABLE c AS SELECT 1 AS id; ALTER TABLE c ADD FOREIGN KEY (id) REFERENCES t ON DELETE CASCADE NOT VALID",
    );
    trigger(
        &mut guest,
        "c",
        "BEFORE DELETE",
        "SET ttl.include_expired = on; RAISE WARNING '%', (SELECT count(*) FROM t)",
    );
    guest.run("INSERT INTO t VALUES (1)");
    assert_eq!(guest.notices(), "WARNING: 0");
}

#[test]
fn looking_for_children_runs_no_function_of_an_index_predicate() {
    let (cluster, mut db, mut guest) = guest_with("REFERENCES");
    guest.run(
        "CREATE FUNCTION cutoff() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE LOG 'run by %', current_user; RETURN 0; END $$;
         CREATE TABLE c (id int REFERENCES t, n int); CREATE INDEX ON c (id) WHERE n > cutoff()",
    );
    // The server's own check of the key runs it as the child's owner.
    db.run("SELECT ttl.resume('t')");
    db.eventually(&super::stat("t", "deleted_rows"), "2");
    assert!(cluster.log().contains("run by guest") && !cluster.log().contains("run by postgres"));
}
