//! Foreign keys treat an expired row as gone, and never dangle in storage.

use pg_ttl_tests::{server_major, Conn};

use super::{copy_in, create_hiding, expect_stored, expire, hide, move_clock, start};

const CHILDREN: &str = "SELECT id, parent FROM children ORDER BY id";

/// PostgreSQL's SQLSTATE when a live child keeps its parent from going.
fn refusal(action: &str) -> &'static str {
    if action == "RESTRICT" && server_major() >= 18 {
        "23001"
    } else {
        "23503"
    }
}

/// The parents 0, 1 and 2, and a table for their children, whose rows live for an hour after each write.
fn family(db: &mut Conn, key_options: &str) {
    db.run("DROP TABLE IF EXISTS children, parents; RESET ttl.clock_offset");
    create_hiding(db, "parents", "id int PRIMARY KEY");
    db.run(&format!(
        "INSERT INTO parents VALUES (0), (1), (2);
         CREATE TABLE children (id int PRIMARY KEY, parent int DEFAULT 0 REFERENCES parents {key_options});
         SELECT ttl.expire_after('children', '1 hour')"
    ));
}

#[test]
fn an_expired_child_neither_blocks_its_parent_nor_is_renewed_by_it() {
    let (_cluster, mut db) = start();
    for (action, after_delete, after_update) in [
        ("NO ACTION", None, None),
        ("RESTRICT", None, None),
        ("CASCADE", Some(""), Some("22|12")),
        ("SET NULL", Some("22|NULL"), Some("22|NULL")),
        ("SET DEFAULT", Some("22|0"), Some("22|0")),
    ] {
        for timing in ["", "DEFERRABLE INITIALLY DEFERRED"] {
            for (write, outcome) in
                [("DELETE FROM parents", after_delete), ("UPDATE parents SET id = id + 10", after_update)]
            {
                family(&mut db, &format!("ON DELETE {action} ON UPDATE {action} {timing}"));
                db.run("INSERT INTO children VALUES (11, 1), (21, 2)");
                move_clock(&mut db, "2 hours");
                db.run("INSERT INTO children VALUES (22, 2)");

                db.run(&format!("{write} WHERE id = 1"));
                expect_stored(&mut db, CHILDREN, "21|2,22|2");

                // A live child gets what was declared.
                let write = format!("{write} WHERE id = 2");
                match outcome {
                    Some(_) => db.run(&write),
                    None => drop(db.fails(&write, refusal(action))),
                }
                expect_stored(&mut db, CHILDREN, outcome.unwrap_or("21|2,22|2"));
            }
        }
    }
}

#[test]
fn an_expired_parents_actions_happen_when_it_is_physically_deleted() {
    let (_cluster, mut db) = start();
    for (action, outcome) in [
        ("NO ACTION", None),
        ("RESTRICT", None),
        ("CASCADE", Some("21|2")),
        ("CASCADE DEFERRABLE INITIALLY DEFERRED", Some("21|2")),
        ("SET NULL", Some("11|NULL,21|2")),
        ("SET DEFAULT", Some("11|0,21|2")),
    ] {
        for removal in ["INSERT INTO parents VALUES (1)", "SELECT ttl.reap('parents')"] {
            family(&mut db, &format!("ON DELETE {action}"));
            db.run("INSERT INTO children VALUES (11, 1), (21, 2)");
            expire(&mut db, "parents", "id = 1");
            db.expect(CHILDREN, "11|1,21|2");
            db.expect("SELECT c.id FROM children c JOIN parents p ON p.id = parent", "21");

            if let Some(outcome) = outcome {
                db.run(removal);
                expect_stored(&mut db, CHILDREN, outcome);
            } else {
                db.fails("INSERT INTO parents VALUES (1)", refusal(action));
                // Once the child has expired too, nothing pins the parent.
                move_clock(&mut db, "2 hours");
                db.run(removal);
                expect_stored(&mut db, CHILDREN, "21|2");
            }
            expect_stored(&mut db, "SELECT id FROM parents p WHERE ttl.is_expired(p)", "");
        }
    }
}

