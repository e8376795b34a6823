-- These replace functions of 0002/02_write_path.sql, so that writes respect the seal.

-- Reads wallets before their other rows. The other way round, a commit in between would hand us
-- a new version with old rows, and the version guard would accept what we decide from them.
CREATE OR REPLACE FUNCTION load_wallets(
    route uuid, wallet_ids json, request_keys json, known_program json
) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '100ms'
AS $$
DECLARE
    id uuid;
    wanted record;
    wallet wallets;
    request requests;
    found_wallets wallets[] := '{}';
    found_requests requests[] := '{}';
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    FOR id IN SELECT json_array_elements_text(wallet_ids) LOOP
        SELECT * INTO wallet FROM wallets WHERE wallet_id = id;
        IF FOUND THEN
            found_wallets := found_wallets || wallet;
        END IF;
    END LOOP;
    IF request_keys::text <> '[]' THEN
        FOR wanted IN
            SELECT *
            FROM json_to_recordset(request_keys) AS (wallet_id uuid, scope text, external_id text)
        LOOP
            SELECT * INTO request FROM requests
            WHERE wallet_id = wanted.wallet_id AND scope = wanted.scope
                AND external_id = wanted.external_id;
            CONTINUE WHEN NOT FOUND;
            request.position := whole_position(request.body, request.position);
            request.body := whole_body(request.wallet_id, request.sequence, request.body);
            found_requests := found_requests || request;
        END LOOP;
    END IF;
    RETURN json_build_object(
        'now', clock_timestamp(), 'wallets', found_wallets, 'requests', found_requests,
        'program', newer_program(known_program::text::integer), 'sealed_before', read_seal());
END
$$;

DROP FUNCTION store_events;

-- Returns the bounds of their times. app/ledger/stamps.py says why an event can have two.
CREATE FUNCTION store_events(
    new_events json,
    lost uuid[],
    OUT first_stamp timestamptz,
    OUT first_decided timestamptz,
    OUT last_decided timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    e ledger_events;
    decided timestamptz;
BEGIN
    FOR e IN SELECT * FROM json_populate_recordset(NULL::ledger_events, new_events) LOOP
        CONTINUE WHEN e.wallet_id = ANY (lost);
        INSERT INTO ledger_events VALUES (
            e.wallet_id, e.sequence, e.created_at, e.amount, e.expires_at, e.employer_id,
            e.card_ref, e.fingerprint, e.program_version, e.hash_version, e.type, e.actor,
            e.correlation_id, e.scope, e.external_id, e.original_external_id, e.mcc, e.merchant_id,
            e.merchant_name, e.reason, e.hash, e.details, e.balances, e.leg_accounts, e.leg_amounts);
        INSERT INTO outbox VALUES (e.wallet_id, e.sequence, e.created_at);
        decided := coalesce((e.details ->> 'decided_at')::timestamptz, e.created_at);
        first_stamp := least(first_stamp, e.created_at);
        first_decided := least(first_decided, decided);
        last_decided := greatest(last_decided, decided);
    END LOOP;
END
$$;

-- It reads only the catalog, so it needs no other node.
CREATE FUNCTION has_partition(instant timestamptz, zone text) RETURNS boolean
LANGUAGE sql STABLE
AS $$
    SELECT EXISTS (
        SELECT FROM pg_inherits
        WHERE inhrelid = to_regclass(
            'public.ledger_events_' || to_char(instant AT TIME ZONE zone, 'YYYY_MM')))
$$;

-- PostgreSQL reports a missing partition as it does a broken constraint.
CREATE FUNCTION require_partitions(new_events json) RETURNS void LANGUAGE plpgsql AS $$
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

REVOKE ALL ON FUNCTION store_events, require_partitions FROM public;

-- Stores what was decided, for each wallet whose version is still the one that was read.
-- Returns the other wallets, for which it stores nothing. If a new request turns out to have a row
-- already, it stores nothing at all and returns null.
CREATE OR REPLACE FUNCTION commit_wallets(
    route uuid,
    new_wallets json,
    new_events json,
    new_requests json,
    changed_requests json,
    attachments json
) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '50ms'
SET enable_seqscan = off  -- Or a plan made while the outbox was empty would outlive that.
AS $$
DECLARE
    lost uuid[];
    times record;
    sealed timestamptz;
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    lost := store_wallets(new_wallets);
    times := store_events(new_events, lost);
    PERFORM store_requests(new_requests, changed_requests, lost);
    IF attachments::text <> '{}' THEN
        PERFORM store_attachments(attachments, lost);
    END IF;
    PERFORM confirm_placements();
    -- After the writes. Whoever moves the seal then waits for each transaction that has written,
    -- so this one either sees the new seal or is waited for.
    sealed := read_seal();
    IF times.first_stamp < sealed THEN
        RAISE serialization_failure USING MESSAGE = 'an event is stamped behind the seal';
    END IF;
    IF times.first_decided < clock_timestamp() - interval '5 s'
        OR times.last_decided > greatest(clock_timestamp(), sealed) + interval '5 s'
    THEN
        RAISE serialization_failure
            USING MESSAGE = 'an event was decided more than 5 seconds from this node''s clock';
    END IF;
    RETURN to_json(lost);
EXCEPTION
    WHEN unique_violation THEN
        RETURN NULL;
    WHEN check_violation THEN
        PERFORM require_partitions(new_events);
        RAISE;
END
$$;
