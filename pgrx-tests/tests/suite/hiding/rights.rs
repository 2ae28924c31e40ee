//! Hiding asks for no right that the statement did not need, and grants none.

use pg_ttl_tests::{Cluster, Conn};

use super::{copy_in, copy_out, create_hiding, expect_stored, start};

/// The table `logins`, which belongs to `app`, and connections for `app` and for `guest`, who has no rights yet.
fn logins() -> (Cluster, Conn, Conn) {
    let (cluster, mut admin) = start();
    admin.run("CREATE ROLE app LOGIN; CREATE ROLE guest LOGIN; GRANT CREATE ON SCHEMA public TO app, guest");
    let mut app = cluster.connect_as("postgres", "app");
    create_hiding(&mut app, "logins", "id int PRIMARY KEY, name text");
    app.run(
        "INSERT INTO logins VALUES
         (1, 'guest', '2000-01-01'), (2, 'guest', '2999-01-01'), (3, 'app', '2000-01-01'), (4, 'app', NULL)",
    );
    let guest = cluster.connect_as("postgres", "guest");
    (cluster, app, guest)
}

#[test]
fn rights_on_some_columns_are_enough_to_read_and_write_them() {
    let (_cluster, mut app, mut guest) = logins();
    guest.fails("SELECT count(*) FROM logins", "42501");
    guest.fails("COPY logins (id) TO STDOUT", "42501");

    app.run("GRANT SELECT (id), UPDATE (name) ON logins TO guest");
    guest.expect("SELECT id FROM logins ORDER BY id", "2,4");
    guest.expect("SELECT count(*) FROM logins", "2");
    assert_eq!(copy_out(&mut guest, "COPY logins (id) TO STDOUT"), b"2\n4\n");
    guest.expect("UPDATE logins SET name = 'x' RETURNING id", "2,4");
    guest.fails("SELECT expires_at FROM logins", "42501");
    guest.fails("COPY logins TO STDOUT", "42501");

    app.run("REVOKE ALL ON logins FROM guest; GRANT DELETE ON logins TO guest");
    assert_eq!(guest.client.execute("DELETE FROM logins", &[]).unwrap(), 2);
    expect_stored(&mut app, "SELECT id FROM logins ORDER BY id", "");
}

#[test]
fn a_writer_with_only_insert_rights_reuses_a_key_and_the_owner_does_the_deleting() {
    let (_cluster, mut app, mut guest) = logins();
    app.run(
        "GRANT INSERT (id, name) ON logins TO guest;
         CREATE TABLE audit (event text, who name);
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN INSERT INTO public.audit VALUES (TG_NAME || ' ' || OLD.id, current_user); RETURN NULL; END $$;
         CREATE TRIGGER at_once AFTER DELETE ON logins FOR EACH ROW EXECUTE FUNCTION audit();
         CREATE CONSTRAINT TRIGGER deferred AFTER DELETE ON logins INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION audit()",
    );
    guest.expect("BEGIN; INSERT INTO logins (id, name) VALUES (1, 'new'); SELECT current_user; COMMIT", "guest");
    assert_eq!(copy_in(&mut guest, "COPY logins (id, name) FROM STDIN", "3\tnew\n"), Ok(1));
    guest.fails("INSERT INTO logins (id, name) VALUES (2, 'new')", "23505");
    guest.fails("DELETE FROM logins", "42501");
    expect_stored(&mut app, "SELECT id, name FROM logins ORDER BY id", "1|new,2|guest,3|new,4|app");
    app.expect("SELECT * FROM audit ORDER BY event", "at_once 1|app,at_once 3|app,deferred 1|app,deferred 3|app");
}

