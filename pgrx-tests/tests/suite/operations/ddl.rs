//! A policy is part of its table's definition: it follows the table, and DDL that would break it is refused.

use pg_ttl_tests::{Cluster, Conn};

use super::{await_reaper, backdated, refused, state_of};

fn items(cluster: &Cluster) -> Conn {
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE items (spare int, id int PRIMARY KEY, ttl int);
         SELECT ttl.expire_after('items', '1 hour', ttl_column => 'ttl', use_index => true)",
    );
    db
}

/// Asserts that an empty table like `items` still stamps, validates, hides and loses its rows.
#[track_caller]
fn assert_in_force(db: &mut Conn, table: &str, lifetime: &str) {
    let literal = table.replace('\'', "''");
    db.eventually(&state_of(&literal), "active");
    db.fails(&format!("INSERT INTO {table} (id, {lifetime}) VALUES (1, 0)"), "23514");
    backdated(db, "2 hours", &format!("INSERT INTO {table} (id, {lifetime}) VALUES (1, NULL), (2, 86400)"));
    db.expect(&format!("SELECT id FROM {table}"), "2");
    db.eventually_stores(table, 1);
    db.run(&format!("DELETE FROM {table}"));
}

#[test]
fn a_policy_follows_renames_schema_moves_and_a_new_owner() {
    let cluster = Cluster::start();
    let mut db = items(&cluster);
    assert_in_force(&mut db, "items", "ttl");
    db.run(
        "CREATE SCHEMA shop; CREATE ROLE heir LOGIN; GRANT USAGE ON SCHEMA shop TO heir;
         ALTER TABLE items DROP COLUMN spare;
         ALTER TABLE items RENAME ttl TO lifetime;
         ALTER TABLE items RENAME _ts TO written;
         ALTER TABLE items ADD ttl int DEFAULT 1, ADD _ts timestamptz DEFAULT '2000-01-01';
         ALTER INDEX items_ttl_idx RENAME TO by_expiry;
         ALTER TABLE items RENAME TO goods;
         ALTER TABLE goods SET SCHEMA shop;
         ALTER SCHEMA shop RENAME TO store;
         ALTER TABLE store.goods OWNER TO heir",
    );
    db.expect("SELECT table_name, ttl_column, modified_column FROM ttl.policies", "store.goods|lifetime|written");
    assert_in_force(&mut db, "store.goods", "lifetime");
    db.eventually("SELECT table_name, deleted_rows FROM ttl.stats", "store.goods|2");

    cluster.connect_as("postgres", "heir").run("SELECT ttl.disable('store.goods')");
    db.expect("SELECT indexname FROM pg_indexes WHERE tablename = 'goods'", "items_pkey");
}

