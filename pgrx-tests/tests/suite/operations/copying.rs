//! The signs by which a copy is known, and what imitating one gains: no more than pg_dump would give.

use pg_ttl_tests::{checked, Cluster, Conn};

use super::{assert_mentions, backdated, stored_rows};

/// Login 1 is hidden and login 2 is live. `guest` may read and insert.
fn logins(settings: &[&str]) -> (Cluster, Conn, Conn) {
    let cluster = Cluster::with(&[&["ttl.reaper_enabled = off"], settings].concat());
    let mut db = cluster.connect();
    db.run("CREATE TABLE logins (id int PRIMARY KEY); SELECT ttl.expire_after('logins', '1 hour')");
    backdated(&mut db, "2 hours", "INSERT INTO logins VALUES (1)");
    db.run("INSERT INTO logins VALUES (2); CREATE ROLE guest LOGIN; GRANT SELECT, INSERT ON logins TO guest");
    let guest = cluster.connect_as("postgres", "guest");
    (cluster, db, guest)
}

const IDS: &str = "SELECT id FROM public.logins ORDER BY id";
const AS_RESTORE: &str = "SET check_function_bodies = off; SELECT set_config('search_path', '', false)";

#[test]
fn the_setting_gives_a_reader_stored_rows_and_opens_no_view_function_or_policy() {
    let (_cluster, mut db, mut guest) = logins(&[]);
    db.run(
        "CREATE VIEW owners AS SELECT id FROM logins; CREATE VIEW invokers WITH (security_invoker) AS SELECT id FROM logins;
         CREATE FUNCTION definer() RETURNS SETOF int LANGUAGE sql SECURITY DEFINER AS 'SELECT id FROM logins';
         CREATE FUNCTION inlined() RETURNS SETOF int LANGUAGE sql STABLE AS 'SELECT id FROM logins';
         CREATE FUNCTION procedural() RETURNS SETOF int LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT id FROM logins; END';
         CREATE TABLE documents AS SELECT generate_series(1, 2) AS id; ALTER TABLE documents ENABLE ROW LEVEL SECURITY;
         CREATE POLICY logged_in ON documents USING (id IN (SELECT id FROM logins));
         CREATE TABLE seen (id int); CREATE TABLE bell (id int);
         CREATE RULE ring AS ON INSERT TO bell DO INSTEAD INSERT INTO seen SELECT id FROM logins;
         GRANT SELECT, INSERT ON owners, invokers, documents, bell TO guest; GRANT UPDATE ON logins TO guest",
    );
    guest.run("SET plan_cache_mode = force_generic_plan; PREPARE ids AS SELECT id FROM logins ORDER BY id");
    guest.expect("EXECUTE ids", "2");
    for sign in ["SET ttl.copying = on", "SET application_name = pgloader"] {
        guest.run(&format!("{sign}; DISCARD PLANS"));
        for direct in [IDS, "EXECUTE ids", "WITH c AS (SELECT id FROM (TABLE logins) s) SELECT id FROM c ORDER BY id"] {
            guest.expect(direct, "1,2");
        }
        guest.expect("SELECT min(id) FROM logins", "1");
        assert_eq!(guest.client.query("SELECT FROM logins WHERE id > $1", &[&0]).unwrap().len(), 2);
        for closed in ["owners", "invokers", "definer()", "inlined()", "procedural()", "documents"] {
            guest.expect(&format!("SELECT l.id, c.id FROM logins l, {closed} c (id) ORDER BY 1"), "1|2,2|2");
        }
        guest.run("INSERT INTO bell VALUES (0)");
        db.expect("DELETE FROM seen RETURNING id", "2");
        guest.expect("UPDATE logins SET id = id RETURNING id", "2");
        guest.run("RESET ttl.copying; RESET application_name");
        guest.expect("EXECUTE ids", "2");
    }
    guest.expect("BEGIN; SET LOCAL ttl.copying = on; EXECUTE ids; RESET ttl.copying; EXECUTE ids; COMMIT", "1,2,2");
}

#[test]
fn a_setting_that_does_nothing_for_the_role_says_so_once() {
    let (_cluster, mut db, mut guest) = logins(&[]);
    for (setting, statement) in [
        ("ttl.include_expired", "SELECT FROM logins a, logins b"),
        ("ttl.preserve_modified", "INSERT INTO logins VALUES (3, '2001-01-01'), (4, '2001-01-01')"),
        ("ttl.copying", "SELECT (SELECT count(*) FROM logins)"),
    ] {
        for (conn, warnings) in [(&mut guest, 1), (&mut db, 0)] {
            conn.notices();
            conn.run(&format!("BEGIN; SET LOCAL {setting} = on; {statement}; ROLLBACK"));
            assert_eq!(conn.notices().matches(&format!("{setting} has no effect")).count(), warnings, "{setting}");
        }
    }
}

