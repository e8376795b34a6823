-- From 13.2.1 on, Citus leaks memory each time it reuses a cached plan for a local shard. The
-- version is checked at run time, on the node that does the work, so upgrading Citus needs no step
-- in Bolso.

-- True for every release that is not known to be free of the leak. False without Citus.
CREATE OR REPLACE FUNCTION plans_may_leak(citus_version text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN coalesce(citus_version !~ '^13\.(0\.[0-5]|1\.[01]|2\.0)$', false);

-- Turns plan caching off for this transaction, unless bolso.cache_plans is on.
CREATE OR REPLACE FUNCTION avoid_plan_leak() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF plans_may_leak(current_setting('citus.version', true))
        AND current_setting('bolso.cache_plans', true) IS DISTINCT FROM 'on'
    THEN
        PERFORM set_config('plan_cache_mode', 'force_custom_plan', true);
    END IF;
END
$$;
