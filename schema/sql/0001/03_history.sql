CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'history is append-only: % on % refused', TG_OP, TG_TABLE_NAME
        USING ERRCODE = 'restrict_violation';
END
$$;

-- A partition inherits its parent's row trigger, but needs a TRUNCATE trigger of its own.
CREATE PROCEDURE keep_as_history(history regclass) LANGUAGE plpgsql AS $$
BEGIN
    IF NOT (SELECT relispartition FROM pg_class WHERE oid = history) THEN
        EXECUTE format('CREATE TRIGGER no_change BEFORE UPDATE OR DELETE ON %s'
            ' FOR EACH ROW EXECUTE FUNCTION refuse_change()', history);
    END IF;
    EXECUTE format('CREATE TRIGGER no_truncate BEFORE TRUNCATE ON %s'
        ' EXECUTE FUNCTION refuse_change()', history);
END
$$;

CALL keep_as_history('ledger_events');
CALL keep_as_history('funding_orders');
CALL keep_as_history('programs');
CALL keep_as_history('benefit_groups');
CALL keep_as_history('benefit_mcc_configs');

-- A position may change. An answer may be filled in, once.
CREATE TRIGGER no_change BEFORE UPDATE ON requests
FOR EACH ROW WHEN (
    (old.wallet_id, old.scope, old.external_id) != (new.wallet_id, new.scope, new.external_id)
    OR old.status IS NOT NULL AND (old.sequence, old.fingerprint, old.status, old.body)
    IS DISTINCT FROM (new.sequence, new.fingerprint, new.status, new.body)
) EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_removal BEFORE DELETE ON requests FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON requests EXECUTE FUNCTION refuse_change();

-- Returns the partition's name, or null if the month has one. The wait is short, because writers
-- queue behind its lock.
CREATE FUNCTION make_partition(month timestamp) RETURNS text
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
    -- Without the CHECK, a split would scan the partition while the shard's writes wait.
    -- ANALYZE of its arrays is costly, and Citus copies no column's statistics target to a
    -- partition's shards, so it runs only at each tenfold growth.
    EXECUTE format('CREATE TABLE %I PARTITION OF ledger_events'
        ' (CONSTRAINT in_its_month CHECK (created_at >= %2$L AND created_at < %3$L))'
        ' FOR VALUES FROM (%2$L) TO (%3$L) WITH (autovacuum_analyze_scale_factor = 9)',
        partition_name, month AT TIME ZONE zone, (month + interval '1 month') AT TIME ZONE zone);
    CALL keep_as_history(partition_name::regclass);
    RETURN partition_name;
END
$$;

-- Makes the first missing month of the coming three, or returns null if none is missing.
-- No further ahead, since each table makes the cutover of a shard's move longer.
CREATE FUNCTION make_next_partition() RETURNS text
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
