//! Dumps in every form, and a point-in-time copy: policies, stamps and expired rows arrive, and nothing is deleted.

mod matrix;

use std::fs;

use pg_ttl_tests::{checked, Cluster, Conn};

use super::{await_reaper, backdated, state_of, stored_rows};

const ROLES: &str =
    "CREATE ROLE app LOGIN; CREATE ROLE backup LOGIN IN ROLE pg_read_all_data; CREATE ROLE loader LOGIN";

/// The dropped columns give each policy's column another number after a restore.
const SCHEMA: &str = "
    GRANT CREATE ON SCHEMA public TO app;
    SET ROLE app;
    CREATE TABLE carts (gone int, id int PRIMARY KEY, seconds int, decoy int DEFAULT 1);
    CREATE TABLE lines (cart int REFERENCES carts ON DELETE CASCADE);
    CREATE TABLE docs (gone int, id int, body jsonb, decoy jsonb);
    CREATE TABLE old_docs (id int, body jsonb, decoy jsonb);
    CREATE TABLE events (gone int, id int) PARTITION BY RANGE (id);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (1) TO (2);
    CREATE TABLE events_2 PARTITION OF events DEFAULT;
    SELECT ttl.expire_after('carts', '1 hour', ttl_column => 'seconds');
    SELECT ttl.expire_at('docs', 'body', '1 minute', path => '{meta,at}',
                         time_zone => 'Asia/Tokyo', hide_expired => true);
    SELECT ttl.expire_after('events', '1 hour', modified_column => 'written');
    ALTER TABLE carts DROP gone;
    ALTER TABLE docs DROP gone;
    ALTER TABLE events DROP gone;
    ALTER TABLE carts RENAME seconds TO lifetime;
    SELECT ttl.configure('docs', batch_size => 77, archive_table => 'old_docs');
    RESET ROLE";

/// In each table row 1 has expired and row 2 has not.
const ROWS: &str = r#"
    INSERT INTO carts VALUES (1, NULL), (2, 86400);
    INSERT INTO lines VALUES (1), (2);
    INSERT INTO docs VALUES (1, '{"meta": {"at": "2000-01-01 00:00:00"}}'),
                            (2, '{"meta": {"at": "2100-01-01 00:00:00"}}');
    INSERT INTO events VALUES (1)"#;

const TABLES: [&str; 4] = ["carts", "lines", "docs", "events"];

const POLICIES: &str = "
    SELECT table_name, kind, default_ttl, ttl_column, modified_column, column_name, expiration_offset, path, time_zone,
           hide_expired, batch_size, archive_table
    FROM ttl.policies ORDER BY table_name::text";

/// A server to dump, whose reaper is off so that expired rows stay, and one to restore into, whose reaper is on.
struct Servers {
    source: Cluster,
    target: Cluster,
}

impl Servers {
    fn start() -> Self {
        let (source, target) = (Cluster::with(&["ttl.reaper_enabled = off"]), Cluster::start());
        target.connect().run(ROLES);
        let mut db = source.connect();
        db.run(ROLES);
        db.run(SCHEMA);
        backdated(&mut db, "2 hours", ROWS);
        db.run("INSERT INTO events VALUES (2)");
        Self { source, target }
    }

    /// Dumps the source, makes an empty database called `name`, and restores into it with `restore`.
    fn copy(&self, name: &str, dump: &[&str], restore: &[&str]) -> Conn {
        self.target.connect().run(&format!("CREATE DATABASE {name}"));
        self.load(name, name, dump, restore);
        self.target.connect_as(name, "postgres")
    }

    fn load(&self, database: &str, file: &str, dump: &[&str], restore: &[&str]) {
        let file = self.source.path().join(file);
        checked(self.source.tool("pg_dump").args(dump).arg("--no-sync").arg("--file").arg(&file));
        checked(self.target.tool(restore[0]).args(["--dbname", database]).args(&restore[1..]).arg(&file));
    }

    #[track_caller]
    fn assert_same_rows(&self, copy: &mut Conn, tables: &[&str]) {
        let mut original = self.source.connect();
        for table in tables {
            let query = format!("TABLE {table} ORDER BY 1");
            let rows = stored_rows(&mut original, &query);
            assert_eq!(rows.len(), 2);
            assert_eq!(stored_rows(copy, &query), rows, "in {}", copy.one("SELECT current_database()"));
        }
    }