#[test]
fn names_with_capitals_quotes_spaces_and_other_alphabets_work() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    // The table's name is 63 bytes long, so its index's name has to be cut, between two letters.
    let table = r#""Mein Läden"."O'Neil's ""購物車"" %s\ ääääääääääääääääääää""#;
    let literal = table.replace('\'', "''");
    db.run(&format!(
        r#"CREATE SCHEMA "Mein Läden";
           CREATE TABLE {table} (id int PRIMARY KEY, "Time ""to"" Live" int);
           SELECT ttl.expire_after('{literal}', 3600, 'Time "to" Live',
                                   modified_column => 'Écrit l''à', use_index => true);
           CREATE TABLE "Mein Läden"."Old; Rows" (LIKE {table});
           SELECT ttl.configure('{literal}', archive_table => '"Mein Läden"."Old; Rows"')"#
    ));
    db.expect("SELECT ttl_column, modified_column FROM ttl.policies", r#"Time "to" Live|Écrit l'à"#);
    assert_in_force(&mut db, table, r#""Time ""to"" Live""#);
    db.expect(r#"SELECT id FROM "Mein Läden"."Old; Rows""#, "1");
    db.expect(&format!("SELECT total_rows FROM ttl.preview('{literal}')"), "0");
    db.expect("SELECT problem FROM ttl.check()", "");
    db.run(&format!("SELECT ttl.disable('{literal}')"));
    db.expect("SELECT count(*) FROM pg_indexes WHERE schemaname = 'Mein Läden'", "1");
}

#[test]
fn a_policy_outlasts_statements_that_replace_the_storage() {
    let cluster = Cluster::start();
    let mut db = items(&cluster);
    for statement in [
        "TRUNCATE items",
        "VACUUM FULL items",
        "CLUSTER items USING items_pkey",
        "REINDEX TABLE items",
        "REINDEX TABLE CONCURRENTLY items",
        "ALTER TABLE items ALTER spare TYPE bigint",
        "ALTER TABLE items SET UNLOGGED",
    ] {
        db.run(statement);
        assert_in_force(&mut db, "items", "ttl");
    }

    // A rewrite is no write: it keeps the stamps, and the hidden rows too.
    db.run("SELECT ttl.pause('items')");
    backdated(&mut db, "2 hours", "INSERT INTO items (id, ttl) VALUES (1, NULL), (2, -1)");
    for statement in ["VACUUM FULL items", "CLUSTER items", "ALTER TABLE items ALTER spare TYPE text"] {
        db.run(statement);
        db.expect("SELECT id, _ts < now() - interval '1 hour' FROM items", "2|t");
        assert_eq!(db.stored("items"), 2, "{statement}");
    }
    db.run("SELECT ttl.disable('items')");
    db.expect("SELECT indexname FROM pg_indexes WHERE tablename = 'items'", "items_pkey");
}

#[test]
fn statements_that_would_break_a_policy_are_refused_with_a_hint() {
    let cluster = Cluster::start();
    let mut db = items(&cluster);
    db.run(
        "CREATE TABLE invites (id int, expires_at timestamptz) PARTITION BY LIST (id);
         CREATE TABLE invites_1 PARTITION OF invites DEFAULT;
         SELECT ttl.expire_at('invites', 'expires_at')",
    );
    for statement in [
        "ALTER TABLE items DROP COLUMN _ts",
        "ALTER TABLE items DROP COLUMN ttl CASCADE",
        "ALTER TABLE items DROP COLUMN spare, DROP COLUMN IF EXISTS ttl",
        "ALTER TABLE items ALTER _ts TYPE timestamp",
        "ALTER TABLE items ALTER ttl TYPE text",
        "DROP TRIGGER ttl_policy ON items",
        "ALTER TABLE invites DROP COLUMN expires_at",
        "ALTER TABLE invites ALTER expires_at TYPE date",
        "DROP TRIGGER ttl_policy ON invites CASCADE",
    ] {
        refused(&mut db, statement, "ttl.disable");
    }
    assert_in_force(&mut db, "items", "ttl");

    db.run("SELECT ttl.disable('items'); ALTER TABLE items DROP COLUMN _ts, ALTER ttl TYPE text");
    db.expect("SELECT table_name, state FROM ttl.policies", "invites|active");
}

#[test]
fn a_policys_column_does_not_go_with_its_type_but_the_table_goes_with_its_schema_or_owner() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE DOMAIN seconds AS int; CREATE SCHEMA shop; CREATE ROLE leaver;
         CREATE TABLE shop.items (id int, ttl seconds); SELECT ttl.expire_after('shop.items', 3600, 'ttl');
         CREATE TABLE carts (id int); SELECT ttl.expire_after('carts', 3600); ALTER TABLE carts OWNER TO leaver",
    );
    refused(&mut db, "DROP DOMAIN seconds CASCADE", "ttl.disable");
    assert_in_force(&mut db, "shop.items", "ttl");
    db.run("DROP SCHEMA shop CASCADE; DROP OWNED BY leaver");
    db.expect("SELECT table_name FROM ttl.policies", "");
}

