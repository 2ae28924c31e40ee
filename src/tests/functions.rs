#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    use crate::tests::{advance, expect, fails, run};

    #[pg_test]
    fn a_repeated_call_changes_nothing_and_arguments_left_out_are_kept() {
        let version = "SELECT concat(t.ctid, s.status) FROM pg_trigger t, ttl._status s WHERE tgname = 'ttl_policy'";
        run("CREATE TABLE t (ttl int, a timestamptz); SELECT ttl.expire_after('t', 60, 'ttl', hide_expired => false)");
        let before = crate::pg::sql::run(version).join(",");
        run("SELECT ttl.expire_after('t', '1 minute', 'ttl', hide_expired => false), ttl.configure('t')");
        expect(version, &before);
        run("SELECT ttl.expire_after('t', 90)");
        expect("SELECT concat_ws(' ', default_ttl, ttl_column, hide_expired) FROM ttl.policies", "90 ttl f");
        run("SELECT ttl.reset('t', 'ttl_column', 'Hide_Expired')");
        expect("SELECT concat_ws(' ', default_ttl, ttl_column, hide_expired) FROM ttl.policies", "90 t");
        assert!(fails("SELECT ttl.expire_at('t', 'a')", "42710").contains("ttl.disable"));
        run("SELECT ttl.disable('t'); SELECT ttl.disable('t'); SELECT ttl.expire_at('t', 'a')");
        fails("SELECT ttl.expire_at('t', '_ts')", "42710");
    }

    #[pg_test]
    fn options_are_checked_kept_and_reset() {
        let options = "SELECT concat_ws(' ', max_rows_per_second, batch_size, yield_to_load, max_delay, active_hours) FROM ttl.policies";
        run("CREATE TABLE t (a timestamptz); SELECT ttl.expire_at('t', 'a')");
        expect(options, "0 10000 t 1 day");
        run("SELECT ttl.configure('t', 500, yield_to_load => false), ttl.configure('t', batch_size => 7, max_delay => 90, active_hours => '1-2')");
        expect(options, "500 7 f 00:01:30 1-2");
        for option in [
            "max_rows_per_second => -1",
            "batch_size => 0",
            "batch_size => 1000001",
            "max_delay => '-1h'",
            "active_hours => 'night'",
            "active_hours => '1-1'",
            "active_hours => '1-2 Nowhere'",
            "notify_channel => ''",
            "notify_channel => repeat('c', 64)",
            "archive_table => 't'",
        ] {
            fails(&format!("SELECT ttl.configure('t', {option})"), "22023");
        }
        assert!(fails("SELECT ttl.reset('t', 'batchsize')", "22023").contains("\"batch_size\""));
        run("SELECT ttl.reset('t', 'batch_size', 'active_hours')");
        expect(options, "500 10000 f 00:01:30");
    }

    #[pg_test]
    fn only_a_users_permanent_tables_take_a_policy() {
        run("CREATE VIEW v AS SELECT now() a; CREATE MATERIALIZED VIEW m AS TABLE v; CREATE TEMP TABLE tmp AS TABLE v; CREATE SEQUENCE s");
        for table in ["v", "m", "tmp", "s", "pg_authid"] {
            fails(&format!("SELECT ttl.expire_after('{table}', 5)"), "42809");
        }
        fails("SELECT ttl.expire_after(NULL, 5)", "22023");
        fails("SELECT ttl.expire_after(99999999, 5)", "42P01");
        run("CREATE UNLOGGED TABLE u AS TABLE v");
        for call in ["pause('u')", "resume('u')", "reap('u')", "preview('u')", "configure('u')"] {
            fails(&format!("SELECT ttl.{call}"), "42704");
        }
        run("SELECT ttl.expire_after('u', 5); CREATE ROLE stranger; GRANT ALL ON u TO stranger; SET ROLE stranger");
        fails("SELECT ttl.expire_after('u', 6)", "42501");
        fails("SET ttl.clock_offset = '1h'", "42501");
    }

    #[pg_test]
    fn row_functions_need_to_know_the_table() {
        run("CREATE TABLE t (id int); INSERT INTO t VALUES (1); CREATE VIEW v AS TABLE t");
        expect("SELECT concat(ttl.is_visible(t), ttl.is_expired(t), ttl.expires_at(t), ttl.remaining(t)) FROM t", "tf");
        run("SELECT ttl.expire_after('t', 60); SET ttl.include_expired = on");
        advance("2 minutes");
        expect("SELECT concat(ttl.is_visible(t), ttl.is_expired(t)) FROM t", "ft");
        expect("SELECT ttl.is_visible(t) IS NULL FROM (SELECT) one LEFT JOIN t ON false", "t");
        fails("SELECT ttl.is_visible(v) FROM v", "22023");
        fails("SELECT ttl.is_visible(s) FROM (SELECT id FROM t) s", "22023");
    }

    #[pg_test]
    fn reap_stops_at_max_rows_and_passes_over_rows_that_cannot_go() {
        run("CREATE TABLE t (id int PRIMARY KEY, a timestamptz); INSERT INTO t SELECT g, now() FROM generate_series(1, 100) g");
        run("CREATE TABLE pin (id int REFERENCES t); INSERT INTO pin VALUES (50); SELECT ttl.expire_at('t', 'a'), ttl.pause('t')");
        fails("SELECT ttl.reap('t', -1)", "22023");
        expect("SELECT ttl.reap('t', 0)", "0");
        expect("SELECT ttl.reap('t', 10)", "10");
        run("SELECT FROM t WHERE id = 70 FOR UPDATE");
        expect("SELECT ttl.reap('t')", "89");
        expect("SELECT id FROM t", "50");
    }

    #[pg_test]
    fn internal_functions_refuse_arguments_that_they_were_not_made_for() {
        let rule = r#"'{"kind":"expire_at","seconds":0}'"#;
        fails(&format!("SELECT ttl._expiry({rule}, 'text'::text)"), "42804");
        fails(&format!("SELECT ttl._expiry({rule}, now(), now())"), "42804");
        fails("SELECT ttl._expiry('{', now())", "22023");
        fails(&format!("SELECT ttl._expiry(r, now()) FROM unnest(ARRAY[{rule}]) r"), "22023");
        // How the server refuses an argument of type internal depends on its minor version.
        let deleting = format!("SELECT ttl._still_refers('pg_class', {rule}, NULL, '(0,1)', now())");
        let refusal = crate::pg::xact::attempt(|| Ok(crate::pg::sql::run(&deleting))).unwrap_err();
        assert!(matches!(&refusal.code.0, b"42883" | b"0A000"), "{refusal:?}");
        fails("SELECT ttl._write()", "0A000");
    }
}