#[test]
fn a_new_reference_to_an_expired_parent_is_refused() {
    let (_cluster, mut db) = start();
    for timing in ["", "DEFERRABLE INITIALLY DEFERRED"] {
        family(&mut db, timing);
        db.run("INSERT INTO children VALUES (11, 1), (21, 2)");
        expire(&mut db, "parents", "id = 1");
        let error = db.fails("INSERT INTO children VALUES (12, 1)", "23503");
        assert_eq!(error.constraint(), Some("children_parent_fkey"));
        db.fails("UPDATE children SET parent = 1 WHERE id = 21", "23503");
        db.run("BEGIN; SET CONSTRAINTS ALL IMMEDIATE");
        assert_eq!(copy_in(&mut db, "COPY children (id, parent) FROM STDIN", "12\t1\n"), Err("23503".into()));
        db.run("ROLLBACK");

        // An old reference stays, unless PostgreSQL checks it again, as on a row's second update in a transaction.
        let touch = "UPDATE children SET parent = parent WHERE id = 11 RETURNING id";
        db.expect(touch, "11");
        db.fails(&format!("{touch}; {touch}"), "23503");
    }

    // A deferred check goes by the parent that is there at the end.
    expire(&mut db, "parents", "id = 0");
    db.run("BEGIN; INSERT INTO children VALUES (1, 0)");
    db.fails("COMMIT", "23503");
    db.run("BEGIN; INSERT INTO parents VALUES (0); INSERT INTO children VALUES (1, 0); COMMIT");
    db.expect(CHILDREN, "1|0,11|1,21|2");

    // The check's plan is cached by now, and the child needs no policy.
    db.run("SELECT ttl.disable('children'); UPDATE parents SET expires_at = now() + '1 hour' WHERE id = 2");
    db.run("INSERT INTO children SELECT generate_series(100, 110), 2");
    move_clock(&mut db, "2 hours");
    db.fails("INSERT INTO children VALUES (111, 2)", "23503");
}

#[test]
fn deleting_the_visible_children_lets_an_ordinary_role_delete_their_parent() {
    let (cluster, mut admin) = start();
    admin.run("CREATE ROLE orm LOGIN; CREATE TABLE users (id int PRIMARY KEY)");
    create_hiding(&mut admin, "tokens", "id int PRIMARY KEY, user_id int REFERENCES users");
    create_hiding(&mut admin, "carts", "id int PRIMARY KEY, user_id int REFERENCES users INITIALLY DEFERRED");
    admin.run(
        "GRANT SELECT, DELETE ON users, tokens, carts TO orm;
         INSERT INTO users VALUES (1), (2);
         INSERT INTO tokens VALUES (1, 1, NULL), (2, 1, '2000-01-01'), (3, 1, '2000-01-01'), (4, 2, '2000-01-01');
         SET ttl.include_expired = on; INSERT INTO carts TABLE tokens; RESET ttl.include_expired",
    );
    let mut orm = cluster.connect_as("postgres", "orm");
    orm.run("BEGIN");
    for table in ["tokens", "carts"] {
        let ids = orm.rows(&format!("SELECT id FROM {table} WHERE user_id = 1")).join(",");
        orm.expect(&format!("DELETE FROM {table} WHERE id IN ({ids}) RETURNING id"), "1");
    }
    orm.expect("DELETE FROM users WHERE id = 1 RETURNING id", "1");
    orm.run("COMMIT");
    expect_stored(&mut admin, "SELECT id FROM tokens UNION ALL SELECT id FROM carts", "4,4");
    admin.eventually("SELECT deleted_rows FROM ttl.stats", "2,2");
}

#[test]
fn an_expired_child_that_is_met_takes_its_own_actions() {
    let (_cluster, mut db) = start();
    db.run("CREATE TABLE users (id int PRIMARY KEY)");
    create_hiding(&mut db, "carts", "id int PRIMARY KEY, user_id int REFERENCES users ON DELETE SET NULL");
    db.run(
        "CREATE TABLE items (cart int REFERENCES carts ON DELETE CASCADE);
         CREATE TABLE invoices (cart int REFERENCES carts ON DELETE RESTRICT);
         INSERT INTO users VALUES (1), (2); INSERT INTO carts VALUES (10, 1), (20, 2);
         INSERT INTO items VALUES (10), (20); INSERT INTO invoices VALUES (20)",
    );
    expire(&mut db, "carts", "true");
    db.run("DELETE FROM users WHERE id = 1");
    db.fails("DELETE FROM users WHERE id = 2", refusal("RESTRICT"));
    db.expect("TABLE items", "20");
    expect_stored(&mut db, "SELECT id, user_id FROM carts", "20|2");
}

