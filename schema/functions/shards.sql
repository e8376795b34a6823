-- Returns the text of a subquery for the rows of a table that are on this node. The subquery names
-- the shards, so it takes no lock against a move. Use it only where reading a shard's old copy does
-- no harm.
CREATE OR REPLACE FUNCTION local_rows_query(wanted regclass) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    shards text;
BEGIN
    IF to_regclass('pg_catalog.pg_dist_shard') IS NOT NULL THEN
        SELECT string_agg(format('TABLE %I', wanted::text || '_' || shardid), ' UNION ALL ')
        INTO shards
        FROM pg_dist_shard JOIN pg_dist_placement USING (shardid)
            JOIN pg_dist_local_group USING (groupid)
        WHERE logicalrelid = wanted;
    END IF;
    RETURN format('(%s) AS here', coalesce(shards, format('TABLE %s', wanted)));
END
$$;

-- The moves and splits that are running. Citus shows a move only to the role that began it, and
-- shows no split.
CREATE OR REPLACE FUNCTION moving_shards()
RETURNS TABLE (shard bigint, change text, from_node text, to_node text, phase text)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
BEGIN
    RETURN QUERY
    SELECT shardid, 'move', sourcename || ':' || sourceport, targetname || ':' || targetport, status
    FROM get_rebalance_progress() WHERE table_name = 'wallets'::regclass AND progress = 1
    UNION ALL
    SELECT shard_id, kind, source, target, 'Splitting' FROM shard_changes
    WHERE kind = 'split' AND done_at IS NULL AND pid IN (SELECT pid FROM pg_stat_activity);
END
$$;
REVOKE ALL ON FUNCTION moving_shards FROM public;
GRANT EXECUTE ON FUNCTION moving_shards TO :"writer";

-- A cutover blocks a shard's writes by calling Citus's function of this name on each worker. Some
-- releases first turn off the limit on idle transactions, which is what frees the shard if the
-- coordinator never goes on. Citus passes an integer[], so the call comes here, and the limit that
-- `bolso cluster` asked for is set again.
CREATE OR REPLACE FUNCTION public.lock_shard_metadata(lock_mode integer, shard_ids integer[])
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('idle_in_transaction_session_timeout', idle_ms, true)
    FROM current_setting('bolso.cutover_idle_ms', true) AS idle_ms WHERE idle_ms <> '';
    PERFORM pg_catalog.lock_shard_metadata(lock_mode, shard_ids::bigint[]);
END
$$;
