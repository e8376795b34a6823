-- A process can read and write only while the schema has the revision that it was built for.
--
-- The service's calls go to a namespace that is named for the revision, such as bolso_0005, and
-- each of its transactions starts with such a call. An upgrade renames the namespace, so every call
-- of the older release fails. This adds no work to a call and needs no session state, so it also
-- holds through a pooler.

GRANT USAGE ON SCHEMA :"namespace" TO :"writer";

-- The first call of each transaction.
CREATE OR REPLACE FUNCTION :"namespace".begin_work() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
BEGIN
    PERFORM refresh_placements();
END
$$;
REVOKE ALL ON FUNCTION :"namespace".begin_work FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".begin_work TO :"writer";

-- A process calls this when it starts. It is outside the namespace so that any release can call it.
CREATE OR REPLACE FUNCTION schema_revision() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
BEGIN
    RETURN (SELECT version_num FROM alembic_version);
END
$$;
REVOKE ALL ON FUNCTION schema_revision FROM public;
GRANT EXECUTE ON FUNCTION schema_revision TO :"writer";
