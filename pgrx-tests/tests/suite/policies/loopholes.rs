//! Ways around hiding that do not go through an ordinary scan.

use pg_ttl_tests::{Cluster, Conn};

fn hiding(db: &mut Conn, table: &str, columns: &str) {
    db.run(&format!("CREATE TABLE {table} ({columns}, at timestamptz)"));
    db.run(&format!("SELECT ttl.expire_at('{table}', 'at', hide_expired => true), ttl.pause('{table}')"));
}

#[test]
fn a_child_that_expires_while_its_parents_change_waits_for_it_is_not_left_dangling() {
    let cluster = Cluster::start();
    let (mut db, mut other) = (cluster.connect(), cluster.connect());
    for (action, change) in
        [("ON DELETE CASCADE", "DELETE FROM p"), ("ON UPDATE CASCADE", "UPDATE p SET id = 2"), ("", "DELETE FROM p")]
    {
        db.run("CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1)");
        hiding(&mut db, "c", &format!("p int REFERENCES p {action}"));
        db.run("INSERT INTO c VALUES (1, 'infinity')");
        other.run("BEGIN; SELECT FROM c FOR UPDATE; UPDATE c SET at = '2001-01-01'");
        let waiting = cluster.connect().spawn(change);
        waiting.await_blocked(&mut db);
        other.run("COMMIT");
        assert!(waiting.finish().1.is_ok());
        assert_eq!(db.stored("c"), 0, "{action}");
        db.run("DROP TABLE c, p");
    }
}

#[test]
fn an_upsert_never_updates_a_hidden_row() {
    let cluster = Cluster::start();
    let (mut db, mut holder) = (cluster.connect(), cluster.connect());
    let upsert =
        "INSERT INTO t VALUES (1, 'new', 'infinity') ON CONFLICT (id) DO UPDATE SET at = excluded.at RETURNING note";
    hiding(&mut db, "t", "id int PRIMARY KEY, note text");
    db.run("INSERT INTO t VALUES (1, 'old', now()); ALTER TABLE t DISABLE TRIGGER USER");
    db.fails(upsert, "55000");
    db.run("ALTER TABLE t ENABLE TRIGGER USER");
    db.expect(upsert, "new");

    // The row is live when its key is looked up, and expired by the time that the upsert has its lock.
    holder.run("BEGIN; SELECT FROM t FOR UPDATE");
    let waiting = cluster.connect().spawn(upsert);
    waiting.await_blocked(&mut db);
    holder.run("UPDATE t SET note = 'old', at = '2001-01-01'; COMMIT");
    let (mut db, result) = waiting.finish();
    assert!(result == Err("40001".to_owned()) || result == Ok(vec!["new".to_owned()]), "{result:?}");
    db.expect(upsert, "new");
}

#[test]
fn a_query_that_imitates_a_foreign_keys_sees_nothing_through_a_view_and_deletes_nothing() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    hiding(&mut db, "logins", "id int");
    db.run("INSERT INTO logins VALUES (1, now()); CREATE VIEW current AS TABLE logins; CREATE ROLE mimic LOGIN");
    db.run("GRANT SELECT ON current TO mimic; GRANT CREATE ON SCHEMA public TO mimic");
    let mut mimic = cluster.connect_as("postgres", "mimic");
    mimic.run(
        r#"CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1);
           CREATE FUNCTION peek() RETURNS int LANGUAGE plpgsql AS $$ DECLARE seen int; BEGIN
               EXECUTE 'SELECT fk."id" FROM current fk JOIN p pk ON (true)' INTO seen; RETURN seen; END $$;
           ALTER TABLE p ADD seen int DEFAULT peek()"#,
    );
    mimic.expect("SELECT seen FROM p", "NULL");

    db.run("GRANT UPDATE ON current TO mimic");
    mimic.run(
        r#"CREATE FUNCTION revive() RETURNS int LANGUAGE plpgsql AS $$ DECLARE seen int; BEGIN
               EXECUTE 'SELECT fk."id" FROM p fk JOIN p pk ON (true); UPDATE current SET at = NULL RETURNING id' INTO seen;
               RETURN seen; END $$"#,
    );
    mimic.run("CREATE TABLE q AS SELECT 1 AS id; ALTER TABLE q ADD seen int DEFAULT revive()");
    mimic.expect("SELECT seen, (SELECT count(*) FROM current) FROM q", "NULL|0");

    db.run("GRANT SELECT ON logins TO mimic");
    mimic.run(
        "CREATE TABLE c (id int REFERENCES p ON DELETE CASCADE); INSERT INTO c VALUES (1);
         CREATE FUNCTION poke() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             EXECUTE 'SELECT 1 FROM logins x WHERE $1 = id -- FOR KEY SHARE OF x' USING 1; RETURN OLD; END $$;
         CREATE TRIGGER poke BEFORE DELETE ON c FOR EACH ROW EXECUTE FUNCTION poke(); DELETE FROM p",
    );
    assert_eq!(db.stored("logins"), 1);
}

#[test]
fn a_write_under_an_alter_table_cannot_refer_to_an_expired_parent() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    hiding(&mut db, "logins", "id int PRIMARY KEY");
    db.run(
        "INSERT INTO logins VALUES (1, now()); CREATE TABLE orders (login int REFERENCES logins); CREATE TABLE t AS SELECT 1;
         CREATE FUNCTION place() RETURNS int LANGUAGE sql AS 'INSERT INTO orders VALUES (1) RETURNING 1'",
    );
    db.fails("ALTER TABLE t ADD placed int DEFAULT place()", "23503");
}
