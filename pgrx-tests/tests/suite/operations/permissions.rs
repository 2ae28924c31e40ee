//! Owners change a policy, readers and `pg_monitor` see it, and nobody else learns anything.

use pg_ttl_tests::{Cluster, Conn};

use super::{backdated, state_of};

/// A paused policy of `alice`'s with three expired rows and a live one. One more has been reaped.
fn secrets(cluster: &Cluster) -> Conn {
    let mut db = cluster.connect();
    db.run(
        "CREATE ROLE alice LOGIN; CREATE ROLE deputy LOGIN IN ROLE alice; CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
         CREATE ROLE reader LOGIN; CREATE ROLE writer LOGIN; CREATE ROLE stranger LOGIN;
         GRANT CREATE ON SCHEMA public TO alice, writer;
         SET ROLE alice;
         CREATE TABLE secrets (id int PRIMARY KEY, at timestamptz);
         GRANT SELECT ON secrets TO reader; GRANT ALL ON secrets TO writer;
         SELECT ttl.expire_after('secrets', '1 hour'); SELECT ttl.pause('secrets');
         RESET ROLE",
    );
    backdated(&mut db, "2 hours", "INSERT INTO secrets SELECT generate_series(1, 4)");
    db.run("INSERT INTO secrets VALUES (5); SELECT ttl.reap('secrets', max_rows => 1)");
    db
}

#[test]
fn only_an_owner_changes_a_policy_or_reaps() {
    let cluster = Cluster::start();
    let mut db = secrets(&cluster);
    db.run("SET ROLE alice; CREATE TABLE plain (at timestamptz); GRANT ALL ON plain TO writer; RESET ROLE");
    let calls = [
        "ttl.expire_at('plain', 'at')",
        "ttl.expire_after('secrets', '2 hours')",
        "ttl.configure('secrets', batch_size => 1)",
        "ttl.reset('secrets', 'batch_size')",
        "ttl.reap('secrets')",
        "ttl.reset_stats('secrets')",
        "ttl.resume('secrets')",
        "ttl.pause('secrets')",
        "ttl.disable('secrets')",
    ];
    for role in ["reader", "writer", "monitor", "stranger"] {
        let mut conn = cluster.connect_as("postgres", role);
        for call in calls {
            conn.fails(&format!("SELECT {call}"), "42501");
        }
        conn.fails("SET ttl.clock_offset = '-1 day'", "42501");
        // This covers the role's own tables, of which it has none.
        conn.run("SELECT ttl.reset_stats()");
    }
    assert_eq!(db.stored("secrets"), 4);
    db.expect("SELECT deleted_rows FROM ttl.stats", "1");

    let mut deputy = cluster.connect_as("postgres", "deputy");
    for call in calls {
        deputy.run(&format!("SELECT {call}"));
    }
    db.expect("SELECT table_name FROM ttl.policies", "plain");
}

#[test]
fn the_trigger_privilege_neither_makes_nor_changes_a_policy() {
    let cluster = Cluster::start();
    let mut db = secrets(&cluster);
    db.run("SET ROLE alice; CREATE TABLE plain (LIKE secrets); GRANT ALL ON plain TO writer; RESET ROLE");
    let mut writer = cluster.connect_as("postgres", "writer");
    writer.run("CREATE FUNCTION idle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'");
    for definition in db.rows("SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = 'secrets'::regclass") {
        writer.fails(&definition.replace("public.secrets", "public.plain"), "42501");
        writer.fails(&definition.replace("CREATE TRIGGER", "CREATE OR REPLACE TRIGGER"), "42501");
    }
    for name in ["ttl_policy", r#""~ttl_write""#] {
        let replace =
            format!("CREATE OR REPLACE TRIGGER {name} BEFORE INSERT ON secrets FOR EACH ROW EXECUTE FUNCTION idle()");
        assert!(writer.try_rows(&replace).is_err(), "{replace}");
    }
    db.expect("SELECT table_name, state FROM ttl.policies", "secrets|paused");
    writer.expect("SELECT id FROM secrets", "5");
}

