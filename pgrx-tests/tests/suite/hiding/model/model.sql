-- Expiry in a database without pg_ttl.
--
-- An expired row of a table "t" is deleted before the next statement. Its referential actions are not due until the
-- subject deletes it physically, so it goes without them, and waits in "t_gone" for one of the three things that
-- bring them on: its key is reused, its parent goes, or the table is reaped.

CREATE FUNCTION model_now() RETURNS timestamptz LANGUAGE sql STABLE
RETURN current_setting('model.now')::timestamptz;

CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW._ts = model_now();
    RETURN NEW;
END $$;

-- Foreign keys are triggers too.
CREATE PROCEDURE without_triggers(command text) LANGUAGE plpgsql SET session_replication_role = replica AS $$
BEGIN
    EXECUTE command;
END $$;

-- Puts the matching rows back and deletes them again, so that PostgreSQL itself carries out their actions.
CREATE FUNCTION finish(tab text, condition text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    ids int[];
BEGIN
    EXECUTE format('SELECT array_agg(id) FROM %s_gone WHERE %s', tab, condition) INTO ids;
    IF ids IS NULL THEN
        RETURN 0;
    END IF;
    CALL without_triggers(format(
        'WITH back AS (DELETE FROM %1$s_gone WHERE %2$s RETURNING id, parent)
         INSERT INTO %1$s (id, parent) TABLE back', tab, condition));
    EXECUTE format('DELETE FROM %s WHERE id = ANY (%L)', tab, ids);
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
            reaped = reaped + finish(tab, 'id = ' || id);
        EXCEPTION WHEN foreign_key_violation OR restrict_violation THEN
            NULL;
        END;
    END LOOP;
    RETURN reaped;
END $$;
