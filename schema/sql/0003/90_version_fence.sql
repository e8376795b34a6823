-- A process can read and write only while the schema is the one that it was built for.
--
-- Each call of the service names a function in this namespace, and each of its transactions starts
-- with one. The next migration begins by renaming the namespace, which shuts out this release. That
-- costs a call nothing and needs no session state, so it holds through a pooler too.
CREATE SCHEMA bolso_0003;
GRANT USAGE ON SCHEMA bolso_0003 TO :"writer";

DO $$
DECLARE
    called regprocedure;
BEGIN
    FOR called IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = 'public'::regnamespace
            AND (proargnames[1] = 'route' OR proname = 'find_pending')
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET SCHEMA bolso_0003', called);
    END LOOP;
END
$$;

CREATE FUNCTION bolso_0003.begin_work() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
BEGIN
    PERFORM refresh_placements();
END
$$;

-- What a process asks when it starts, whatever its release.
CREATE FUNCTION schema_revision() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
BEGIN
    RETURN (SELECT version_num FROM alembic_version);
END
$$;

-- It calls refresh_placements for the writer.
ALTER FUNCTION prepare_outbox_scan SECURITY DEFINER SET search_path = public, pg_temp;

REVOKE ALL ON FUNCTION bolso_0003.begin_work, schema_revision, prepare_outbox_scan FROM public;
GRANT EXECUTE ON FUNCTION bolso_0003.begin_work, schema_revision, prepare_outbox_scan TO :"writer";

-- The code of 0001 and 0002 needs the first for each transaction, and the second to start.
REVOKE EXECUTE ON FUNCTION refresh_placements FROM :"writer";
REVOKE SELECT ON alembic_version FROM :"writer";
