//! A parent's policy hides the rows of every partition and inheritance child.

use pg_ttl_tests::Conn;

use super::{
    assert_contains, copy_in, copy_out, create_hiding, expect_stored, expire, explain, hide, move_clock, start,
};

const IDS: &str = "SELECT id FROM t ORDER BY id";

/// `t` has the partitions `low` and `high`. `high` has `high_a` and `high_b`, the last with another column order.
fn two_levels(db: &mut Conn) {
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, note text, expires_at timestamptz) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (30) PARTITION BY RANGE (id);
         CREATE TABLE high_a PARTITION OF high FOR VALUES FROM (10) TO (20);
         CREATE TABLE high_b (expires_at timestamptz, dropped int, note text, id int NOT NULL);
         ALTER TABLE high_b DROP dropped;
         ALTER TABLE high ATTACH PARTITION high_b FOR VALUES FROM (20) TO (30)",
    );
    hide(db, "t");
}

/// In each partition one id that has expired and one that has not. Expired and live rows share tuple ids.
fn fill(db: &mut Conn) {
    db.run(
        "TRUNCATE t CASCADE;
         INSERT INTO t VALUES (1, 'old', '2000-01-01'), (2, 'live', NULL), (12, 'live', NULL),
                              (11, 'old', '2000-01-01'), (21, 'old', '2000-01-01'), (22, 'live', NULL)",
    );
}

#[test]
fn partitions_hide_at_every_level_and_are_still_pruned() {
    let (_cluster, mut db) = start();
    two_levels(&mut db);
    fill(&mut db);
    for (table, ids) in [("t", "2,12,22"), ("low", "2"), ("high", "12,22"), ("high_a", "12"), ("high_b", "22")] {
        db.expect(&format!("SELECT id FROM {table} ORDER BY id"), ids);
        db.expect(&format!("UPDATE {table} SET note = note RETURNING id"), ids);
    }
    assert_eq!(copy_out(&mut db, "COPY high_b (id) TO STDOUT"), b"22\n");
    db.expect("SELECT min(id), count(*) FROM t", "2|3");
    db.expect("SELECT t.id FROM generate_series(20, 22) i LEFT JOIN t ON id = i ORDER BY i", "NULL,NULL,22");
    db.run("SET enable_partitionwise_join = on; SET enable_partitionwise_aggregate = on");
    db.expect("SELECT id, count(*) FROM t FULL JOIN t u USING (id) GROUP BY id ORDER BY id", "2|1,12|1,22|1");

    let plan = explain(&mut db, "SELECT * FROM t WHERE id = 21");
    assert!(plan.contains("high_b") && !plan.contains("high_a") && !plan.contains("low"), "{plan}");
    assert_eq!(plan.matches("ttl.unexpired(").count(), 1, "{plan}");
    db.run("SET plan_cache_mode = force_generic_plan; PREPARE one (int) AS SELECT id FROM t WHERE id = $1");
    assert_contains(&explain(&mut db, "EXECUTE one (21)"), "Subplans Removed: 2");
    db.expect("EXECUTE one (21); EXECUTE one (22)", "22");

    expect_stored(&mut db, IDS, "1,2,11,12,21,22");
    db.expect("DELETE FROM t RETURNING id", "2,12,22");
    expect_stored(&mut db, IDS, "");
}

#[test]
fn partitions_are_covered_from_when_they_join_until_they_leave() {
    let (cluster, mut db) = start();
    two_levels(&mut db);
    let mut reader = cluster.connect();
    db.run(
        "CREATE TABLE attached (note text, expires_at timestamptz, id int NOT NULL);
         INSERT INTO attached VALUES ('old', '2000-01-01', 41), ('old', '2000-01-01', 43), ('live', NULL, 42)",
    );
    reader.run(&format!("PREPARE whole AS {IDS}; PREPARE part AS SELECT id FROM attached ORDER BY id"));
    reader.expect("EXECUTE whole; EXECUTE part", "41,42,43");

    db.run(
        "CREATE TABLE created PARTITION OF t FOR VALUES FROM (30) TO (40);
         INSERT INTO created VALUES (31, 'old', '2000-01-01'), (32, 'live', NULL);
         ALTER TABLE t ATTACH PARTITION attached FOR VALUES FROM (40) TO (50)",
    );
    reader.expect("EXECUTE whole", "32,42");
    reader.expect("EXECUTE part", "42");
    reader.expect("SELECT id FROM created", "32");
    reader.run("INSERT INTO t VALUES (31, 'new'), (41, 'new')");

    db.run("ALTER TABLE t DETACH PARTITION attached");
    reader.expect("EXECUTE whole", "31,32");
    reader.expect("EXECUTE part", "41,42,43");
    reader.fails("INSERT INTO attached (id) VALUES (43)", "23505");

    // A policy on one partition holds when its parent has none.
    db.run("SELECT ttl.disable('t')");
    fill(&mut db);
    hide(&mut db, "high_b");
    reader.expect("EXECUTE whole", "1,2,11,12,22");
    reader.run("INSERT INTO t VALUES (21, 'new')");
    reader.fails("INSERT INTO t VALUES (11, 'new')", "23505");
}

