//! The archive gets each expired row once, and keeps getting each column that it once got.

use pg_ttl_tests::{Cluster, Conn};

use super::{assert_mentions, await_reaper, refused, state_of};

fn files(cluster: &Cluster) -> Conn {
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE files (id int, s3_key text, secret text, at timestamptz); CREATE TABLE old_files (id int, s3_key text);
         SELECT ttl.expire_at('files', 'at'), ttl.configure('files', archive_table => 'old_files'), ttl.pause('files')",
    );
    db.notices();
    db
}

#[track_caller]
fn expect_archived(db: &mut Conn, expected: &str) {
    db.run("TRUNCATE old_files; INSERT INTO files VALUES (1, 'k', 's', '2000-01-01'); SELECT ttl.reap('files')");
    db.expect("TABLE old_files", expected);
}

const PROBLEMS: &str = "SELECT problem FROM ttl.check() WHERE problem <> 'paused'";

#[test]
fn a_column_renamed_on_either_side_keeps_its_place() {
    let cluster = Cluster::start();
    let mut db = files(&cluster);
    for rename in [
        "files RENAME s3_key TO object_key",
        "old_files RENAME s3_key TO key",
        // The column that was left out takes the name of a place that is in use.
        "files RENAME secret TO key",
        "old_files RENAME id TO file",
        "old_files RENAME key TO object_key",
    ] {
        db.run(&format!("ALTER TABLE {rename}"));
        expect_archived(&mut db, "1|k");
        db.expect(PROBLEMS, "");
    }
    assert_eq!(db.notices(), "");
    db.run("SELECT ttl.configure('files', archive_table => 'old_files')");
    expect_archived(&mut db, "1|k");
}

#[test]
fn a_new_column_that_the_archive_lacks_is_reported_until_it_has_a_place_or_is_left_out() {
    let cluster = Cluster::start();
    let mut db = files(&cluster);
    db.run("ALTER TABLE files ADD amount numeric DEFAULT 99.5, ADD note text");
    assert_mentions(&db.notices(), &["WARNING", "amount", "note", "ALTER TABLE"]);
    db.expect(PROBLEMS, "archive_lacks_column,archive_lacks_column");
    let fix = db.one("SELECT fix FROM ttl.check() WHERE detail LIKE '%amount%'");
    db.run(&fix);
    expect_archived(&mut db, "1|k|99.5");
    db.run("SELECT ttl.configure('files', archive_table => 'old_files')");
    db.expect(PROBLEMS, "");
}

#[test]
fn the_archive_cannot_lose_a_column_that_it_receives() {
    let cluster = Cluster::start();
    let mut db = files(&cluster);
    refused(&mut db, "ALTER TABLE old_files DROP s3_key", "s3_key");

    db.run("DROP TABLE old_files; CREATE TABLE old_files (id int); INSERT INTO files VALUES (1, 'k', 's', now())");
    db.expect(&state_of("files"), "needs_repair");
    db.fails("SELECT ttl.reap('files')", "42703");
    db.run("ALTER TABLE old_files ADD s3_key text; SELECT ttl.resume('files')");
    db.eventually("TABLE old_files", "1|k");

    db.run("ALTER TABLE files DROP s3_key; ALTER TABLE old_files DROP s3_key");
    db.expect(PROBLEMS, "");
}

#[test]
fn expired_rows_that_a_cascade_reaches_first_are_archived_and_counted() {
    let cluster = Cluster::with(&["ttl.hold_period = 0"]);
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE post (id int PRIMARY KEY, parent int REFERENCES post ON DELETE CASCADE, ends timestamptz);
         CREATE INDEX ON post (parent); CREATE TABLE old_post (LIKE post);
         INSERT INTO post SELECT g, CASE WHEN g % 10 <> 1 THEN g - 1 END, now() - interval '1 hour' FROM generate_series(1, 1000) g;
         SELECT ttl.expire_at('post', 'ends'), ttl.configure('post', archive_table => 'old_post')",
    );
    db.eventually_stores("post", 0);
    db.expect("SELECT count(*), count(DISTINCT id) FROM old_post", "1000|1000");
    db.eventually("SELECT deleted_rows FROM ttl.stats", "1000");

    // A user's own DELETE of the first of a long chain. The live row at its end is the cascade's, and not an expiry.
    db.run(
        "SELECT ttl.pause('post'); TRUNCATE old_post;
         INSERT INTO post SELECT g, nullif(g - 1, 0), CASE WHEN g BETWEEN 2 AND 3000 THEN now() END FROM generate_series(1, 3001) g;
         DELETE FROM post WHERE id = 1",
    );
    await_reaper(&mut db);
    db.expect("SELECT (SELECT count(*) FROM post), count(*), min(id), max(id) FROM old_post", "0|2999|2|3000");
}

#[test]
fn a_column_that_two_children_archive_cannot_be_renamed_in_one() {
    let cluster = Cluster::start();
    let mut db = files(&cluster);
    db.run("ALTER TABLE old_files ADD x int; CREATE TABLE a (x int) INHERITS (files); CREATE TABLE b (x int) INHERITS (files)");
    refused(&mut db, "ALTER TABLE a RENAME x TO y", "ttl.reset");
    db.run("ALTER TABLE a DROP x; ALTER TABLE files RENAME s3_key TO key");
    db.run("INSERT INTO b VALUES (1, 'k', 's', '2000-01-01', 7); SELECT ttl.reap('files')");
    db.expect("TABLE old_files", "1|k|7");
}
