//! Writes do not find an expired row, and its keys are free.

use super::{copy_in, create_hiding, expect_stored, expire, hide, move_clock, start};

#[test]
fn updates_deletes_merges_and_locks_do_not_find_an_expired_row() {
    let (cluster, mut db) = start();
    create_hiding(&mut db, "t", "id int PRIMARY KEY, note text");
    db.run("CREATE VIEW v AS TABLE t; INSERT INTO t VALUES (1, 'old', '2000-01-01'), (2, 'old', NULL)");
    for (sql, rows) in [
        ("UPDATE t SET expires_at = NULL WHERE id = 1", 0),
        ("UPDATE v SET expires_at = NULL WHERE id = 1", 0),
        ("MERGE INTO t USING (VALUES (1)) s (id) ON t.id = s.id WHEN MATCHED THEN DELETE", 0),
        ("MERGE INTO t USING (VALUES (1), (2)) s (id) ON t.id = s.id WHEN MATCHED THEN UPDATE SET note = 'new'", 1),
        ("UPDATE t SET note = 'new'", 1),
        ("DELETE FROM t WHERE id = 2", 1),
    ] {
        assert_eq!(db.client.execute(sql, &[]).unwrap(), rows, "{sql}");
    }
    expect_stored(&mut db, "SELECT id, note FROM t", "1|old");
    for table in ["t", "v"] {
        db.run("BEGIN");
        assert_eq!(db.client.execute(&format!("DELETE FROM {table} WHERE id = 1"), &[]).unwrap(), 0);
        db.run("ROLLBACK");
    }

    db.expect("BEGIN; SELECT id FROM t FOR UPDATE", "");
    expect_stored(&mut cluster.connect(), "SELECT id FROM t FOR UPDATE NOWAIT", "1");
    db.run("COMMIT");

    // A write returns the row that it made, even one that is hidden from then on.
    db.expect("INSERT INTO t VALUES (3, 'new', '2000-01-01'), (4, 'new', NULL) RETURNING id", "3,4");
    db.expect("UPDATE t SET expires_at = '2000-01-01' RETURNING id", "4");
    db.expect("SELECT id FROM t", "");

    // With include_expired the row is there: it keeps its key, and can be saved.
    db.run("SET ttl.include_expired = on");
    db.fails("INSERT INTO t VALUES (1)", "23505");
    db.expect("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING RETURNING id", "");
    db.run("UPDATE t SET expires_at = NULL WHERE id = 1; RESET ttl.include_expired");
    db.expect("SELECT id, note FROM t", "1|old");
}

/// Keys on a table `t (k int, note text)`, under each of which two rows with `k = 1` conflict.
struct Key {
    definition: &'static str,
    /// What ON CONFLICT DO UPDATE names, for the keys that it supports.
    target: Option<&'static str>,
}

const KEYS: &[Key] = &[
    Key { definition: "ALTER TABLE t ADD PRIMARY KEY (k)", target: Some("(k)") },
    Key {
        definition: "ALTER TABLE t ADD id serial PRIMARY KEY, ADD CONSTRAINT second UNIQUE (k) INCLUDE (note)",
        target: Some("ON CONSTRAINT second"),
    },
    Key { definition: "CREATE UNIQUE INDEX ON t (k DESC) WHERE k < 5", target: Some("(k) WHERE k < 5") },
    Key { definition: "CREATE UNIQUE INDEX ON t (md5(k::text))", target: Some("(md5(k::text))") },
    Key {
        definition: "ALTER TABLE t ADD blank text, ADD UNIQUE NULLS NOT DISTINCT (blank, k)",
        target: Some("(blank, k)"),
    },
    Key { definition: "ALTER TABLE t ADD g int GENERATED ALWAYS AS (k * 7) STORED UNIQUE", target: Some("(g)") },
    // A table's triggers fire in the order of their names, and this one comes after any name in ASCII.
    Key {
        definition: "ALTER TABLE t ADD computed int UNIQUE;
                     CREATE TRIGGER über BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION compute()",
        target: Some("(computed)"),
    },
    Key { definition: "ALTER TABLE t ADD UNIQUE (k) DEFERRABLE", target: None },
    Key { definition: "ALTER TABLE t ADD PRIMARY KEY (k) DEFERRABLE INITIALLY DEFERRED", target: None },
    Key { definition: "ALTER TABLE t ADD EXCLUDE USING gist (int4range(k, k + 2) WITH &&)", target: None },
    Key { definition: "ALTER TABLE t ADD EXCLUDE USING hash (k WITH =) WHERE (k < 5)", target: None },
    Key { definition: "ALTER TABLE t ADD EXCLUDE (k WITH =) DEFERRABLE INITIALLY DEFERRED", target: None },
];

