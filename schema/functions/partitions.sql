-- ledger_events has one partition for each month of the ledger's time zone.

-- Returns the new partition's name, or null if the month already has one. The lock timeout is
-- short, because writers queue behind this function while it waits.
CREATE OR REPLACE FUNCTION make_partition(month timestamp) RETURNS text
LANGUAGE plpgsql
SET lock_timeout = '250ms'
AS $$
DECLARE
    zone text := (SELECT time_zone FROM ledger);
    partition_name text := 'ledger_events_' || to_char(month, 'YYYY_MM');
BEGIN
    IF to_regclass(partition_name) IS NOT NULL THEN
        RETURN NULL;
    END IF;
    PERFORM set_config('citus.enable_unsafe_triggers', 'on', true);
    -- `bolso cluster` holds this lock while it moves shards.
    PERFORM pg_advisory_xact_lock('ledger_events'::regclass::oid::bigint);
    -- Without the CHECK, a split would scan the partition while the shard's writes wait. ANALYZE is
    -- slow on the arrays, and Citus does not copy statistics targets to a partition's shards. So
    -- the partition is analyzed only each time it has grown tenfold.
    EXECUTE format('CREATE TABLE %I PARTITION OF ledger_events'
        ' (CONSTRAINT in_its_month CHECK (created_at >= %2$L AND created_at < %3$L))'
        ' FOR VALUES FROM (%2$L) TO (%3$L) WITH (autovacuum_analyze_scale_factor = 9)',
        partition_name, month AT TIME ZONE zone, (month + interval '1 month') AT TIME ZONE zone);
    CALL make_append_only(partition_name::regclass);
    RETURN partition_name;
END
$$;
REVOKE ALL ON FUNCTION make_partition FROM public;

-- Makes the first missing partition, up to three months ahead, or returns null if none is missing.
-- It goes no further, because each table makes the cutover of a shard's move longer.
CREATE OR REPLACE FUNCTION make_next_partition() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
DECLARE
    zone text := (SELECT time_zone FROM ledger);
    month timestamp;
    made text;
BEGIN
    FOR month IN
        SELECT generate_series(
            date_trunc('month', (now() - interval '1 hour') AT TIME ZONE zone),
            (now() AT TIME ZONE zone) + interval '3 months',
            interval '1 month')
    LOOP
        made := make_partition(month);
        EXIT WHEN made IS NOT NULL;
    END LOOP;
    RETURN made;
END
$$;
REVOKE ALL ON FUNCTION make_next_partition FROM public;
GRANT EXECUTE ON FUNCTION make_next_partition TO :"writer";

-- It reads only the catalog, so it needs no other node.
CREATE OR REPLACE FUNCTION has_partition(instant timestamptz, zone text) RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (
        SELECT FROM pg_inherits
        WHERE inhrelid = to_regclass(
            'public.ledger_events_' || to_char(instant AT TIME ZONE zone, 'YYYY_MM')))
$$;

-- Raises BL002 if an event's month has no partition. PostgreSQL's own error for that has the same
-- code as a broken CHECK.
CREATE OR REPLACE FUNCTION require_partitions(new_events json) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    zone text := (SELECT time_zone FROM ledger);
BEGIN
    PERFORM FROM json_to_recordset(new_events) AS (created_at timestamptz)
    WHERE NOT has_partition(created_at, zone);
    IF FOUND THEN
        RAISE SQLSTATE 'BL002' USING MESSAGE = 'the month of an event has no partition';
    END IF;
END
$$;
REVOKE ALL ON FUNCTION require_partitions FROM public;