    /// Asserts that a database is a paused copy of the source.
    #[track_caller]
    fn assert_restored(&self, copy: &mut Conn) {
        assert_eq!(copy.rows(POLICIES), self.source.connect().rows(POLICIES));
        copy.expect("SELECT DISTINCT state FROM ttl.policies", "paused");
        copy.expect("SELECT problem, count(*) FROM ttl.check() WHERE problem = 'restored' GROUP BY 1", "restored|3");
        copy.expect("SELECT convalidated FROM pg_constraint WHERE conname = 'lines_cart_fkey'", "t");
        copy.expect("SELECT id FROM carts UNION ALL SELECT id FROM docs UNION ALL SELECT id FROM events", "2,2,2");
        self.assert_same_rows(copy, &TABLES);
    }
}

const PSQL: &[&str] = &["psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"];
const PG_RESTORE: &[&str] = &["pg_restore", "--exit-on-error"];

/// Asserts that `ttl.resume` is all that a restored database needs.
#[track_caller]
fn assert_resumes(copy: &mut Conn) {
    copy.run("SELECT ttl.resume(table_name) FROM ttl.policies");
    for table in TABLES {
        copy.eventually_stores(table, 1);
    }
    copy.expect("SELECT DISTINCT state FROM ttl.policies", "active");
    copy.expect("SELECT id FROM old_docs", "1");
    copy.run("SET session_replication_role = replica");
    copy.expect("UPDATE carts SET decoy = 2 RETURNING _ts >= now()", "t");
    copy.expect("UPDATE events SET id = id RETURNING written >= now()", "t");
}

#[test]
fn a_restored_database_deletes_nothing_until_it_is_resumed() {
    let servers = Servers::start();
    let forms: [(&str, &[&str], &[&str]); 2] = [
        ("plain", &["--username=backup", "--enable-row-security", "--quote-all-identifiers"], PSQL),
        ("parallel", &["--format=custom", "--serializable-deferrable"], &["pg_restore", "--exit-on-error", "--jobs=2"]),
    ];
    let mut copies: Vec<Conn> = forms.iter().map(|(name, dump, restore)| servers.copy(name, dump, restore)).collect();
    for copy in &mut copies {
        await_reaper(copy);
        servers.assert_restored(copy);
        assert_resumes(copy);
    }

    // A restored policy still knows which index is its own.
    let indexes = "SELECT indexname FROM pg_indexes WHERE tablename = 'docs'";
    copies[0].expect(indexes, "docs_ttl_idx");
    copies[0].run("SELECT ttl.disable('docs')");
    copies[0].expect(indexes, "");
}

#[test]
fn a_dump_that_cleans_first_replaces_active_policies_with_paused_ones() {
    let servers = Servers::start();
    let mut copy = servers.copy("live", &[], PSQL);
    let forms: [(&str, &[&str], &[&str]); 2] = [
        ("archive", &["--format=custom"], &["pg_restore", "--exit-on-error", "--clean", "--if-exists"]),
        ("script", &["--clean"], PSQL),
    ];
    for (name, dump, restore) in forms {
        assert_resumes(&mut copy);
        servers.load("live", name, dump, restore);
        await_reaper(&mut copy);
        servers.assert_restored(&mut copy);
    }
}

#[test]
fn a_single_table_brings_its_policy() {
    let servers = Servers::start();
    let mut copy = servers.target.create_database("single");
    servers.load("single", "carts", &["--username=backup", "--table=carts"], PSQL);
    servers.load("single", "events", &["--format=custom", "--table=events*"], PG_RESTORE);
    await_reaper(&mut copy);
    copy.expect(
        "SELECT table_name, state, ttl_column, modified_column FROM ttl.policies ORDER BY table_name::text",
        "carts|paused|lifetime|_ts,events|paused|NULL|written",
    );
    servers.assert_same_rows(&mut copy, &["carts", "events"]);

    // Without its archive a table still restores, and then says what it lacks.
    servers.load("single", "docs", &["--table=docs"], PSQL);
    servers.assert_same_rows(&mut copy, &["docs"]);
    copy.expect(&state_of("docs"), "needs_repair");

    copy.run("SELECT ttl.resume('carts')");
    copy.eventually_stores("carts", 1);
}

#[test]
fn a_dump_restores_after_the_role_that_created_the_extension_has_lost_its_rights() {
    let servers = Servers::start();
    servers.source.connect().run("CREATE DATABASE shop");
    servers.target.connect().run("CREATE ROLE installer");
    let mut db = servers.source.connect_as("shop", "postgres");
    db.run("CREATE ROLE installer SUPERUSER; SET ROLE installer; CREATE EXTENSION pg_ttl; RESET ROLE");
    db.run("ALTER ROLE installer NOSUPERUSER");
    db.run("CREATE TABLE carts (id int); SELECT ttl.expire_after('carts', '1 hour'); INSERT INTO carts VALUES (2)");
    backdated(&mut db, "2 hours", "INSERT INTO carts VALUES (1)");

    for (name, format, restore) in [("plain", "--format=plain", PSQL), ("custom", "--format=custom", PG_RESTORE)] {
        let mut copy = servers.copy(name, &["--dbname=shop", format], restore);
        copy.expect("SELECT table_name, default_ttl, state FROM ttl.policies", "carts|3600|paused");
        copy.expect("SELECT id FROM carts", "2");
        assert_eq!(copy.stored("carts"), 2);
    }
}