#[test]
fn every_write_reuses_every_kind_of_key() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE FUNCTION compute() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.computed = -NEW.k; RETURN NEW; END'",
    );
    for Key { definition, target } in KEYS {
        create_hiding(&mut db, "t", "k int, note text");
        db.run(definition);
        let insert = "INSERT INTO t (k, note) VALUES (1, 'new')";
        let merge = "MERGE INTO t USING (VALUES (1, 9)) s (wanted, spare) ON";
        let mut writes = vec![
            insert.to_owned(),
            "COPY t (k, note) FROM STDIN".to_owned(),
            "INSERT INTO t (k, note) SELECT 1, note FROM t WHERE k = 9".to_owned(),
            format!("WITH w AS ({insert}) SELECT"),
            format!("DO $$ BEGIN {insert}; END $$"),
            format!("{merge} k = wanted WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (wanted, 'new')"),
            format!("{merge} k = spare WHEN MATCHED THEN UPDATE SET k = wanted"),
            "UPDATE t SET k = 1 WHERE k = 9".to_owned(),
        ];
        if !definition.contains("DEFERRABLE") {
            writes.push(format!("{insert} ON CONFLICT DO NOTHING"));
        }
        if let Some(target) = target {
            writes.push(format!("{insert} ON CONFLICT {target} DO UPDATE SET note = t.note || ' merged'"));
            writes.push(format!(
                "INSERT INTO t (k) VALUES (1) ON CONFLICT {target} DO NOTHING; UPDATE t SET note = 'new'"
            ));
        }
        for write in writes {
            db.run("TRUNCATE t; INSERT INTO t (k, note, expires_at) VALUES (1, 'old', '2000-01-01'), (9, 'new', NULL)");
            let result = match write.starts_with("COPY") {
                true => copy_in(&mut db, &write, "1\tnew\n").map(drop),
                false => db.try_rows(&write).map(drop).map_err(|error| format!("{error:?}")),
            };
            assert_eq!(result, Ok(()), "{definition}\n{write}");
            let stored = db.rows("BEGIN; SET LOCAL ttl.include_expired = on; SELECT note FROM t WHERE k = 1; COMMIT");
            assert_eq!(stored, ["new"], "{definition}\n{write}");
        }
        db.fails(insert, if definition.contains("EXCLUDE") { "23P01" } else { "23505" });
        db.run("DROP TABLE t");
    }
}

#[test]
fn a_write_expires_the_rows_in_its_way_and_no_others() {
    let (_cluster, mut db) = start();
    create_hiding(
        &mut db,
        "t",
        "id int PRIMARY KEY, email text UNIQUE, seats int4range, EXCLUDE USING gist (seats WITH &&)",
    );
    db.run(
        "INSERT INTO t VALUES (1, 'a', NULL), (2, 'b', NULL), (3, NULL, '[1,3)'), (4, NULL, '[3,5)'),
                              (5, NULL, '[5,7)'), (6, 'f', NULL), (7, 'live', NULL)",
    );
    expire(&mut db, "t", "id < 7");
    let ids = "SELECT id FROM t ORDER BY id";

    db.run("INSERT INTO t VALUES (1, 'b', '[2,4)')");
    expect_stored(&mut db, ids, "1,5,6,7");
    db.run("INSERT INTO t VALUES (8, NULL, NULL)");
    expect_stored(&mut db, ids, "1,5,6,7,8");

    // A write that fails or is rolled back leaves the old row in storage.
    db.fails("INSERT INTO t VALUES (5, 'live')", "23505");
    db.run("BEGIN; SAVEPOINT s; INSERT INTO t VALUES (5, 'e'); ROLLBACK TO s; COMMIT");
    expect_stored(&mut db, "SELECT seats FROM t WHERE id = 5", "[5,7)");

    // The arbiter is one key and the expired row holds another.
    db.expect("INSERT INTO t VALUES (7) ON CONFLICT (id) DO UPDATE SET email = 'f' RETURNING id, email", "7|f");
    db.expect("INSERT INTO t VALUES (9, NULL, '[6,7)') ON CONFLICT (id) DO NOTHING RETURNING id", "9");
    expect_stored(&mut db, ids, "1,7,8,9");

    // An update can enter a partial index without touching its key.
    create_hiding(&mut db, "defaults", "account int, chosen boolean");
    db.run("CREATE UNIQUE INDEX ON defaults (account) WHERE chosen");
    db.run("INSERT INTO defaults VALUES (1, true, '2000-01-01')");
    db.run("INSERT INTO defaults VALUES (1, false)");
    assert_eq!(db.stored("defaults"), 2);
    db.run("UPDATE defaults SET chosen = true");
    assert_eq!(db.stored("defaults"), 1);
}