#[test]
fn self_referencing_keys_follow_the_same_rules() {
    let (_cluster, mut db) = start();
    let nodes = "SELECT id, parent FROM nodes ORDER BY id";
    create_hiding(&mut db, "nodes", "id int PRIMARY KEY, parent int REFERENCES nodes");
    db.run("INSERT INTO nodes VALUES (1, NULL), (2, 1), (3, 2), (4, 4), (5, 6), (6, 5), (7, NULL), (8, 7)");
    expire(&mut db, "nodes", "id BETWEEN 2 AND 7");
    db.fails("INSERT INTO nodes VALUES (9, 2)", "23503");
    db.fails("INSERT INTO nodes VALUES (7, NULL)", "23503");
    // A chain of expired descendants, an expired row that is its own parent, and two that are each other's.
    db.run("DELETE FROM nodes WHERE id = 1");
    db.run("INSERT INTO nodes VALUES (4, 4)");
    db.run("INSERT INTO nodes VALUES (5, NULL)");
    expect_stored(&mut db, nodes, "4|4,5|NULL,7|NULL,8|7");

    db.run("DROP TABLE nodes");
    create_hiding(
        &mut db,
        "nodes",
        "id int PRIMARY KEY, parent int REFERENCES nodes ON DELETE CASCADE ON UPDATE CASCADE",
    );
    db.run("INSERT INTO nodes VALUES (1, NULL), (2, 1), (3, 2), (4, NULL), (5, 4), (6, 4), (7, 5)");
    expire(&mut db, "nodes", "id IN (1, 5)");
    db.run("INSERT INTO nodes VALUES (1, NULL)");
    db.run("UPDATE nodes SET id = 40 WHERE id = 4");
    expect_stored(&mut db, nodes, "1|NULL,6|40,40|NULL");
}

#[test]
fn a_key_added_after_the_policy_is_checked_against_stored_rows() {
    let (_cluster, mut db) = start();
    create_hiding(&mut db, "parents", "id int, region text, PRIMARY KEY (region, id)");
    create_hiding(&mut db, "children", "id int, parent bigint, region varchar");
    db.run(
        "INSERT INTO parents VALUES (1, 'eu', NULL), (2, 'eu', '2000-01-01');
         INSERT INTO children VALUES (11, 1, 'eu', '2000-01-01'), (21, 2, 'eu', NULL), (31, 3, 'eu', '2000-01-01')",
    );
    let add = "ALTER TABLE children ADD CONSTRAINT fk FOREIGN KEY (parent, region) REFERENCES parents (id, region)";
    // The hidden orphan would dangle in storage.
    db.fails(add, "23503");
    db.fails(&format!("{add} NOT VALID; ALTER TABLE children VALIDATE CONSTRAINT fk"), "23503");
    expect_stored(&mut db, "DELETE FROM children WHERE id = 31 RETURNING id", "31");

    // The live child of a hidden parent would not, and a restored dump has such rows.
    db.run(add);
    db.fails("INSERT INTO children VALUES (22, 2, 'eu')", "23503");
    db.run("DELETE FROM parents WHERE id = 1");
    expect_stored(&mut db, CHILDREN, "21|2");
}

#[test]
fn reusing_a_parents_key_never_takes_a_child_that_was_written_ahead_of_it() {
    let (_cluster, mut db) = start();
    let (parent, child) = ("INSERT INTO parents VALUES (1)", "INSERT INTO children VALUES (12, 1)");
    for action in ["CASCADE", "SET NULL", "SET DEFAULT"] {
        for (timing, child_first) in [
            ("", format!("WITH new AS ({parent}) {child}")),
            ("INITIALLY DEFERRED", format!("{child}; {parent}")),
            ("INITIALLY DEFERRED", format!("UPDATE children SET parent = 1 WHERE id = 21; {parent}")),
        ] {
            family(&mut db, &format!("ON DELETE {action} {timing}"));
            db.run("INSERT INTO children VALUES (11, 1), (21, 2)");
            expire(&mut db, "parents", "id = 1");
            assert!(db.fails(&child_first, "23503").hint().unwrap().contains("parent before"));
            expect_stored(&mut db, CHILDREN, "11|1,21|2");
            db.run(&format!("INSERT INTO children VALUES (22, 2); {parent}; {child}"));
            db.expect("SELECT id FROM children WHERE parent = 1", "12");
        }
    }

    // A grandchild, in a partition.
    family(&mut db, "ON DELETE CASCADE");
    db.run(
        "CREATE TABLE notes (child int REFERENCES children ON DELETE CASCADE INITIALLY DEFERRED) PARTITION BY LIST (child);
         CREATE TABLE some_notes PARTITION OF notes FOR VALUES IN (0); CREATE TABLE other_notes PARTITION OF notes DEFAULT;
         INSERT INTO children VALUES (12, 1)",
    );
    expire(&mut db, "parents", "id = 1");
    db.fails(&format!("INSERT INTO notes VALUES (12); {parent}; {child}"), "23503");
    // Once a row has been checked, it belongs to the old parent.
    db.run(&format!("INSERT INTO notes VALUES (12); SET CONSTRAINTS ALL IMMEDIATE; {parent}; {child}"));
    db.expect("TABLE notes", "");

    // An expired child goes when its parent is deleted.
    move_clock(&mut db, "2 hours");
    db.fails(
        "INSERT INTO notes VALUES (12); DELETE FROM parents WHERE id = 1; INSERT INTO children VALUES (12, 2)",
        "23503",
    );
}

