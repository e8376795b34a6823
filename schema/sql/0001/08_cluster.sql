-- Each move and split that `bolso cluster` began. It stays on the coordinator.
CREATE TABLE shard_changes (
    started_at timestamptz PRIMARY KEY DEFAULT clock_timestamp(),
    done_at timestamptz,  -- Null while it runs, and if it was cut short.
    pid integer NOT NULL DEFAULT pg_backend_pid(),
    kind text NOT NULL,
    shard_id bigint NOT NULL,
    low integer NOT NULL,
    high integer NOT NULL,
    source text NOT NULL,
    target text NOT NULL,
    parts jsonb,  -- Where a split's parts should end up. Null once they have.
    measured jsonb NOT NULL,  -- What the hashes from low to high held before.
    proof text  -- What the check afterwards found.
);

-- Citus reports a move only to the role that began it, and reports no split.
CREATE FUNCTION moving_shards()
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
