-- Policies of each kind, column type and option, as pg_ttl 0.1.0 sets them. The script is one transaction, so the
-- reaper sees only its result.

-- In each table of this schema, row 1 expires within three days and row 2 does not.
CREATE SCHEMA live;
SET search_path = live;

CREATE FUNCTION public.make(tab text, type text, soon text, later text) RETURNS regclass LANGUAGE plpgsql AS $$
BEGIN
    -- With a column dropped, a restore gives the others new numbers.
    EXECUTE format('CREATE TABLE %I (gone int, id int PRIMARY KEY, e %s)', tab, type);
    EXECUTE format('ALTER TABLE %I DROP gone', tab);
    EXECUTE format('INSERT INTO %1$I VALUES (1, (%3$s)::%2$s), (2, (%4$s)::%2$s)', tab, type, soon, later);
    RETURN tab::regclass;
END $$;

CREATE DOMAIN public.deadline AS timestamptz;

SELECT ttl.expire_at(public.make(tab, type, soon, later), 'e', hide_expired => true,
                     time_zone => zone, epoch_unit => unit, path => path::text[])
FROM (VALUES
    ('at_timestamptz', 'timestamptz', $$now() + '1 day'$$, $$'infinity'$$, NULL, NULL, NULL),
    ('at_domain', 'public.deadline', $$now() + '1 day'$$, 'NULL', NULL, NULL, NULL),
    ('at_timestamp', 'timestamp', $$now() + '1 day'$$, $$'2999-01-01'$$, 'Asia/Tokyo', NULL, NULL),
    ('at_date', 'date', 'current_date + 2', $$'2999-01-01'$$, 'UTC', NULL, NULL),
    ('at_array', 'timestamptz[]', $$ARRAY['2999-01-01', NULL, now() + '1 day']$$, $$'{}'$$, NULL, NULL, NULL),
    ('at_bigint', 'bigint', 'extract(epoch FROM now()) + 86400', '0', NULL, 'seconds', NULL),
    ('at_numeric', 'numeric', '(extract(epoch FROM now()) + 86400) * 1e3', '-1', NULL, 'milliseconds', NULL),
    ('at_float', 'float8', '(extract(epoch FROM now()) + 86400) * 1e6', $$'NaN'$$, NULL, 'microseconds', NULL),
    ('at_json', 'json', $$json_build_object('at', now() + '1 day')$$, $$'{"at": true}'$$, NULL, NULL, '{at}'),
    ('at_jsonb', 'jsonb', $$jsonb_build_object('a', jsonb_build_array(localtimestamp + '1 day'))$$, $$'{}'$$,
     'Europe/Paris', NULL, '{a,0}'),
    ('at_jsonb_number', 'jsonb', $$jsonb_build_object('at', extract(epoch FROM now()) + 86400)$$, $$'{"at": 0}'$$,
     NULL, 'seconds', '{at}')
) AS kinds (tab, type, soon, later, zone, unit, path);

SELECT ttl.expire_at(public.make('at_offset', 'timestamptz', $$now() - interval '1 day'$$, $$'2999-01-01'$$), 'e',
                     expiration_offset => '2 days', hide_expired => true, use_index => false);
SELECT ttl.expire_at(public.make('at_unhidden', 'timestamptz', $$now() + '1 day'$$, 'NULL'), 'e');

SELECT ttl.expire_after(public.make('after_int', 'int', 'NULL', '-1'), '1 day', ttl_column => 'e');
SELECT ttl.expire_after(public.make('after_interval', 'interval', $$'1 day'$$, 'NULL'), -1, ttl_column => 'e');
SELECT ttl.expire_after(public.make('after_jsonb', 'jsonb', $$'{"ttl": 86400}'$$, $$'{}'$$), '1 year',
                        ttl_column => 'e', path => '{ttl}', use_index => true);
SELECT ttl.expire_after(public.make('after_json', 'json', $$'{}'$$, $$'{"ttl": -1}'$$), '1 day',
                        ttl_column => 'e', path => '{ttl}');
SELECT ttl.expire_after(public.make('after_timestamp', 'timestamp', 'localtimestamp', $$'2999-01-01'$$), '1 day',
                        modified_column => 'e', time_zone => 'America/New_York');
SELECT ttl.expire_after(public.make('after_unhidden', 'int', 'NULL', '-1'), '1 day', ttl_column => 'e',
                        hide_expired => false);

