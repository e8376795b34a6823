-- A relay waits at most a minute before it tries an event again, unless that is parked. A much
-- later time came from a clock that was ahead, and must not hold up the wallet's events.
CREATE FUNCTION is_waiting(retry_at timestamptz, moment timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN retry_at = 'infinity' OR retry_at > moment AND retry_at < moment + interval '5 minutes';

-- As in 0001/09_events.sql and 0002/20_outages.sql, but for that.
CREATE OR REPLACE FUNCTION find_pending(low uuid, bounds json) RETURNS json
LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    own integer := bounds ->> 'sink';
    high uuid := bounds ->> 'high';
    most integer := bounds ->> 'most';
    moment timestamptz := clock_timestamp();
    run record;
    runs json[] := '{}';
BEGIN
    PERFORM prepare_outbox_scan();
    FOR run IN
        SELECT wallet_id, min(sequence) AS first, max(sequence) AS last, min(created_at) AS since,
            max(created_at) AS until, coalesce(max(attempts), 0) AS attempts,
            count(traceparent) > 0 AS traced
        FROM outbox
        WHERE sink IN (0, own) AND wallet_id BETWEEN low AND high
        GROUP BY wallet_id HAVING NOT coalesce(is_waiting(max(retry_at), moment), false)
        ORDER BY wallet_id LIMIT most
    LOOP
        runs := array_append(runs, to_json(run));
    END LOOP;
    RETURN to_json(runs);
END
$$;

CREATE OR REPLACE FUNCTION find_pending_here(route uuid, bounds json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '500ms'
SET enable_seqscan = off
SET enable_bitmapscan = off
SET jit = off
AS $$
DECLARE
    runs json;
BEGIN
    EXECUTE format($query$
        SELECT coalesce(json_agg(run), '[]') FROM (
            SELECT wallet_id, min(sequence) AS first, max(sequence) AS last,
                min(created_at) AS since, max(created_at) AS until,
                coalesce(max(attempts), 0) AS attempts, count(traceparent) > 0 AS traced
            FROM %s
            WHERE sink IN (0, $1) AND wallet_id BETWEEN $2 AND $3
            GROUP BY wallet_id HAVING NOT coalesce(is_waiting(max(retry_at), now()), false)
            ORDER BY wallet_id LIMIT $4
        ) AS run
    $query$, rows_here('outbox')) INTO runs
    USING (bounds ->> 'sink')::integer, (bounds ->> 'low')::uuid, (bounds ->> 'high')::uuid,
        (bounds ->> 'most')::integer;
    RETURN runs;
END
$$;