#[test]
fn only_an_owners_restore_brings_a_stamp_that_would_outlast_a_new_row() {
    let servers = Servers::start();
    let mut copy = servers.target.create_database("shop");
    let mut original = servers.source.connect();
    for (table, stamp) in [("unstamped", "NULL"), ("postdated", "'2999-01-01'")] {
        let create = format!("CREATE TABLE {table} (id int, _ts timestamptz); ALTER TABLE {table} OWNER TO app");
        let policy = format!("SELECT ttl.expire_after('{table}', '1 hour')");
        original.run(&format!("{create}; INSERT INTO {table} VALUES (1, {stamp}); {policy}"));
        copy.run(&format!("{create}; {policy}; GRANT INSERT ON {table} TO loader"));

        for form in ["--format=plain", "--inserts"] {
            let file = servers.source.path().join("data.sql");
            checked(servers.source.tool("pg_dump").args(["--data-only", form, "--table", table, "--file"]).arg(&file));
            let load = |role: &str| {
                let mut psql = servers.target.tool("psql");
                psql.args(["--dbname=shop", "--username", role, "--set=VERBOSITY=sqlstate"])
                    .args(&PSQL[1..])
                    .arg(&file);
                psql
            };
            let refusal = String::from_utf8(load("loader").output().unwrap().stderr).unwrap();
            assert!(refusal.contains("42501"), "{table}, {form}: {refusal:?}");
            assert_eq!(copy.stored(table), 0);

            checked(&mut load("app"));
            assert_eq!(copy.rows(&format!("TABLE {table}")), original.rows(&format!("TABLE {table}")));
            copy.run(&format!("TRUNCATE {table}"));
        }
    }
}

#[test]
fn a_connection_that_loaded_a_dump_script_hides_rows_afterwards() {
    let servers = Servers::start();
    let file = servers.source.path().join("dump.sql");
    checked(servers.source.tool("pg_dump").arg("--file").arg(&file));
    servers.target.connect().run("CREATE DATABASE loaded");
    let mut psql = servers.target.tool("psql");
    psql.env("PGDATABASE", "loaded");
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--quiet", "--tuples-only", "--no-align", "--file"]).arg(&file);
    let output =
        checked(psql.args(["--command=SELECT id FROM public.carts", "--command=COPY public.docs (id) TO STDOUT"]));
    assert_eq!(output.split_whitespace().collect::<Vec<_>>(), ["2", "2"]);
}

#[test]
fn a_point_in_time_copy_opened_with_the_reaper_off_gives_deleted_rows_back() {
    // Nothing is checkpointed after the backup, so the source's own WAL directory can stand in for an archive.
    let source = Cluster::with(&["wal_keep_size = 256MB"]);
    let mut db = source.connect();
    db.run("CREATE TABLE carts (id int); SELECT ttl.expire_after('carts', '1 day')");
    let restore_command = format!("restore_command = 'cp {}/%f %p'", source.data_dir().join("pg_wal").display());
    let recovery = [&restore_command, "recovery_target_name = 'mistake'", "recovery_target_action = promote"];
    let copy = source.base_backup(&[], &recovery);

    backdated(&mut db, "2 hours", "INSERT INTO carts SELECT generate_series(1, 100)");
    source.reload("ttl.reaper_enabled", "off");
    db.run("SET ttl.hold_period = 0; SELECT ttl.expire_after('carts', '1 hour')");
    db.run("SELECT pg_create_restore_point('mistake')");
    source.reload("ttl.reaper_enabled", "on");
    db.eventually_stores("carts", 0);
    db.run("SELECT pg_switch_wal()");

    copy.append_settings(&["ttl.reaper_enabled = off"]);
    fs::write(copy.data_dir().join("recovery.signal"), "").unwrap();
    copy.boot();
    let mut db = copy.connect();
    db.eventually("SELECT pg_is_in_recovery()", "f");
    db.expect("SELECT count(*) FROM carts", "0");
    db.run("SELECT ttl.expire_after('carts', '1 day')");
    copy.reload("ttl.reaper_enabled", "on");
    await_reaper(&mut db);
    db.expect("SELECT count(*) FROM carts", "100");
}