#[test]
fn imitating_a_restore_gives_no_row_a_longer_life() {
    let (cluster, mut db, mut guest) = logins(&[]);
    db.run(
        "GRANT UPDATE ON logins TO guest; CREATE TABLE orders (login int REFERENCES logins);
         CREATE ROLE shopper LOGIN; GRANT INSERT ON orders TO shopper; GRANT SELECT ON logins TO shopper;
         CREATE FUNCTION log_in(id int, at timestamptz) RETURNS void LANGUAGE sql SECURITY DEFINER
         AS 'INSERT INTO public.logins VALUES (id, at)'; ALTER TABLE logins ALTER _ts DROP DEFAULT",
    );
    for sign in [AS_RESTORE, "RESET ALL; SET ttl.copying = on"] {
        guest.run(sign);
        guest.fails("INSERT INTO public.logins VALUES (3, '2999-01-01')", "42501");
        guest.fails("INSERT INTO public.logins VALUES (3, NULL)", "42501");
        guest.run(
            "INSERT INTO public.logins VALUES (3, '2001-01-01'); INSERT INTO public.logins (id) VALUES (4);
             SELECT public.log_in(5, '2999-01-01'); UPDATE public.logins SET _ts = '2001-01-01' WHERE id = 2;
             INSERT INTO public.logins VALUES (4, '2001-01-01') ON CONFLICT (id) DO UPDATE SET _ts = excluded._ts",
        );
        db.expect("SELECT id FROM logins l WHERE ttl.remaining(l) BETWEEN '59 min' AND '1 hour' ORDER BY id", "2,4,5");
        assert_eq!(db.stored("logins"), 5);
        db.run("DELETE FROM logins WHERE id > 2");
    }
    let mut shopper = cluster.connect_as("postgres", "shopper");
    shopper.run(AS_RESTORE);
    shopper.fails("INSERT INTO public.orders VALUES (1)", "23503");
}

#[test]
fn a_slots_snapshot_shows_stored_rows_and_another_connections_does_so_only_to_copy() {
    let (cluster, mut db, mut guest) = logins(&["wal_level = logical"]);
    let import = |id: &str| format!("BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{id}'");
    let exported = db.one("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_export_snapshot()");
    guest.run(&import(&exported));
    guest.expect(IDS, "2");
    let copy =
        |conn: &mut Conn| std::io::read_to_string(conn.client.copy_out("COPY logins (id) TO STDOUT").unwrap()).unwrap();
    assert_eq!(copy(&mut guest), "1\n2\n");
    guest.run("COMMIT");
    assert_eq!(copy(&mut guest), "2\n");
    db.run("COMMIT");

    // The snapshot lasts until the replication connection's next command, so psql reads from within that one.
    let script = format!(
        "CREATE_REPLICATION_SLOT cdc TEMPORARY LOGICAL pgoutput (SNAPSHOT 'export') \\gset\n\\setenv SNAPSHOT :snapshot_name\n\
         \\! {psql} -XqAt -U guest -c \"{}\" -c '{IDS}' -c COMMIT -c '{IDS}'\n",
        import("$SNAPSHOT"),
        psql = cluster.bindir().join("psql").display()
    );
    std::fs::write(cluster.path().join("cdc.sql"), script).unwrap();
    let output =
        checked(cluster.tool("psql").args(["-Xq", "-d", "dbname=postgres replication=database", "-f", "cdc.sql"]));
    assert_eq!(output, "1\n2\n2\n");
}

#[test]
fn postgres_fdw_copies_stored_rows_and_stamps_in_both_directions_with_the_setting() {
    let (cluster, mut db, _) = logins(&[]);
    let host = cluster.path().display();
    db.run("CREATE TABLE twin (LIKE logins); SELECT ttl.expire_after('twin', '1 hour')");
    db.run(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER other FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{host}', dbname 'postgres');
         CREATE USER MAPPING FOR postgres SERVER other OPTIONS (user 'postgres');
         CREATE SCHEMA far; IMPORT FOREIGN SCHEMA public FROM SERVER other INTO far"
    ));
    db.expect("SELECT id FROM far.logins", "2");
    db.run("ALTER SERVER other OPTIONS (ADD options '-c ttl.copying=on'); INSERT INTO far.twin TABLE far.logins");
    assert_eq!(stored_rows(&mut db, "TABLE twin ORDER BY id"), stored_rows(&mut db, "TABLE logins ORDER BY id"));
}

#[test]
fn a_copy_that_takes_a_tables_name_is_told_that_it_has_no_policy() {
    let (_cluster, mut db, _) = logins(&[]);
    for make_room in ["ALTER TABLE logins RENAME TO old", "DROP TABLE logins"] {
        db.run(&format!("BEGIN; CREATE TABLE new AS TABLE logins; {make_room}"));
        db.notices();
        db.run("ALTER TABLE new RENAME TO logins; ROLLBACK");
        assert_mentions(&db.notices(), &["WARNING", "no TTL policy"]);
    }
    // The way that the manual gives.
    let before = stored_rows(&mut db, "TABLE logins ORDER BY id");
    db.run(
        "BEGIN; SET LOCAL ttl.copying = on; CREATE TABLE new AS TABLE logins; SELECT ttl.expire_after('new', '1 hour');
         DROP TABLE logins; ALTER TABLE new RENAME TO logins; COMMIT",
    );
    assert!(!db.notices().contains("WARNING"));
    assert_eq!(stored_rows(&mut db, "TABLE logins ORDER BY id"), before);
}

#[test]
fn a_grant_on_columns_or_a_rule_in_a_cte_opens_no_hidden_row() {
    let (_cluster, mut db, mut guest) = logins(&[]);
    db.run(
        "CREATE VIEW v AS SELECT 0 AS id; CREATE TABLE seen AS SELECT 0 AS id; GRANT SELECT, INSERT ON v TO guest;
         CREATE RULE r AS ON INSERT TO v DO INSTEAD UPDATE seen SET id = 0 FROM logins l WHERE l.id = new.id RETURNING l.id",
    );
    guest.run("SET ttl.copying = on");
    guest.expect("WITH x AS (INSERT INTO v VALUES (1) RETURNING id) TABLE x", "");
    db.run("REVOKE SELECT ON logins FROM guest; GRANT SELECT (id) ON logins TO guest");
    guest.expect(IDS, "2");
    assert_eq!(
        guest.client.copy_out("COPY logins (id) TO STDOUT").map(std::io::read_to_string).unwrap().unwrap(),
        "2\n"
    );
}
