#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    use crate::tests::{advance, expect, fails, run};

    const LIFETIMES: &str =
        "SELECT coalesce(extract(epoch FROM ttl.expires_at(t) - _ts)::int::text, 'never') FROM t ORDER BY id";

    #[pg_test]
    fn all_nine_cells_hold_for_each_kind_of_ttl_column() {
        for (column, rows, path) in [
            ("int", "(1, NULL), (2, -1), (3, 2000)", "NULL"),
            ("bigint", "(1, NULL), (2, -1), (3, 2000)", "NULL"),
            ("interval", "(1, NULL), (2, '-1 second'), (3, '00:33:20')", "NULL"),
            ("jsonb", r#"(1, '{}'), (2, '{"ttl": -1}'), (3, '{"ttl": 2000.0}')"#, "'{ttl}'"),
            ("json", r#"(1, NULL), (2, '{"ttl": -1}'), (3, '{"ttl": 1, "ttl": 2e3}')"#, "'{ttl}'"),
        ] {
            run(&format!("CREATE TABLE t (id int, ttl {column}); INSERT INTO t VALUES {rows}"));
            run(&format!("SELECT ttl.expire_after('t', NULL, 'ttl', {path})"));
            expect("SELECT state FROM ttl.policies", "off");
            expect(LIFETIMES, "never,never,never");
            run("SELECT ttl.expire_after('t', -1)");
            expect(LIFETIMES, "never,never,2000");
            run("SELECT ttl.expire_after('t', 1000)");
            expect(LIFETIMES, "1000,never,2000");
            for (offset, left) in [("990 s", "1,2,3"), ("1010 s", "2,3"), ("2010 s", "2"), ("0", "1,2,3")] {
                advance(offset);
                expect("SELECT id FROM t ORDER BY id", left);
            }
            run("DROP TABLE t");
        }
    }

    #[pg_test]
    fn spellings_of_one_lifetime_agree() {
        run("CREATE TABLE t (id int)");
        for hour in [
            "3600",
            "3600::smallint",
            "3600::bigint",
            "3600.0",
            "3600::float8",
            "'3600'",
            "' 3600 '",
            "'3.6e3'",
            "'1h'",
            "'1 Hour'",
            "'60 MINUTES'",
            "'60m'",
            "'01:00:00'",
            "'PT1H'",
            "'pt60m'",
            "interval '1 hour'",
            "'1 hour'::varchar",
        ] {
            run(&format!("SELECT ttl.expire_after('t', 5); SELECT ttl.expire_after('t', {hour})"));
            expect("SELECT default_ttl FROM ttl.policies", "3600");
        }
    }

    #[pg_test]
    fn a_bad_lifetime_is_refused_with_its_cause_and_changes_nothing() {
        run("CREATE TABLE t (id int)");
        for (lifetime, cause) in [
            ("0", "out of range"),
            ("-2", "out of range"),
            ("2147483648", "out of range"),
            ("'69 years'", "out of range"),
            ("1e30", "out of range"),
            ("1.5", "whole number"),
            ("'500ms'", "whole number"),
            ("'NaN'::numeric", "not a number"),
            ("'1M'", "ambiguous"),
            ("'soon'", "not a duration"),
            ("''", "not a duration"),
            ("true", "type boolean"),
        ] {
            let message = fails(&format!("SELECT ttl.expire_after('t', {lifetime})"), "22023");
            assert!(message.contains(cause), "{lifetime}: {message}");
        }
        expect("SELECT count(*) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0", "1");
    }

    #[pg_test]
    fn a_bad_row_lifetime_is_refused_unless_the_policy_is_off() {
        run("CREATE TABLE n (ttl bigint); CREATE TABLE j (doc jsonb); CREATE TABLE g (n int, ttl int GENERATED ALWAYS AS (n - 1) STORED)");
        run("SELECT ttl.expire_after('n', 60, 'ttl'), ttl.expire_after('j', 60, 'doc', '{a,ttl}'), ttl.expire_after('g', 60, 'ttl')");
        for bad in ["0", "-2", "2147483648"] {
            fails(&format!("INSERT INTO n VALUES ({bad})"), "23514");
        }
        for bad in ["0", "null", "\"20\"", "1.5", "true", "[20]", "1e400"] {
            fails(&format!(r#"INSERT INTO j VALUES ('{{"a": {{"ttl": {bad}}}}}')"#), "23514");
        }
        fails("INSERT INTO g VALUES (1)", "23514");
        run("INSERT INTO n VALUES (2147483647); INSERT INTO g VALUES (2)");
        fails("UPDATE n SET ttl = 0", "23514");

        run("SELECT ttl.expire_after('n', NULL); UPDATE n SET ttl = 0; SELECT ttl.expire_after('n', 60)");
        advance("50 years");
        expect("SELECT unreadable_rows FROM ttl.preview('n')", "1");
        expect("UPDATE n SET _ts = now() RETURNING ttl", "0");
    }

    #[pg_test]
    fn every_write_stamps_the_wall_clock_even_while_off() {
        run("CREATE TABLE t (id int PRIMARY KEY); SELECT ttl.expire_after('t', NULL)");
        run("INSERT INTO t SELECT g, '2001-01-01' FROM generate_series(1, 2) g WHERE pg_sleep(g * 0.001) IS NOT NULL");
        expect("SELECT count(DISTINCT _ts) FROM t WHERE _ts > statement_timestamp()", "2");
        for (day, write) in [
            "UPDATE t SET id = id",
            "INSERT INTO t VALUES (1), (2) ON CONFLICT (id) DO UPDATE SET _ts = NULL",
            "MERGE INTO t USING (SELECT) s ON true WHEN MATCHED THEN UPDATE SET id = t.id",
            "SET session_replication_role = replica; UPDATE t SET id = id",
        ]
        .iter()
        .enumerate()
        {
            advance(&format!("{} days", day + 1));
            run(write);
            expect("SELECT count(*) FROM t WHERE _ts > ttl.now()", "2");
        }
        run("SET ttl.preserve_modified = on; INSERT INTO t VALUES (3, '2001-01-01'), (4, NULL)");
        expect("SELECT _ts < now() FROM t WHERE id > 2 ORDER BY id", "t,f");
    }

    #[pg_test]
    fn an_existing_column_keeps_its_values_and_its_zone() {
        run("SET timezone = 'Asia/Tokyo'; CREATE TABLE t (id int, updated_at timestamp(0))");
        run("INSERT INTO t VALUES (1, localtimestamp - interval '2 hours'), (2, localtimestamp)");
        fails("SELECT ttl.expire_after('t', '1h', modified_column => 'updated_at')", "22023");
        run("SELECT ttl.expire_after('t', '1h', modified_column => 'Updated_At', time_zone => 'asia/tokyo')");
        run("SET timezone = 'America/Denver'; INSERT INTO t VALUES (3)");
        expect("SELECT id FROM t ORDER BY id", "2,3");
        expect("SELECT ttl.remaining(t) BETWEEN '1 hour' AND '61 minutes' FROM t WHERE id = 3", "t");
    }
}