CREATE TABLE public.archive (id int, e int, _ts timestamptz);
SELECT ttl.configure('after_int', max_rows_per_second => 500, batch_size => 77, yield_to_load => false,
                     max_delay => '2 hours', archive_table => 'public.archive', notify_channel => 'expired');

CREATE TABLE after_partitioned (id int PRIMARY KEY, e int) PARTITION BY LIST (id);
CREATE TABLE after_partitioned_1 PARTITION OF after_partitioned FOR VALUES IN (1);
CREATE TABLE after_partitioned_2 PARTITION OF after_partitioned DEFAULT;
SELECT ttl.expire_after('after_partitioned', '1 day', ttl_column => 'e', modified_column => 'written');
INSERT INTO after_partitioned VALUES (1, NULL), (2, -1);

CREATE TABLE at_partitioned (id int, e timestamptz) PARTITION BY RANGE (e);
CREATE TABLE at_partitioned_1 PARTITION OF at_partitioned FOR VALUES FROM (MINVALUE) TO ('2900-01-01');
CREATE TABLE at_partitioned_2 PARTITION OF at_partitioned DEFAULT;
SELECT ttl.expire_at('at_partitioned', 'e', hide_expired => true);
SELECT ttl.configure('at_partitioned', drop_partitions => true);
INSERT INTO at_partitioned VALUES (1, now() + '1 day'), (2, '2999-01-01');

-- In each table of this schema, row 1 has a time in the past, and the table's name says why it is still stored.
CREATE SCHEMA kept;
SET search_path = kept;

SELECT ttl.expire_at(public.make(tab, 'timestamptz', $$'2000-01-01'$$, 'NULL'), 'e', hide_expired => true)
FROM unnest(ARRAY['held', 'paused', 'no_archive', 'out_of_hours', 'pinned']) AS tab;
SELECT ttl.resume('paused'), ttl.pause('paused');
CREATE TABLE public.attic (LIKE no_archive);
SELECT ttl.configure('no_archive', archive_table => 'public.attic'), ttl.resume('no_archive');
DROP TABLE public.attic;
SELECT ttl.configure('out_of_hours', active_hours => to_char(now() + '6 hours', 'HH24:00-HH24:30')),
       ttl.resume('out_of_hours');
CREATE TABLE public.pins (id int PRIMARY KEY REFERENCES pinned);
SET ttl.include_expired = on;
INSERT INTO public.pins VALUES (1);
RESET ttl.include_expired;
SELECT ttl.resume('pinned');

SELECT ttl.expire_after(public.make('off', 'timestamptz', $$'2000-01-01'$$, 'now()'), NULL, modified_column => 'e');

SELECT ttl.expire_after(public.make('no_trigger', 'timestamptz', 'now()', 'now()'), '1 year', modified_column => 'e');
ALTER TABLE no_trigger DISABLE TRIGGER USER;
UPDATE no_trigger SET e = '2000-01-01' WHERE id = 1;

-- Lifetimes that are invalid, and times that 0.1.0 cannot read, mean "never".
CREATE TABLE invalid_lifetime (id int PRIMARY KEY, e int, _ts timestamptz DEFAULT '2000-01-01');
INSERT INTO invalid_lifetime VALUES (1, 0), (2, -5);
SELECT ttl.expire_after('invalid_lifetime', '1 day', ttl_column => 'e');

CREATE TABLE unreadable (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, e jsonb);
INSERT INTO unreadable (e) SELECT jsonb_build_object('at', jsonb_array_elements('[
    "2000-01-01T00:00Z", "20000101T000000Z", "2000-01-01", "2000-01-01 00:00:00 +02", "2000-01-01 00:00:00 UTC",
    "2000-01-01T00:00:00+01:00[Europe/Paris]", "Sat, 01 Jan 2000 00:00:00 GMT", "946684800",
    {"$date": "2000-01-01T00:00:00Z"}, {"_seconds": 946684800, "_nanoseconds": 0}, {"N": "946684800"}
]'));
SELECT ttl.expire_at('unreadable', 'e', path => '{at}', time_zone => 'UTC', epoch_unit => 'seconds',
                     hide_expired => true);

RESET search_path;
DROP FUNCTION make;

CREATE VIEW my_policies AS SELECT * FROM ttl.policies;
CREATE VIEW my_stats AS SELECT * FROM ttl.stats;