#[test]
fn a_row_that_one_expiry_has_updated_is_not_taken_for_a_new_child_by_the_next() {
    let (_cluster, mut db) = start();
    let key = "int REFERENCES users ON DELETE SET NULL";
    create_hiding(&mut db, "users", &format!("id int PRIMARY KEY, made_by {key}, changed_by {key}"));
    db.run("INSERT INTO users VALUES (1, NULL, NULL), (2, NULL, NULL), (3, 1, 2)");
    expire(&mut db, "users", "id < 3");
    db.run("INSERT INTO users (id) VALUES (1), (2)");
    db.expect("SELECT made_by, changed_by FROM users WHERE id = 3", "NULL|NULL");
}

#[test]
fn an_expired_child_may_be_reached_by_two_routes() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TABLE posts (id int PRIMARY KEY);
         CREATE TABLE comments (id int PRIMARY KEY, post int REFERENCES posts ON DELETE CASCADE,
             reply_to int REFERENCES comments ON DELETE CASCADE, expires_at timestamptz) PARTITION BY LIST (id);
         CREATE TABLE first PARTITION OF comments FOR VALUES IN (1); CREATE TABLE rest PARTITION OF comments DEFAULT;
         INSERT INTO posts VALUES (1); INSERT INTO comments VALUES (1, 1, NULL, now()), (2, 1, 1, now())",
    );
    hide(&mut db, "comments");
    db.run("DELETE FROM posts");
    assert_eq!(db.stored("comments"), 0);

    // ttl.reap halves the batch that the pinned row fails, and the first half's cascade reaches into the second.
    db.run(
        "CREATE TABLE pins (comment int REFERENCES comments); SET ttl.include_expired = on;
         INSERT INTO comments VALUES (2, NULL, NULL, now()), (3, NULL, NULL, now()), (4, NULL, 2, now()), (5, NULL, NULL, now());
         INSERT INTO pins VALUES (5); RESET ttl.include_expired; SELECT ttl.reap('comments')",
    );
    expect_stored(&mut db, "SELECT id FROM comments", "5");
    let notices = db.notices();
    assert!(notices.contains("pins") && !notices.contains("invisible"), "{notices}");
}

#[test]
fn children_that_the_owner_has_asked_to_see_count_as_children() {
    let (_cluster, mut db) = start();
    db.run("CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2)");
    create_hiding(&mut db, "carts", "usr int REFERENCES users ON UPDATE CASCADE ON DELETE RESTRICT");
    db.run("INSERT INTO carts VALUES (1, '2000-01-01'), (2, '2000-01-01'); SET ttl.include_expired = on");
    db.run("UPDATE users SET id = 11 WHERE id = 1");
    db.fails("DELETE FROM users WHERE id = 2", if pg_ttl_tests::server_major() >= 18 { "23001" } else { "23503" });
    db.expect("SELECT usr FROM carts ORDER BY usr", "2,11");
}

#[test]
fn an_expiry_that_failed_leaves_nothing_behind_for_the_next() {
    let (_cluster, mut db) = start();
    create_hiding(&mut db, "parents", "id int PRIMARY KEY");
    db.run(
        "CREATE TABLE children (parent int REFERENCES parents ON DELETE CASCADE INITIALLY DEFERRED);
         CREATE FUNCTION sulk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
         CREATE TRIGGER sulk AFTER DELETE ON children FOR EACH ROW WHEN (OLD.parent = 1) EXECUTE FUNCTION sulk();
         INSERT INTO parents VALUES (1), (2); INSERT INTO children VALUES (2)",
    );
    expire(&mut db, "parents", "true");
    db.run("BEGIN; INSERT INTO children VALUES (1); SAVEPOINT first");
    db.fails("INSERT INTO parents VALUES (1)", "P0001");
    db.run("ROLLBACK TO first");
    db.expect("SELECT ttl.in_expiry(); INSERT INTO parents VALUES (2); TABLE children", "f,1");
}
