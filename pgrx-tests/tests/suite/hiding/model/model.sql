-- Expiry in a database without pg_ttl.
--
-- An expired row of a table "t" is deleted before the next statement. Its referential actions are not due until the
-- subject deletes it physically, so it goes without them, and waits in "t_gone" for one of the four things that bring
-- them on: its key is reused, its parent goes, a DELETE matches it, or the table is reaped. Until then a looser policy
-- brings it back.

CREATE FUNCTION model_now() RETURNS timestamptz LANGUAGE sql STABLE
RETURN current_setting('model.now')::timestamptz;

-- The days that each table's policy adds to the one that it began with.
CREATE TABLE slack (tab text PRIMARY KEY, days int);

CREATE FUNCTION slack(name text) RETURNS int LANGUAGE sql STABLE
RETURN coalesce((SELECT days FROM slack WHERE tab = name), 0);

-- A write from within another trigger is a referential action, which renews no row.
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_trigger_depth() = 1 THEN
        NEW._ts = model_now();
    END IF;
    RETURN NEW;
END $$;

-- Foreign keys are triggers too.
CREATE PROCEDURE without_triggers(command text) LANGUAGE plpgsql SET session_replication_role = replica AS $$
BEGIN
    EXECUTE command;
END $$;

CREATE FUNCTION put_back(tab text, condition text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    CALL without_triggers(format(
        'WITH back AS (DELETE FROM %1$s_gone WHERE %2$s RETURNING %3$s) INSERT INTO %1$s (%3$s) TABLE back',
        tab, condition, 'id, parent, a, b, s, v, e, _ts, computed'));
END $$;

-- Rows that are still expired go again before the next statement.
CREATE FUNCTION set_slack(name text, more int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO slack VALUES (name, more) ON CONFLICT (tab) DO UPDATE SET days = more;
    PERFORM put_back(name, 'true');
END $$;

-- What has brought on the actions that are running: 'write', 'reap', or '' for a statement's own.
CREATE FUNCTION expiry_cause() RETURNS text LANGUAGE sql RETURN coalesce(current_setting('model.cause', true), '');

-- Puts the matching rows back and deletes them again, so that PostgreSQL itself carries out their actions.
CREATE FUNCTION finish(tab text, condition text, cause text = 'write') RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    ids int[];
    outer_cause text = expiry_cause();
BEGIN
    EXECUTE format('SELECT array_agg(id) FROM %s_gone WHERE %s', tab, condition) INTO ids;
    IF ids IS NULL THEN
        RETURN 0;
    END IF;
    PERFORM put_back(tab, condition);
    PERFORM set_config('model.cause', coalesce(nullif(outer_cause, ''), cause), true);
    EXECUTE format('DELETE FROM %s WHERE id = ANY (%L)', tab, ids);
    PERFORM set_config('model.cause', outer_cause, true);
    RETURN cardinality(ids);
END $$;

-- The argument is the table.
CREATE FUNCTION key_reused() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM finish(TG_ARGV[0], 'id = ' || NEW.id);
    RETURN NEW;
END $$;

-- The argument is the table of children.
CREATE FUNCTION parent_went() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.id IS DISTINCT FROM NEW.id THEN
        PERFORM finish(TG_ARGV[0], 'parent = ' || OLD.id);
    END IF;
    RETURN NULL;
END $$;

-- A row that its children pin stays, and holds up no other.
CREATE FUNCTION reap(tab text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    id int;
    reaped int = 0;
BEGIN
    IF to_regclass(tab || '_gone') IS NULL THEN
        RETURN 0;
    END IF;
    FOR id IN EXECUTE format('SELECT id FROM %s_gone', tab) LOOP
        BEGIN
            reaped = reaped + finish(tab, 'id = ' || id, 'reap');
        EXCEPTION WHEN foreign_key_violation OR restrict_violation THEN
            NULL;
        END;
    END LOOP;
    RETURN reaped;
END $$;

-- The hidden rows that a DELETE has matched. One that cannot go stays, with a warning. The result is always false.
CREATE FUNCTION erase(tab text, ids int[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    id int;
BEGIN
    FOREACH id IN ARRAY ids LOOP
        BEGIN
            PERFORM finish(tab, 'id = ' || id);
            PERFORM nextval('seen.erased_rows');
        EXCEPTION WHEN foreign_key_violation OR restrict_violation THEN
            PERFORM nextval('seen.pinned_rows');
            RAISE WARNING 'row % of % stays', id, tab;
        END;
    END LOOP;
    RETURN false;
END $$;

-- The rows that each transaction has written to tables with deferred constraints, and whether the check of a row's
-- foreign key is still to come.
CREATE TABLE written (tab text, id int, xact xid8, unchecked boolean, PRIMARY KEY (tab, id, xact));

-- The arguments are the table, and whether its foreign key is deferred. PostgreSQL checks a new row, a changed key, and
-- a row that one transaction writes twice.
CREATE FUNCTION child_written() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    due boolean = TG_OP = 'INSERT' OR OLD.parent IS DISTINCT FROM NEW.parent
        OR EXISTS (SELECT FROM written WHERE (tab, id, xact) = (TG_ARGV[0], OLD.id, pg_current_xact_id()));
BEGIN
    IF expiry_cause() = '' THEN
        INSERT INTO written VALUES (TG_ARGV[0], NEW.id, pg_current_xact_id(), due AND TG_ARGV[1]::boolean)
        ON CONFLICT (tab, id, xact) DO UPDATE SET unchecked = excluded.unchecked;
    END IF;
    RETURN NULL;
END $$;

-- A write fails if an expired row's actions would reach an unchecked child. The manual leaves open what ttl.reap does
-- to one, and how to tell it from another row that the transaction has written: TTL01 stands for either result.
CREATE FUNCTION child_reached() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    is_unchecked boolean;
BEGIN
    IF expiry_cause() <> '' THEN
        SELECT unchecked INTO is_unchecked FROM written
        WHERE (tab, id, xact) = (TG_ARGV[0], OLD.id, pg_current_xact_id());
        IF is_unchecked AND expiry_cause() = 'write' THEN
            PERFORM nextval('seen.unchecked_children');
            RAISE foreign_key_violation;
        ELSIF FOUND THEN
            RAISE SQLSTATE 'TTL01';
        END IF;
    END IF;
    RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END $$;
