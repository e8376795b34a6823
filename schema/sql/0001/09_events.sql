-- Who must get each event. A removed sink keeps its row, so that its number is never used again.
CREATE TABLE sinks (
    sink integer PRIMARY KEY CHECK (sink > 0),
    registered_at timestamptz NOT NULL,
    removed_at timestamptz,
    name text NOT NULL,
    kind text NOT NULL,
    target text NOT NULL  -- For people. It holds no secret.
);
CREATE UNIQUE INDEX sinks_by_name ON sinks (name) WHERE removed_at IS NULL;

-- The running relays, which divide the wallets among them. It stays on the coordinator.
CREATE TABLE relays (
    relay uuid PRIMARY KEY,
    seen_at timestamptz NOT NULL,
    sink integer NOT NULL,
    trouble text
);

-- Before a statement on all shards of the outbox. Its statistics mean little, since it fills and
-- empties, and only an index scan learns to skip the rows that were deleted.
CREATE FUNCTION prepare_outbox_scan() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM refresh_placements();
    -- Further connections would be opened for each call, and closed after it.
    SET LOCAL citus.max_adaptive_executor_pool_size = 1;
    SET LOCAL citus.propagate_set_commands = 'local';
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL jit = off;
    SET LOCAL lock_timeout = '500ms';
END
$$;

-- The wallets from `low` on that have events for a sink, unless the first of those has to wait.
-- A wallet's events commit in order, so each wallet's are a run with no gap.
CREATE FUNCTION find_pending(low uuid, bounds json) RETURNS json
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
        GROUP BY wallet_id HAVING coalesce(max(retry_at) <= moment, true)
        ORDER BY wallet_id LIMIT most
    LOOP
        runs := array_append(runs, to_json(run));
    END LOOP;
    RETURN to_json(runs);
END
$$;