#[test]
fn row_security_works_as_before() {
    let (_cluster, mut app, mut guest) = logins();
    app.run("GRANT ALL ON logins TO guest; ALTER TABLE logins ENABLE ROW LEVEL SECURITY");
    guest.expect("SELECT id FROM logins", "");
    app.run("CREATE POLICY own ON logins USING (name = current_user)");
    guest.expect("SELECT id FROM logins", "2");
    assert_eq!(copy_out(&mut guest, "COPY logins (id) TO STDOUT"), b"2\n");
    guest.expect("UPDATE logins SET id = id RETURNING id", "2");
    guest.fails("INSERT INTO logins VALUES (9, 'app')", "42501");
    guest.fails("SET row_security = off; SELECT id FROM logins", "42501");
    guest.fails("SET row_security = off; COPY logins TO STDOUT", "42501");

    guest.run(
        "CREATE FUNCTION cheap(name text) RETURNS boolean LANGUAGE plpgsql COST 0.0001
         AS $$ BEGIN ASSERT name = 'guest', 'saw a row of another role'; RETURN true; END $$",
    );
    guest.expect("SELECT id FROM logins WHERE cheap(name)", "2");

    app.expect("SELECT id FROM logins ORDER BY id", "2,4");
    app.run("ALTER TABLE logins FORCE ROW LEVEL SECURITY");
    app.expect("SELECT id FROM logins", "4");
    expect_stored(&mut app, "SELECT id FROM logins ORDER BY id", "3,4");

    // A key is free even if row security keeps its old row from the writer, or from the owner.
    guest.run("INSERT INTO logins VALUES (1, 'guest'), (3, 'guest')");
    guest.fails("INSERT INTO logins VALUES (4, 'guest')", "23505");
    guest.expect("SELECT id FROM logins ORDER BY id", "1,2,3");
}

#[test]
fn include_expired_counts_only_for_tables_of_the_connections_own_role() {
    let (cluster, mut app, mut guest) = logins();
    app.run(
        "CREATE VIEW owners_view AS SELECT id FROM logins;
         CREATE FUNCTION as_owner() RETURNS SETOF int LANGUAGE sql SECURITY DEFINER AS 'SELECT id FROM logins';
         CREATE FUNCTION renew_as_owner() RETURNS SETOF int LANGUAGE plpgsql SECURITY DEFINER
         AS 'BEGIN RETURN QUERY UPDATE logins SET name = name RETURNING id; END';
         CREATE TABLE documents AS SELECT generate_series(1, 4) AS login;
         ALTER TABLE documents ENABLE ROW LEVEL SECURITY;
         CREATE POLICY logged_in ON documents USING (login IN (SELECT id FROM logins));
         GRANT SELECT ON logins, owners_view, documents TO guest",
    );
    let readers = ["logins", "owners_view", "as_owner()", "renew_as_owner()", "documents"];
    let all_read = |db: &mut Conn, expected: &str| {
        for reader in readers {
            db.expect(&format!("SELECT id FROM {reader} AS r (id) ORDER BY id"), expected);
        }
    };

    guest.run("SET ttl.include_expired = on");
    all_read(&mut guest, "2,4");
    assert_eq!(copy_out(&mut guest, "COPY logins (id) TO STDOUT"), b"2\n4\n");
    create_hiding(&mut guest, "own", "id int");
    guest.run("INSERT INTO own VALUES (1, '2000-01-01')");
    guest.expect("SELECT (SELECT count(*) FROM own), (SELECT count(*) FROM logins)", "1|2");

    app.run("SET ttl.include_expired = on");
    all_read(&mut app, "1,2,3,4");

    // SET ROLE changes whose connection it is, also for plans that are cached already.
    let mut admin = cluster.connect();
    admin.run("PREPARE total AS SELECT count(*) FROM logins");
    admin.expect("EXECUTE total", "2");
    admin.run("SET ttl.include_expired = on");
    for (role, total, ids) in [("NONE", "4", "1,2,3,4"), ("guest", "2", "2,4"), ("app", "4", "1,2,3,4")] {
        admin.run(&format!("SET ROLE {role}"));
        admin.expect("EXECUTE total", total);
        all_read(&mut admin, ids);
    }

    app.run("PREPARE total AS SELECT count(*) FROM logins");
    app.expect("EXECUTE total", "4");
    admin.run("RESET ROLE; ALTER TABLE logins OWNER TO postgres; GRANT SELECT ON logins TO app");
    app.expect("EXECUTE total", "2");
}