#[test]
fn a_statement_never_expires_the_rows_that_it_wrote() {
    let (_cluster, mut db) = start();
    create_hiding(&mut db, "t", "id int PRIMARY KEY, note text");
    let twice = "INSERT INTO t VALUES (1, 'first', '2000-01-01'), (1, 'second', '2000-01-01')";
    db.fails(twice, "23505");
    db.fails(&format!("{twice} ON CONFLICT (id) DO UPDATE SET note = 'merged'"), "21000");
    assert_eq!(copy_in(&mut db, "COPY t FROM STDIN", "1\ta\t2000-01-01\n1\tb\t2000-01-01\n"), Err("23505".into()));
    db.expect(&format!("{twice} ON CONFLICT DO NOTHING RETURNING note"), "first");

    // The same holds once it has expired an older row, and the next statement of the transaction may.
    db.fails(twice, "23505");
    db.run("BEGIN; INSERT INTO t VALUES (1, 'third', '2000-01-01'); INSERT INTO t VALUES (1, 'fourth'); COMMIT");
    expect_stored(&mut db, "SELECT note FROM t", "fourth");
}

#[test]
fn bulk_writes_reuse_keys_under_a_sliding_lifetime() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, round int); SELECT ttl.expire_after('t', '1 hour'); SELECT ttl.pause('t')",
    );
    db.run("INSERT INTO t SELECT generate_series(1, 3000), 0");
    let rounds = "SELECT round, count(*) FROM t GROUP BY 1 ORDER BY 1";

    move_clock(&mut db, "2 hours");
    let data: String = (1..=2500).map(|id| format!("{id}\t1\n")).collect();
    assert_eq!(copy_in(&mut db, "COPY t (id, round) FROM STDIN", &data), Ok(2500));
    expect_stored(&mut db, rounds, "0|500,1|2500");

    db.run("INSERT INTO t SELECT generate_series(2001, 2750), 2 ON CONFLICT (id) DO UPDATE SET round = t.round + 10");
    expect_stored(&mut db, rounds, "0|250,1|2000,2|250,11|500");

    move_clock(&mut db, "4 hours");
    db.run(
        "MERGE INTO t USING generate_series(1, 1500) i ON id = i
         WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (i, 3)",
    );
    db.run("UPDATE t SET id = id + 1500");
    expect_stored(&mut db, "SELECT count(*), min(id), min(round), max(round) FROM t", "1500|1501|3|3");
}

#[test]
fn reuse_is_an_expiry_to_triggers_statistics_and_the_archive() {
    let (_cluster, mut db) = start();
    create_hiding(&mut db, "t", "id int PRIMARY KEY, note text");
    db.run(
        "INSERT INTO t SELECT i, 'old', '2000-01-01' FROM generate_series(1, 4) i;
         CREATE TABLE archive (LIKE t);
         SELECT ttl.configure('t', archive_table => 'archive');
         CREATE TABLE events (n serial, event text);
         CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
             INSERT INTO public.events (event) VALUES (concat_ws(' ', TG_OP, OLD.note, NEW.note, ttl.in_expiry()));
             RETURN NULL;
         END $$;
         CREATE TRIGGER record AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION record()",
    );
    db.run("INSERT INTO t VALUES (1, 'new') ON CONFLICT (id) DO UPDATE SET note = 'merged'");
    db.run("UPDATE t SET id = 2");
    db.run("DELETE FROM t WHERE id = 2");
    db.expect(
        "SELECT event FROM events ORDER BY n",
        "DELETE old t,INSERT new f,DELETE old t,UPDATE new new f,DELETE new f",
    );

    db.run("BEGIN; INSERT INTO t VALUES (3, 'new'); ROLLBACK");
    db.expect("SELECT id, note FROM archive ORDER BY id", "1|old,2|old");
    db.eventually("SELECT deleted_rows FROM ttl.stats WHERE table_name = 't'::regclass", "2");

    // A trigger that refuses the deletion fails the write, and the connection carries on as itself.
    db.run(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE SQLSTATE 'AB123'; END $$;
         CREATE TRIGGER refuse BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION refuse()",
    );
    db.fails("INSERT INTO t VALUES (4, 'new')", "AB123");
    db.expect("SELECT ttl.in_expiry()", "f");
    db.run("CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'");
    db.fails("INSERT INTO t VALUES (4, 'new')", "55000");
    expect_stored(&mut db, "SELECT id, note FROM t ORDER BY id", "3|old,4|old");
}

#[test]
fn a_key_stays_taken_under_a_policy_that_does_not_hide_and_not_under_a_hold() {
    let (_cluster, mut db) = start();
    db.run("CREATE TABLE t (id int PRIMARY KEY, expires_at timestamptz); INSERT INTO t VALUES (1, '2000-01-01')");
    db.run("SELECT ttl.expire_at('t', 'expires_at')");
    db.fails("INSERT INTO t VALUES (1)", "23505");

    db.run("SELECT ttl.disable('t'); SET ttl.hold_period = '10min'");
    hide(&mut db, "t");
    db.expect("SELECT id FROM t", "");
    db.run("INSERT INTO t VALUES (1), (2)");
    db.expect("SELECT data->>'id' FROM ttl.displaced", "1");
    db.expect("SELECT id FROM t ORDER BY id", "1,2");
}
