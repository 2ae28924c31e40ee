#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    use crate::tests::{advance, expect, fails, run};

    const NOON: &str = "2020-06-01 12:00:00";

    /// Stores each value, and checks its expiry by the row function, by hiding, and by deletion with and without an index.
    #[track_caller]
    fn check(column: &str, arguments: &str, cases: &[(&str, &str)]) {
        for use_index in [true, false] {
            run(&format!("CREATE TABLE t (id serial, at {column})"));
            cases.iter().for_each(|(value, _)| run(&format!("INSERT INTO t (at) VALUES ({value})")));
            run(&format!("SELECT ttl.expire_at('t', 'at', use_index => {use_index} {arguments})"));
            let expiries: Vec<&str> = cases.iter().map(|case| case.1).collect();
            expect(
                "SELECT coalesce((ttl.expires_at(t) AT TIME ZONE 'UTC')::text, 'never') FROM t ORDER BY id",
                &expiries.join(","),
            );

            let expired =
                expiries.iter().filter(|expiry| expiry.starts_with("2020") || expiry.starts_with('-')).count();
            run("SELECT ttl.expire_at('t', 'at', hide_expired => true)");
            expect("SELECT count(*) FROM t", &(cases.len() - expired).to_string());
            expect("SELECT ttl.reap('t')", &expired.to_string());
            expect("SELECT total_rows FROM ttl.preview('t')", &(cases.len() - expired).to_string());
            run("DROP TABLE t");
        }
    }

    #[pg_test]
    fn timestamps_dates_and_arrays_are_read() {
        let extremes = [("NULL", "never"), ("'infinity'", "never"), ("'-infinity'", "-infinity")];
        check(
            "timestamptz",
            "",
            &[&[("'2020-06-01 14:00+02'", NOON), ("'2999-01-01Z'", "2999-01-01 00:00:00")][..], &extremes].concat(),
        );
        check(
            "timestamptz",
            ", expiration_offset => '7d'",
            &[("'2020-05-25 12:00Z'", NOON), ("'294276-12-31 23:59:59Z'", "never")],
        );
        check("timestamp", "", &[&[("'2020-06-01 12:00'", NOON)][..], &extremes].concat());
        check(
            "timestamp",
            ", time_zone => 'America/New_York'",
            &[("'2020-06-01 08:00'", NOON), ("'294276-12-31 23:59:59'", "never")],
        );
        check(
            "date",
            ", time_zone => 'Asia/Tokyo'",
            &[&[("'2020-06-02'", "2020-06-01 15:00:00"), ("'5874897-12-31'", "never")][..], &extremes].concat(),
        );
        check(
            "timestamptz[]",
            "",
            &[("'{2999-01-01,NULL,2020-06-01 12:00Z}'", NOON), ("'{}'", "never"), ("'{NULL}'", "never")],
        );
        check("date[]", "", &[("'{{2999-01-01},{2020-06-01}}'", "2020-06-01 00:00:00")]);
        run("CREATE DOMAIN moment AS timestamptz; CREATE DOMAIN moments AS moment[]");
        check("moment", "", &[("'2020-06-01 12:00Z'", NOON)]);
        check("moments", "", &[("'{2020-06-01 12:00Z}'", NOON)]);
    }

    #[pg_test]
    fn numbers_are_read_in_their_unit() {
        let timeless = [("0", "never"), ("-5", "never"), ("NULL", "never")];
        for column in ["int", "bigint", "numeric", "float8"] {
            check(column, ", epoch_unit => 'seconds'", &[&[("1591012800", NOON)][..], &timeless].concat());
        }
        check("bigint", ", epoch_unit => 'MS'", &[("1591012800000", NOON), ("9223372036854775807", "never")]);
        check("bigint", ", epoch_unit => 'microseconds'", &[("1591012800000001", "2020-06-01 12:00:00.000001")]);
        for column in ["numeric", "float8"] {
            let odd = [("'NaN'", "never"), ("'Infinity'", "never"), ("'-Infinity'", "never"), ("1e300", "never")];
            check(
                column,
                ", epoch_unit => 'seconds'",
                &[&[("1591012800.25", "2020-06-01 12:00:00.25")][..], &odd].concat(),
            );
        }
        check("numeric", ", epoch_unit => 'seconds'", &[("1e1000", "never")]);
    }

    #[pg_test]
    fn json_is_read_as_clients_write_it() {
        for column in ["json", "jsonb"] {
            let cases = [
                (r#"'{"a": {"at": "2020-06-01T12:00:00.000Z"}}'"#, NOON),
                (r#"'{"a": {"at": "2020-06-01 14:00:00+02:00"}}'"#, NOON),
                (r#"'{"a": {"at": "2020-06-01t12:00:00.0000000z"}}'"#, NOON),
                (r#"'{"a": {"at": ["2999-01-01T00:00:00Z", 7, "2020-06-01T12:00:00Z", null]}}'"#, NOON),
                (r#"'{"a": {"at": "2020-06-01T12:00:00"}}'"#, "never"),
                (r#"'{"a": {"at": "2020-06-01"}}'"#, "never"),
                (r#"'{"a": {"at": "yesterday"}}'"#, "never"),
                (r#"'{"a": {"at": 1591012800}}'"#, "never"),
                (r#"'{"a": {"at": {}}}'"#, "never"),
                (r#"'{"a": {"at": null}}'"#, "never"),
                (r#"'{"a": ["at"]}'"#, "never"),
                ("'5'", "never"),
                ("(repeat('[', 3000) || repeat(']', 3000))::json", "never"),
            ];
            check(column, ", path => '{a,at}'", &cases);
            let lenient = ", path => '{-1}', time_zone => 'Europe/Paris', epoch_unit => 'milliseconds'";
            check(
                column,
                lenient,
                &[
                    (r#"'[0, "2020-06-01T14:00:00"]'"#, NOON),
                    ("'[1591012800000]'", NOON),
                    ("'[1e400]'", "never"),
                    ("'[]'", "never"),
                ],
            );
        }
    }

    #[pg_test]
    fn days_and_months_follow_the_utc_calendar_in_any_zone() {
        run("SET timezone = 'Europe/London'; SET datestyle = 'ISO, DMY'");
        check(
            "timestamptz",
            ", expiration_offset => interval '1 day'",
            &[("'2020-03-28 12:00Z'", "2020-03-29 12:00:00")],
        );
        check("timestamptz", ", expiration_offset => '1 month'", &[("'2020-01-31 23:30Z'", "2020-02-29 23:30:00")]);
    }

    #[pg_test]
    fn by_default_an_expired_row_stays_readable_and_an_update_saves_it() {
        run("CREATE TABLE t (id int, made timestamptz, at timestamptz GENERATED ALWAYS AS (made) STORED)");
        run("INSERT INTO t VALUES (1, now()), (2, now()); SELECT ttl.expire_at('t', 'at', 60)");
        advance("2 minutes");
        expect(
            "SELECT concat(ttl.is_expired(t), ttl.is_visible(t), ttl.remaining(t)) FROM t WHERE id = 1",
            "tt00:00:00",
        );
        run("UPDATE t SET made = ttl.now() WHERE id = 2");
        expect("SELECT ttl.reap('t')", "1");
        expect("SELECT id FROM t", "2");
    }

    #[pg_test]
    fn arguments_that_do_not_fit_the_column_are_refused() {
        run("CREATE TABLE t (expires_at timestamptz, note text, n bigint, doc jsonb, day date); SET timezone = 'Europe/Paris'");
        assert!(fails("SELECT ttl.expire_at('t', 'expire_at')", "42703").contains("\"expires_at\""));
        fails("SELECT ttl.expire_at('t', 'ctid')", "42703");
        fails("SELECT ttl.expire_at('t', 'note')", "42804");
        fails("SELECT ttl.expire_after('t', 5, modified_column => 'day')", "42804");
        for arguments in [
            "NULL",
            "'n'",
            "'n', epoch_unit => 'days'",
            "'doc'",
            "'doc', path => '{a,NULL}'",
            "'day'",
            "'day', time_zone => 'Mars/Base'",
            "'day', time_zone => '+02:00'",
            "'expires_at', path => '{a}'",
            "'expires_at', epoch_unit => 's'",
            "'expires_at', -1",
            "'doc', path => array_fill('a'::text, '{33}')",
        ] {
            fails(&format!("SELECT ttl.expire_at('t', {arguments})"), "22023");
        }
    }

    #[pg_test]
    fn an_index_that_fits_is_reused_and_only_ours_is_dropped() {
        let indexes = "SELECT indexname FROM pg_indexes WHERE tablename = 't' ORDER BY 1";
        run("CREATE TABLE t (id int, at timestamptz); CREATE INDEX mine ON t (at DESC NULLS FIRST, id) WHERE at IS NOT NULL");
        run("INSERT INTO t SELECT nullif(g, 3), now() + g * interval '1 hour' FROM generate_series(-5, 5) g; SELECT ttl.expire_at('t', 'at')");
        expect(indexes, "mine");
        expect("SELECT ttl.reap('t')", "6");
        run("SELECT ttl.disable('t'); DROP INDEX mine; CREATE INDEX partial ON t (at) WHERE id > 0; SELECT ttl.expire_at('t', 'at')");
        expect(indexes, "partial,t_ttl_idx");
        run("SELECT ttl.expire_at('t', 'at', use_index => false)");
        expect(indexes, "partial");
        run("SELECT ttl.reset('t', 'use_index')");
        expect(indexes, "partial,t_ttl_idx");
        run("SELECT ttl.disable('t')");
        expect(indexes, "partial");
    }
}
