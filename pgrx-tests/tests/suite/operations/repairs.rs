//! When something that a policy needs is gone, it says so, deletes nothing that it should not, and can be repaired.

use pg_ttl_tests::{Cluster, Conn};

use super::{assert_mentions, await_reaper, backdated, state_of};

#[track_caller]
fn assert_needs_repair(db: &mut Conn, table: &str, fix: &str) {
    db.expect(&state_of(table), "needs_repair");
    assert_mentions(&db.one("SELECT state_reason FROM ttl.policies"), &[fix]);
    assert_mentions(&db.one("SELECT fix FROM ttl.check() WHERE problem = 'needs_repair'"), &[fix]);
}

#[test]
fn without_stamps_nothing_is_deleted_and_nothing_revealed() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run("CREATE TABLE carts (id int PRIMARY KEY); SELECT ttl.expire_after('carts', '1 hour')");
    for damage in [
        r#"DROP TRIGGER "~ttl_write" ON carts"#,
        r#"ALTER TABLE carts DISABLE TRIGGER "~ttl_write""#,
        r#"ALTER TABLE carts ENABLE REPLICA TRIGGER "~ttl_write""#,
        "ALTER TABLE carts DISABLE TRIGGER ALL",
    ] {
        db.run(&format!("{damage}; INSERT INTO carts VALUES (1, now() - interval '2 hours')"));
        assert_needs_repair(&mut db, "carts", "ttl.resume");
        db.expect("SELECT id FROM carts", "");
        await_reaper(&mut db);
        assert_eq!(db.stored("carts"), 1, "{damage}");

        for state in ["held", "active"] {
            db.run("SELECT ttl.resume('carts')");
            db.expect(&state_of("carts"), state);
        }
        db.expect("INSERT INTO carts VALUES (2, '2000-01-01') RETURNING _ts >= now()", "t");
        db.run("DELETE FROM carts");
        db.eventually_stores("carts", 0);
    }
}

#[test]
fn switching_triggers_off_and_on_again_leaves_the_policy_whole() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE carts (id int) PARTITION BY LIST (id);
         CREATE TABLE carts_1 PARTITION OF carts DEFAULT;
         SELECT ttl.expire_after('carts', '1 hour')",
    );
    for table in ["carts", "carts_1"] {
        db.run(&format!("ALTER TABLE {table} DISABLE TRIGGER USER"));
        db.expect(&state_of("carts"), "needs_repair");
        db.run(&format!("ALTER TABLE {table} ENABLE TRIGGER USER"));
        db.expect(&state_of("carts"), "active");
        db.run("SET session_replication_role = replica");
        db.expect("INSERT INTO carts VALUES (1, '2000-01-01') RETURNING _ts >= now()", "t");
        db.run("RESET session_replication_role");
    }
}

#[test]
fn a_dropped_index_is_built_again_by_resume() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run("CREATE TABLE invites (expires_at timestamptz); SELECT ttl.expire_at('invites', 'expires_at')");
    for damage in ["DROP INDEX invites_ttl_idx", "DROP INDEX CONCURRENTLY invites_ttl_idx"] {
        db.run(damage);
        assert_needs_repair(&mut db, "invites", "ttl.resume");
        db.run("INSERT INTO invites VALUES (now()); SELECT ttl.resume('invites')");
        db.run("CALL ttl.wait('invites', '1 minute')");
        db.expect("SELECT indexname FROM pg_indexes WHERE tablename = 'invites'", "invites_ttl_idx");
        db.eventually_stores("invites", 0);
        db.expect(&state_of("invites"), "active");
    }
}

#[test]
fn no_row_is_deleted_while_its_archive_is_missing() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE carts (id int); SELECT ttl.expire_after('carts', '1 hour');
         CREATE TABLE attic (LIKE carts); SELECT ttl.configure('carts', archive_table => 'attic');
         ALTER TABLE attic RENAME TO loft",
    );
    db.expect("SELECT state, archive_table FROM ttl.policies", "active|loft");

    db.run("DROP TABLE loft");
    backdated(&mut db, "2 hours", "INSERT INTO carts VALUES (1)");
    assert_needs_repair(&mut db, "carts", "ttl.configure");
    await_reaper(&mut db);
    assert_eq!(db.stored("carts"), 1);
    db.run("CREATE TABLE cellar (LIKE carts); SELECT ttl.configure('carts', archive_table => 'cellar')");
    db.eventually("SELECT id FROM cellar", "1");

    db.run("DROP TABLE cellar");
    backdated(&mut db, "2 hours", "INSERT INTO carts VALUES (2)");
    db.run("SELECT ttl.reset('carts', 'archive_table')");
    db.eventually_stores("carts", 0);
}