#[test]
fn keys_are_reused_in_the_right_partition() {
    let (_cluster, mut db) = start();
    two_levels(&mut db);
    let rows = "SELECT id, note FROM t ORDER BY id";
    let all_new = "1|new,2|live,11|new,12|live,21|new,22|live";
    let values = "VALUES (21, 'new'), (1, 'new'), (11, 'new')";
    for write in [
        format!("INSERT INTO t {values}"),
        format!("INSERT INTO t {values} ON CONFLICT DO NOTHING"),
        format!("INSERT INTO t {values} ON CONFLICT (id) DO UPDATE SET note = 'merged'"),
        format!(
            "MERGE INTO t USING ({values}) s (i, n) ON id = i
             WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (i, n)"
        ),
        "INSERT INTO low VALUES (1, 'new'); INSERT INTO high VALUES (11, 'new');
         INSERT INTO high_b (id, note) VALUES (21, 'new')"
            .to_owned(),
    ] {
        fill(&mut db);
        db.run(&write);
        expect_stored(&mut db, rows, all_new);
    }
    fill(&mut db);
    assert_eq!(copy_in(&mut db, "COPY t (id, note) FROM STDIN", "21\tnew\n1\tnew\n11\tnew\n"), Ok(3));
    expect_stored(&mut db, rows, all_new);

    // Each live row moves to the next partition, onto the key of an expired one.
    fill(&mut db);
    db.run("UPDATE t SET id = (id + 9) % 30");
    expect_stored(&mut db, rows, "1|live,11|live,21|live");

    // An index that only one partition has.
    fill(&mut db);
    db.run("CREATE UNIQUE INDEX ON high_b (note); INSERT INTO t VALUES (23, 'old')");
    expect_stored(&mut db, IDS, "1,2,11,12,22,23");
    db.expect("SELECT ttl.reap('t')", "2");
    expect_stored(&mut db, IDS, "2,12,22,23");
}

#[test]
fn a_row_that_moves_between_partitions_is_renewed_like_any_other() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE few PARTITION OF t FOR VALUES IN (1, 2, 3);
         CREATE TABLE rest PARTITION OF t DEFAULT;
         SELECT ttl.expire_after('t', '1 hour');
         INSERT INTO t VALUES (1), (2), (9)",
    );
    move_clock(&mut db, "50 minutes");
    db.run("UPDATE t SET id = 8 WHERE id = 1");
    move_clock(&mut db, "100 minutes");
    db.expect("SELECT tableoid::regclass, id FROM t", "rest|8");
    db.run("UPDATE t SET id = 2");
    expect_stored(&mut db, IDS, "2,9");
    move_clock(&mut db, "170 minutes");
    db.expect(IDS, "");
}

#[test]
fn foreign_keys_reach_into_partitions_on_both_sides() {
    let (_cluster, mut db) = start();
    two_levels(&mut db);
    db.run(
        "CREATE TABLE refs (id int, parent int REFERENCES t ON UPDATE CASCADE, expires_at timestamptz)
         PARTITION BY LIST (id);
         CREATE TABLE refs_1 PARTITION OF refs FOR VALUES IN (1);
         CREATE TABLE refs_rest (expires_at timestamptz, parent int, id int);
         ALTER TABLE refs ATTACH PARTITION refs_rest DEFAULT",
    );
    hide(&mut db, "refs");
    fill(&mut db);
    db.fails("INSERT INTO refs VALUES (1, 21)", "23503");
    db.run("INSERT INTO refs VALUES (1, 2), (2, 22), (3, 2), (4, 12), (5, 12)");
    expire(&mut db, "refs", "id IN (1, 3, 4)");
    let refs = "SELECT id, parent FROM refs ORDER BY id";

    db.run("DELETE FROM t WHERE id = 2");
    expect_stored(&mut db, refs, "2|22,4|12,5|12");
    db.run("UPDATE t SET id = 21 WHERE id = 12");
    expect_stored(&mut db, refs, "2|22,5|21");
    expire(&mut db, "t", "id = 22");
    db.fails("INSERT INTO t VALUES (22)", "23503");
}

#[test]
fn inheritance_children_hide_from_when_they_join_until_they_leave() {
    let (_cluster, mut db) = start();
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, expires_at timestamptz);
         CREATE TABLE child (extra text, PRIMARY KEY (id)) INHERITS (t)",
    );
    hide(&mut db, "t");
    db.run(
        "CREATE TABLE grandchild (PRIMARY KEY (id)) INHERITS (child);
         CREATE TABLE adopted (expires_at timestamptz, id int PRIMARY KEY);
         ALTER TABLE adopted INHERIT t",
    );
    let tables = [("t", 10), ("child", 20), ("grandchild", 30), ("adopted", 40)];
    for (table, id) in tables {
        db.run(&format!("INSERT INTO {table} (id, expires_at) VALUES ({id}, '2000-01-01'), ({id} + 1, NULL)"));
        db.expect(&format!("SELECT id - {id} FROM ONLY {table}"), "1");
    }
    db.expect(IDS, "11,21,31,41");
    db.expect("SELECT id FROM child ORDER BY id", "21,31");
    db.expect("UPDATE t SET expires_at = NULL RETURNING id % 10", "1,1,1,1");
    assert_eq!(copy_out(&mut db, "COPY t (id) TO STDOUT"), b"11\n");

    // Each table has keys of its own, so a key in the parent is not in the way of a child's.
    db.run("INSERT INTO child VALUES (10), (20); UPDATE t SET id = 30 WHERE id = 31");
    expect_stored(&mut db, "SELECT id FROM t WHERE expires_at IS NOT NULL ORDER BY id", "10,40");

    db.run("ALTER TABLE adopted NO INHERIT t");
    db.expect("SELECT id FROM adopted ORDER BY id", "40,41");

    // A child's own policy holds when it is read through a parent that has neither a policy nor the column.
    db.run("CREATE TABLE base (id int); INSERT INTO base VALUES (1)");
    create_hiding(&mut db, "derived", "id int");
    db.run("ALTER TABLE derived INHERIT base; INSERT INTO derived VALUES (2, '2000-01-01'), (3, NULL)");
    db.expect("SELECT id FROM base ORDER BY id", "1,3");
    db.expect("DELETE FROM base RETURNING id", "1,3");
}
