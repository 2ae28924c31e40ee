//! What has no policy behaves as it does on a server that has never loaded pg_ttl.

use pg_ttl_tests::{Cluster, Conn};

use super::{assert_contains, copy_in, copy_out, create_hiding, start, NO_REAPER};

/// Statements about tables that look as if they might have a policy. Many fail, each at another stage.
const SCRIPT: &[&str] = &[
    "CREATE TABLE p (id int PRIMARY KEY, expires_at timestamptz DEFAULT '2000-01-01', _ts timestamptz, ttl int)",
    "CREATE TABLE c (id int NOT NULL CHECK (id > 0), parent int REFERENCES p ON UPDATE CASCADE INITIALLY DEFERRED)
     PARTITION BY LIST (id)",
    "CREATE TABLE c1 PARTITION OF c FOR VALUES IN (-1, 1, 2)",
    "INSERT INTO p VALUES (1), (2); INSERT INTO c VALUES (1, 1); TABLE p",
    "EXPLAIN (VERBOSE) SELECT * FROM p LEFT JOIN c ON parent = p.id WHERE p.id = 1",
    "EXPLAIN (VERBOSE) UPDATE p SET id = id + 1",
    "INSERT INTO p VALUES (1) ON CONFLICT (id) DO UPDATE SET ttl = 0 RETURNING *",
    "MERGE INTO p USING (VALUES (2), (3)) s (i) ON id = i WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (i)",
    "UPDATE p SET id = 5 WHERE id = 1; TABLE c",
    "SELECT tgname FROM pg_trigger WHERE tgrelid IN ('p'::regclass, 'c1'::regclass) AND NOT tgisinternal",
    "SELEC 1",
    "SELECT idd FROM p",
    "SELECT 1 / 0 FROM p",
    "SELECT 1 / (id - 3) FROM p",
    "INSERT INTO p VALUES (3)",
    "INSERT INTO c VALUES (-1, 3)",
    "INSERT INTO c VALUES (9, 3)",
    "INSERT INTO c VALUES (2, 9)",
    "DELETE FROM p",
    "ALTER TABLE p ALTER ttl SET NOT NULL",
    "CREATE UNIQUE INDEX ON p (expires_at)",
    "DROP TABLE p",
    "DROP TABLE IF EXISTS missing",
    "COPY missing TO STDOUT",
    "COPY c TO STDOUT",
    "DO $$ BEGIN INSERT INTO p VALUES (3); END $$",
    "DO $$ BEGIN EXECUTE 'SELECT idd FROM p'; END $$",
    "CREATE FUNCTION fail() RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
     BEGIN
         RAISE WARNING 'about to fail' USING HINT = 'Brace.';
         RAISE 'größer als 100%%' USING ERRCODE = 'AB123', DETAIL = 'Detail.', HINT = 'Hint.', SCHEMA = 's',
                                        TABLE = 't', COLUMN = 'c', DATATYPE = 'd', CONSTRAINT = 'k';
     END $$",
    "SELECT fail() FROM p",
    "DO $$ BEGIN PERFORM fail(); END $$",
    "CREATE TABLE never AS SELECT fail()",
    "DO $$ DECLARE name text; context text;
     BEGIN
         INSERT INTO p VALUES (3);
     EXCEPTION WHEN unique_violation THEN
         GET STACKED DIAGNOSTICS name = CONSTRAINT_NAME, context = PG_EXCEPTION_CONTEXT;
         RAISE NOTICE '% %', name, context;
     END $$",
    "DO $$ BEGIN INSERT INTO p VALUES (6); COMMIT; INSERT INTO p VALUES (7); ROLLBACK; END $$",
    "BEGIN; SAVEPOINT s; INSERT INTO p VALUES (3)",
    "TABLE p",
    "ROLLBACK TO s; INSERT INTO p VALUES (8); COMMIT",
    "BEGIN READ ONLY; DELETE FROM c",
    "ROLLBACK",
    "VACUUM FULL p",
    "CREATE INDEX CONCURRENTLY ON p (ttl)",
    "SELECT * FROM p ORDER BY id",
];

