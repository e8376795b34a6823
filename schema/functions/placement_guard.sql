-- Stops a backend from writing to the old copy of a shard that has moved.
--
-- Each Citus backend caches where a table's shards are. If a move or a split commits while the
-- backend fills that cache, the backend misses the invalidation (LookupCitusTableCacheEntry, in
-- 13.2). It goes on writing to the old copy, which is then dropped. PostgreSQL's plan cache gets
-- the same invalidation and never misses it, so these functions watch the plan cache.

-- It is declared IMMUTABLE, though it is not, so that it runs once each time its caller is planned.
CREATE OR REPLACE FUNCTION time_of_planning(depends_on regclass) RETURNS float
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN extract(epoch FROM clock_timestamp());
END
$$;

-- Changes whenever this backend gets an invalidation of `wallets`. Every move and split sends one.
CREATE OR REPLACE FUNCTION placement_stamp() RETURNS text
LANGUAGE plpgsql
SET search_path = public, pg_temp  -- A change of search path would also cause a new plan.
AS $$
BEGIN
    RETURN time_of_planning('public.wallets'::regclass)::text;
END
$$;

-- Call it before any other statement. If the stamp has changed, it makes this backend read all
-- placements again.
CREATE OR REPLACE FUNCTION refresh_placements() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
DECLARE
    tables text;
BEGIN
    IF current_setting('bolso.placement_stamp', true) = placement_stamp()
        OR current_setting('transaction_read_only') = 'on'
    THEN
        RETURN;
    END IF;
    IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
        SELECT string_agg(logicalrelid::text, ', ' ORDER BY logicalrelid) INTO tables
        FROM pg_dist_partition JOIN pg_class ON oid = logicalrelid
        WHERE NOT relispartition AND pg_has_role(relowner, 'USAGE') AND colocationid = (
            SELECT colocationid FROM pg_dist_partition WHERE logicalrelid = 'wallets'::regclass);
    END IF;
    IF tables IS NOT NULL THEN
        -- A GRANT that is rolled back clears this backend's caches of the tables, and no other
        -- backend's.
        BEGIN
            -- Backends take turns here. A caller's short timeout would only make it split its
            -- batch, and start more backends that must come here too.
            PERFORM set_config('lock_timeout', '1s', true);
            PERFORM set_config('citus.enable_ddl_propagation', 'off', true);
            EXECUTE format('GRANT SELECT ON %s TO CURRENT_USER', tables);
            RAISE SQLSTATE 'BL001';
        EXCEPTION WHEN SQLSTATE 'BL001' THEN
            NULL;
        END;
    END IF;
    PERFORM set_config('bolso.placement_stamp', placement_stamp(), false);
END
$$;
REVOKE ALL ON FUNCTION refresh_placements FROM public;

-- Call it after the last write, when the writes' locks prevent any further move. It fails if the
-- stamp has changed since refresh_placements.
CREATE OR REPLACE FUNCTION confirm_placements() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('bolso.placement_stamp') <> placement_stamp() THEN
        RAISE serialization_failure USING MESSAGE = 'a shard may have moved during this write';
    END IF;
END
$$;