-- Answers with each run's events, and the traces of those that have one.
CREATE FUNCTION load_events(route uuid, own_sink json, runs json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '500ms'
SET enable_seqscan = off
SET enable_bitmapscan = off
AS $$
DECLARE
    own integer := own_sink::text;
    run record;
    event ledger_events;
    events ledger_events[] := '{}';
    traced outbox;
    traces outbox[] := '{}';
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    FOR run IN
        SELECT * FROM json_to_recordset(runs) AS (
            wallet_id uuid, first bigint, last bigint, since timestamptz, until timestamptz,
            traced boolean)
    LOOP
        FOR event IN
            SELECT * FROM ledger_events
            WHERE wallet_id = run.wallet_id AND sequence >= run.first AND sequence <= run.last
                AND created_at >= run.since AND created_at <= run.until
        LOOP
            events := array_append(events, event);
        END LOOP;
        CONTINUE WHEN NOT run.traced;
        FOR traced IN
            SELECT * FROM outbox
            WHERE sink IN (0, own) AND wallet_id = run.wallet_id AND sequence >= run.first
                AND sequence <= run.last AND traceparent IS NOT NULL
        LOOP
            traces := array_append(traces, traced);
        END LOOP;
    END LOOP;
    RETURN json_build_object('events', events, 'traces', traces);
END
$$;

-- Notes that a sink took each wallet's events up to `taken`, and perhaps refused the next one.
-- With no `wait_seconds`, that one is parked.
CREATE FUNCTION settle_outbox(route uuid, own_sink json, receipts json) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '500ms'
SET enable_seqscan = off
SET enable_bitmapscan = off
AS $$
DECLARE
    own integer := own_sink::text;
    others integer[];
    heir integer;
    receipt record;
    shared outbox;
    tried bigint;
    next_try timestamptz;
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    SELECT array_agg(sink) INTO others FROM sinks WHERE removed_at IS NULL AND sink <> own;
    -- In id order, so that two sinks can't deadlock.
    FOR receipt IN
        SELECT * FROM json_to_recordset(receipts) AS (
            wallet_id uuid, taken bigint, refusal text, attempts integer, wait_seconds float)
        ORDER BY wallet_id
    LOOP
        IF others IS NULL AND receipt.refusal IS NULL THEN
            DELETE FROM outbox
            WHERE sink IN (0, own) AND wallet_id = receipt.wallet_id AND sequence <= receipt.taken;
            CONTINUE;
        END IF;

        tried := receipt.taken + (receipt.refusal IS NOT NULL)::integer;
        FOR shared IN
            DELETE FROM outbox
            WHERE sink = 0 AND wallet_id = receipt.wallet_id AND sequence <= tried RETURNING *
        LOOP
            FOREACH heir IN ARRAY
                CASE WHEN shared.sequence > receipt.taken THEN others || own
                ELSE coalesce(others, '{}') END
            LOOP
                INSERT INTO outbox (wallet_id, sequence, created_at, sink, traceparent)
                VALUES (
                    shared.wallet_id, shared.sequence, shared.created_at, heir, shared.traceparent);
            END LOOP;
        END LOOP;
        -- A statement of its own, to see what another sink left us while the one above waited.
        DELETE FROM outbox
        WHERE sink = own AND wallet_id = receipt.wallet_id AND sequence <= receipt.taken;

        CONTINUE WHEN receipt.refusal IS NULL;
        next_try := coalesce(
            clock_timestamp() + make_interval(secs => receipt.wait_seconds), 'infinity');
        UPDATE outbox SET attempts = receipt.attempts, refusal = receipt.refusal, retry_at = next_try
        WHERE sink = own AND wallet_id = receipt.wallet_id AND sequence = tried;
    END LOOP;
END
$$;

-- Deletes the rows of removed sinks, and all rows if there is no sink. Returns how many.
CREATE FUNCTION discard_unwanted(low uuid, high uuid) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    unwanted integer[];
    deleted bigint;
BEGIN
    SELECT coalesce(array_agg(sink) FILTER (WHERE removed_at IS NOT NULL), '{}')
        || CASE WHEN count(*) = count(removed_at) THEN '{0}'::integer[] END
    INTO unwanted FROM sinks;
    IF unwanted = '{}' THEN
        RETURN 0;
    END IF;
    PERFORM prepare_outbox_scan();
    -- Spares an idle cluster a two-phase commit.
    PERFORM FROM outbox WHERE sink = ANY (unwanted) AND wallet_id BETWEEN low AND high LIMIT 1;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;
    -- Asks again in the statement's own snapshot, since a sink may have come meanwhile.
    DELETE FROM outbox
    WHERE sink = ANY (unwanted) AND wallet_id BETWEEN low AND high
        AND (sink > 0 OR NOT EXISTS (SELECT FROM sinks WHERE removed_at IS NULL));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END
$$;

-- Gives one parked event, or with nulls all of a sink's, a new set of attempts. Returns how many.
CREATE FUNCTION resend_parked(own integer, wallet uuid, parked bigint) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    changed bigint;
BEGIN
    PERFORM refresh_placements();
    IF wallet IS NULL THEN
        UPDATE outbox SET attempts = NULL, retry_at = NULL, refusal = NULL
        WHERE sink = own AND retry_at = 'infinity';
    ELSE
        UPDATE outbox SET attempts = NULL, retry_at = NULL, refusal = NULL
        WHERE sink = own AND retry_at = 'infinity' AND wallet_id = wallet AND sequence = parked;
    END IF;
    GET DIAGNOSTICS changed = ROW_COUNT;
    PERFORM confirm_placements();
    RETURN changed;
END
$$;

CREATE FUNCTION skip_parked(own integer, wallet uuid, parked bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
DECLARE
    skipped boolean;
BEGIN
    PERFORM refresh_placements();
    DELETE FROM outbox
    WHERE sink = own AND retry_at = 'infinity' AND wallet_id = wallet AND sequence = parked;
    skipped := FOUND;
    PERFORM confirm_placements();
    RETURN skipped;
END
$$;

REVOKE ALL ON FUNCTION load_events FROM public;
REVOKE ALL ON FUNCTION settle_outbox FROM public;
REVOKE ALL ON FUNCTION discard_unwanted FROM public;
REVOKE ALL ON FUNCTION resend_parked FROM public;
REVOKE ALL ON FUNCTION skip_parked FROM public;

GRANT EXECUTE ON FUNCTION load_events TO :"writer";
GRANT EXECUTE ON FUNCTION settle_outbox TO :"writer";
GRANT EXECUTE ON FUNCTION discard_unwanted TO :"writer";
GRANT EXECUTE ON FUNCTION resend_parked TO :"writer";
GRANT EXECUTE ON FUNCTION skip_parked TO :"writer";
GRANT SELECT ON outbox TO :"writer";
GRANT SELECT, INSERT, UPDATE ON sinks TO :"writer";
GRANT SELECT, INSERT, UPDATE, DELETE ON relays TO :"writer";