/// Everything that the client is told: rows, notices, and each field of each error.
fn transcript(db: &mut Conn) -> Vec<String> {
    // pg_stat_statements would add a query's id to EXPLAIN.
    db.run("SET compute_query_id = regress");
    db.notices();
    let mut lines = Vec::new();
    for sql in SCRIPT {
        let result = db.try_rows(sql).map_err(|error| error.as_db_error().cloned());
        lines.push(format!("{sql}\n{result:?}\n{}", db.notices()));
    }
    lines.push(format!("{:?}", copy_in(db, "COPY p (id) FROM STDIN", "10\n3\n")));
    lines.push(String::from_utf8(copy_out(db, "COPY p TO STDOUT")).unwrap());
    lines
}

#[test]
fn tables_without_a_policy_and_databases_without_the_extension_are_untouched() {
    let (cluster, _) = start();
    let vanilla = Cluster::init(cluster.bindir(), &["shared_preload_libraries = ''"]);
    vanilla.boot();
    let expected = transcript(&mut vanilla.connect());
    for field in ["AB123", "constraint: Some(\"p_pkey\")", "inline_code_block", "datatype: Some(\"d\")"] {
        assert_contains(&expected.join("\n"), field);
    }

    // Each library's hooks wrap those of the ones before it.
    let orders = ["pg_ttl", "pg_stat_statements, auto_explain, pg_ttl", "pg_ttl, pg_stat_statements, auto_explain"];
    for (round, libraries) in orders.into_iter().enumerate() {
        cluster.append_settings(&[&format!("shared_preload_libraries = '{libraries}'")]);
        cluster.append_settings(&["auto_explain.log_min_duration = 0", "auto_explain.log_nested_statements = on"]);
        cluster.restart("fast");
        let mut with = cluster.create_database(&format!("with_{round}"));
        create_hiding(&mut with, "neighbour", "id int");
        with.run(&format!("CREATE DATABASE without_{round}"));
        let without = cluster.connect_as(&format!("without_{round}"), "postgres");
        for mut db in [with, without] {
            for (line, expected) in transcript(&mut db).iter().zip(&expected) {
                assert_eq!(line, expected, "with {libraries}");
            }
        }
    }
}

#[test]
fn hiding_works_beside_pg_stat_statements_and_auto_explain() {
    for libraries in ["pg_stat_statements, auto_explain, pg_ttl", "pg_ttl, pg_stat_statements, auto_explain"] {
        let preload = format!("shared_preload_libraries = '{libraries}'");
        let cluster = Cluster::with(&[&NO_REAPER[..], &[&preload]].concat());
        let mut db = cluster.connect();
        db.run("CREATE EXTENSION pg_stat_statements");
        create_hiding(&mut db, "t", "id int PRIMARY KEY");
        db.run("INSERT INTO t VALUES (1, '2000-01-01'), (2, NULL)");
        db.run(
            "SET pg_stat_statements.track = 'all'; SET pg_stat_statements.track_planning = on;
             SET auto_explain.log_min_duration = 0; SET auto_explain.log_analyze = on; SET auto_explain.log_verbose = on;
             SET auto_explain.log_nested_statements = on; SET auto_explain.log_level = notice",
        );

        db.notices();
        db.expect("SELECT id FROM t", "2");
        assert_contains(&db.notices(), "ttl.unexpired(");
        db.expect("SELECT calls, rows FROM pg_stat_statements WHERE query = 'SELECT id FROM t'", "1|1");
        assert_eq!(copy_out(&mut db, "COPY t (id) TO STDOUT"), b"2\n");
        db.run("INSERT INTO t VALUES (1)");
        db.expect("SELECT id FROM t ORDER BY id", "1,2");

        // A conflict with a live row is PostgreSQL's own error.
        let error = db.fails("DO $$ BEGIN INSERT INTO t VALUES (2); END $$", "23505");
        assert_eq!((error.table(), error.constraint()), (Some("t"), Some("t_pkey")));
        assert_eq!(error.detail(), Some("Key (id)=(2) already exists."));
        assert_contains(error.where_().unwrap(), "inline_code_block");
    }
}