#[test]
fn a_parents_renamed_column_is_followed_in_partitions_and_children() {
    let cluster = Cluster::start();
    let mut db = cluster.connect();
    db.run(
        "CREATE TABLE split (id int, ttl int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF split DEFAULT;
         CREATE TABLE elder (id int, ttl int); CREATE TABLE heir () INHERITS (elder)",
    );
    for (parent, child) in [("split", "part"), ("elder", "heir")] {
        db.run(&format!(
            "SELECT ttl.expire_after('{parent}', 3600, 'ttl');
             ALTER TABLE {parent} RENAME ttl TO lifetime; ALTER TABLE {parent} RENAME _ts TO written"
        ));
        assert_in_force(&mut db, parent, "lifetime");
        backdated(&mut db, "2 hours", &format!("INSERT INTO {child} VALUES (1, NULL), (2, -1)"));
        db.expect(&format!("SELECT id FROM {child}"), "2");
        db.eventually_stores(child, 1);
    }
}

#[test]
fn copies_and_namesakes_have_no_policy() {
    let cluster = Cluster::start();
    let mut db = items(&cluster);
    db.run(
        "CREATE TABLE twin (LIKE items INCLUDING ALL);
         CREATE TABLE extract AS TABLE items;
         DROP TABLE items;
         CREATE TABLE items (LIKE twin INCLUDING ALL)",
    );
    db.expect("SELECT table_name FROM ttl.policies UNION ALL SELECT table_name FROM ttl.stats", "");
    for table in ["twin", "extract", "items"] {
        db.run(&format!("INSERT INTO {table} (id, ttl, _ts) VALUES (1, 1, '2000-01-01'), (2, 0, NULL)"));
    }
    await_reaper(&mut db);
    db.expect(
        "SELECT count(*), min(_ts)::date FROM (TABLE twin UNION ALL TABLE extract UNION ALL TABLE items) t",
        "6|2000-01-01",
    );

    db.run("TRUNCATE twin; SELECT ttl.expire_after('twin', '1 hour', ttl_column => 'ttl', use_index => true)");
    assert_in_force(&mut db, "twin", "ttl");
    db.run("BEGIN; DROP TABLE twin; ROLLBACK");
    assert_in_force(&mut db, "twin", "ttl");
}

#[test]
fn dropping_the_extension_takes_cascade_and_leaves_ordinary_tables() {
    let cluster = Cluster::start();
    let mut db = items(&cluster);
    assert_in_force(&mut db, "items", "ttl");
    db.run("SELECT ttl.pause('items')");
    backdated(&mut db, "2 hours", "INSERT INTO items (id) VALUES (1)");
    let mut other = cluster.connect();
    other.run("PREPARE ids AS SELECT id FROM items ORDER BY id");
    other.expect("EXECUTE ids", "");

    db.fails("DROP EXTENSION pg_ttl", "2BP01");
    db.run("DROP EXTENSION pg_ttl CASCADE");
    db.run("INSERT INTO items (id, ttl) VALUES (2, 0)");
    other.expect("EXECUTE ids", "1,2");
    db.expect("SELECT tgname FROM pg_trigger WHERE tgrelid = 'items'::regclass", "");

    db.run("CREATE EXTENSION pg_ttl");
    db.expect("SELECT table_name FROM ttl.policies", "");
    db.run("TRUNCATE items; SELECT ttl.expire_after('items', '1 hour', ttl_column => 'ttl')");
    assert_in_force(&mut other, "items", "ttl");
}

#[test]
fn a_database_with_policies_can_be_copied_renamed_and_dropped() {
    let cluster = Cluster::start();
    let mut db = cluster.create_database("original");
    db.run("CREATE TABLE items (id int, ttl int); SELECT ttl.expire_after('items', '1 hour', ttl_column => 'ttl')");
    assert_in_force(&mut db, "items", "ttl");
    drop(db);

    let mut admin = cluster.connect();
    admin.run("CREATE DATABASE duplicate TEMPLATE original");
    admin.run("ALTER DATABASE original RENAME TO renamed");
    for name in ["duplicate", "renamed"] {
        assert_in_force(&mut cluster.connect_as(name, "postgres"), "items", "ttl");
        admin.run(&format!("DROP DATABASE {name}"));
    }
    await_reaper(&mut admin);
}