#[test]
fn views_show_a_role_the_tables_that_it_may_read() {
    let cluster = Cluster::start();
    let mut db = secrets(&cluster);
    let sources = ["ttl.policies", "ttl.stats", "ttl.deletion_delays", "ttl.operations", "ttl.check()"];
    for (role, tables) in [("alice", "secrets"), ("reader", "secrets"), ("monitor", "secrets"), ("stranger", "")] {
        let mut conn = cluster.connect_as("postgres", role);
        for source in sources {
            let query = format!("SELECT DISTINCT table_name FROM {source} WHERE table_name IS NOT NULL");
            assert_eq!(conn.rows(&query).join(","), tables, "{source} as {role}");
        }
    }

    // A condition of the caller's own runs only on the rows that the caller may see.
    let mut stranger = cluster.connect_as("postgres", "stranger");
    stranger.run(
        "CREATE FUNCTION pg_temp.tell(regclass) RETURNS boolean LANGUAGE plpgsql COST 0.0001
         AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$",
    );
    for source in sources {
        stranger.run(&format!("SELECT FROM {source} WHERE pg_temp.tell(table_name)"));
    }
    assert_eq!(stranger.notices(), "");

    db.run("REVOKE SELECT ON secrets FROM reader");
    cluster.connect_as("postgres", "reader").expect("SELECT table_name FROM ttl.policies", "");
    db.expect(
        "SELECT relname FROM pg_class WHERE relnamespace = 'ttl'::regnamespace AND relkind = 'r'
         AND has_table_privilege('stranger', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')",
        "",
    );
}

#[test]
fn a_busy_worker_names_its_table_only_to_those_who_may_read_it() {
    let cluster = Cluster::start();
    let mut db = secrets(&cluster);
    db.run(
        "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(60); RETURN OLD; END';
         CREATE TRIGGER linger BEFORE DELETE ON secrets FOR EACH ROW EXECUTE FUNCTION linger();
         SELECT ttl.resume('secrets')",
    );
    let busy = "SELECT database, heartbeat >= started_at FROM ttl.workers WHERE table_oid = 'secrets'::regclass";
    cluster.connect_as("postgres", "monitor").eventually(busy, "postgres|t");
    cluster.connect_as("postgres", "stranger").expect(busy, "");
}

#[test]
fn no_function_reads_or_writes_for_a_caller_who_may_not() {
    let cluster = Cluster::start();
    let mut db = secrets(&cluster);
    for role in ["stranger", "monitor"] {
        let mut conn = cluster.connect_as("postgres", role);
        conn.fails("SELECT * FROM ttl.preview('secrets')", "42501");
        conn.fails("SELECT * FROM ttl.forecast('secrets')", "42501");
    }

    // Row security leaves the reader no row, so a count is either refused or zero.
    db.run("ALTER TABLE secrets ENABLE ROW LEVEL SECURITY");
    let mut reader = cluster.connect_as("postgres", "reader");
    for query in ["SELECT total_rows FROM ttl.preview('secrets')", "SELECT sum(rows) FROM ttl.forecast('secrets')"] {
        match reader.try_rows(query) {
            Ok(rows) => assert_eq!(rows, ["0"], "{query}"),
            Err(error) => assert_eq!(error.code().map(|code| code.code()), Some("42501"), "{query}"),
        }
    }

    // An archive is written with the owner's rights, also when they are taken away later.
    db.run("CREATE TABLE ledger (LIKE secrets)");
    let mut alice = cluster.connect_as("postgres", "alice");
    let archive = "SELECT ttl.configure('secrets', archive_table => 'ledger')";
    alice.fails(archive, "42501");
    db.run("GRANT INSERT ON ledger TO alice");
    alice.run(archive);
    db.run("REVOKE INSERT ON ledger FROM alice");
    alice.run("SELECT ttl.resume('secrets')");
    let stopped =
        format!("SELECT last_error ~ 'permission' OR ({}) = 'needs_repair' FROM ttl.stats", state_of("secrets"));
    db.eventually(&stopped, "t");
    assert_eq!((db.stored("secrets"), db.stored("ledger")), (4, 0));
}
