-- Each Citus backend caches where a table's shards are. If a move or a split commits while the
-- backend fills that cache, the news is lost, and it goes on writing to the old copy, which is
-- then dropped (LookupCitusTableCacheEntry, in 13.2). PostgreSQL's plan cache gets the same news
-- and does not lose it, so we watch that instead.

-- Not truly immutable: it is meant to run once for each plan.
CREATE FUNCTION time_of_planning(depends_on regclass) RETURNS float LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN extract(epoch FROM clock_timestamp());
END
$$;

-- Changes whenever this backend hears that `wallets` has, as each move and split tells it.
CREATE FUNCTION placement_stamp() RETURNS text
LANGUAGE plpgsql
SET search_path = public, pg_temp  -- Another path would mean another plan.
AS $$
BEGIN
    RETURN time_of_planning('public.wallets'::regclass)::text;
END
$$;

-- Before anything else. After such news, makes this backend read all placements again.
CREATE FUNCTION refresh_placements() RETURNS void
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
        -- A change that is rolled back empties our own caches of the tables, and nobody else's.
        BEGIN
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

-- After the last write, whose locks hold off any further move.
CREATE FUNCTION confirm_placements() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('bolso.placement_stamp') <> placement_stamp() THEN
        RAISE serialization_failure USING MESSAGE = 'a shard may have moved during this write';
    END IF;
END
$$;

REVOKE ALL ON FUNCTION refresh_placements FROM public;
GRANT EXECUTE ON FUNCTION refresh_placements TO :"writer";
