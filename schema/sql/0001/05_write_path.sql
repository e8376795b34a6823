-- Every function here takes a batch, and one key of it as `route`, so that Citus runs the call on
-- the node that owns the batch. Each statement inside names one table and one key, which is the
-- only kind that Citus caches a plan for.

-- From 13.2.1 on, Citus leaks memory each time it reuses such a plan. Asked at run time and on the
-- node that does the work, so that an upgrade of Citus is safe with no step on our side.
CREATE FUNCTION plans_may_leak(citus_version text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN coalesce(citus_version !~ '^13\.(0\.[0-5]|1\.[01]|2\.0)$', false);

CREATE FUNCTION avoid_plan_leak() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF plans_may_leak(current_setting('citus.version', true))
        AND current_setting('bolso.cache_plans', true) IS DISTINCT FROM 'on'
    THEN
        PERFORM set_config('plan_cache_mode', 'force_custom_plan', true);
    END IF;
END
$$;

-- Reads wallets before their other rows. The other way round, a commit in between would hand us
-- a new version with old rows, and the version guard would accept what we decide from them.
CREATE FUNCTION load_wallets(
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
    FOR wanted IN
        SELECT * FROM json_to_recordset(request_keys) AS (wallet_id uuid, scope text, external_id text)
    LOOP
        SELECT * INTO request FROM requests
        WHERE wallet_id = wanted.wallet_id AND scope = wanted.scope AND external_id = wanted.external_id;
        IF FOUND THEN
            found_requests := found_requests || request;
        END IF;
    END LOOP;
    RETURN json_build_object(
        'now', clock_timestamp(), 'wallets', found_wallets, 'requests', found_requests,
        'program', newer_program(known_program::text::integer));
END
$$;

-- Returns once the shard takes writes, which it does not during the cutover of a move.
CREATE FUNCTION await_shard(route uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '500ms'
AS $$
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    UPDATE wallets SET version = version WHERE wallet_id = route AND version < 0;
END
$$;

-- For a wallet that keeps losing the race. An UPDATE, since FOR UPDATE does not hold off a move.
CREATE FUNCTION lock_wallet(route uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    PERFORM set_config('idle_in_transaction_session_timeout', '2s', true);
    -- In a transaction the call stays where it was sent, so the limit must follow the UPDATE.
    SET LOCAL citus.propagate_set_commands = 'local';
    SET LOCAL lock_timeout = '250ms';
    UPDATE wallets SET version = version WHERE wallet_id = route;
END
$$;

-- Stores what was decided, for each wallet whose version is still the one that was read.
-- Returns the other wallets, for which it stores nothing.
CREATE FUNCTION commit_wallets(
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
    w record;
    current_wallet uuid := route;
    e ledger_events;
    r requests;
    o funding_orders;
    p funding_pages;
    traced outbox;
    lost uuid[] := '{}';
    oldest timestamptz;
    newest timestamptz;
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    -- In id order, so that two batches can't deadlock.
    FOR w IN
        SELECT * FROM json_to_recordset(new_wallets) AS (
            wallet_id uuid, stored_version bigint, version bigint, updated_at timestamptz,
            employer_id uuid, kind text, name text, balances jsonb, cards jsonb, last_hash bytea,
            spending json, suspense json)
        ORDER BY wallet_id
    LOOP
        current_wallet := w.wallet_id;
        IF w.stored_version = 0 THEN
            INSERT INTO wallets (
                wallet_id, version, updated_at, employer_id, kind, name, balances, cards, last_hash,
                spending, suspense)
            VALUES (
                w.wallet_id, w.version, w.updated_at, w.employer_id, w.kind, w.name, w.balances,
                w.cards, w.last_hash, w.spending, w.suspense)
            ON CONFLICT DO NOTHING;
        ELSE
            UPDATE wallets
            SET version = w.version, updated_at = w.updated_at, balances = w.balances,
                cards = w.cards, last_hash = w.last_hash, spending = w.spending, suspense = w.suspense
            WHERE wallet_id = w.wallet_id AND version = w.stored_version;
        END IF;
        IF NOT FOUND THEN
            lost := lost || w.wallet_id;
        END IF;
    END LOOP;

    FOR e IN SELECT * FROM json_populate_recordset(NULL::ledger_events, new_events) LOOP
        CONTINUE WHEN e.wallet_id = ANY (lost);
        INSERT INTO ledger_events VALUES (
            e.wallet_id, e.sequence, e.created_at, e.amount, e.expires_at, e.employer_id,
            e.card_ref, e.fingerprint, e.program_version, e.hash_version, e.type, e.actor,
            e.correlation_id, e.scope, e.external_id, e.original_external_id, e.mcc, e.merchant_id,
            e.merchant_name, e.reason, e.hash, e.details, e.balances, e.leg_accounts, e.leg_amounts);
        INSERT INTO outbox VALUES (e.wallet_id, e.sequence, e.created_at);
        oldest := least(oldest, e.created_at);
        newest := greatest(newest, e.created_at);
    END LOOP;

    FOR r IN SELECT * FROM json_populate_recordset(NULL::requests, new_requests) LOOP
        CONTINUE WHEN r.wallet_id = ANY (lost);
        INSERT INTO requests VALUES (
            r.wallet_id, r.sequence, r.due_at, r.fingerprint, r.status, r.scope, r.external_id,
            r.body, r.position);
    END LOOP;

    -- Most batches have none of these, and even an empty loop takes time.
    IF changed_requests::text <> '[]' THEN
        FOR r IN SELECT * FROM json_populate_recordset(NULL::requests, changed_requests) LOOP
            CONTINUE WHEN r.wallet_id = ANY (lost);
            UPDATE requests
            SET sequence = r.sequence, due_at = r.due_at, fingerprint = r.fingerprint,
                status = r.status, body = r.body, position = r.position
            WHERE wallet_id = r.wallet_id AND scope = r.scope AND external_id = r.external_id;
        END LOOP;
    END IF;

    IF attachments::text <> '{}' THEN
        FOR o IN
            SELECT *
            FROM json_populate_recordset(NULL::funding_orders, attachments -> 'funding_orders')
        LOOP
            CONTINUE WHEN o.wallet_id = ANY (lost);
            INSERT INTO funding_orders VALUES (
                o.wallet_id, o.order_id, o.total, o.created_at, o.external_id, o.actor,
                o.correlation_id);
        END LOOP;

        FOR p IN
            SELECT *
            FROM json_populate_recordset(NULL::funding_pages, attachments -> 'funding_pages')
        LOOP
            CONTINUE WHEN p.wallet_id = ANY (lost);
            INSERT INTO funding_pages VALUES (
                p.wallet_id, p.order_id, p.total, p.due_at, NULL, p.first_item, p.wallet_ids,
                p.pockets, p.amounts);
        END LOOP;

        FOR traced IN SELECT * FROM json_populate_recordset(NULL::outbox, attachments -> 'outbox')
        LOOP
            CONTINUE WHEN traced.wallet_id = ANY (lost);
            UPDATE outbox SET traceparent = traced.traceparent
            WHERE sink = 0 AND wallet_id = traced.wallet_id AND sequence = traced.sequence;
        END LOOP;
    END IF;

    PERFORM confirm_placements();
    -- A report can wait out this bound and know that nothing will appear behind its cut-off.
    IF oldest < clock_timestamp() - interval '5 s' OR newest > clock_timestamp() + interval '5 s' THEN
        RAISE EXCEPTION 'an event is stamped more than 5 seconds from this node''s clock'
            USING ERRCODE = 'serialization_failure';
    END IF;
    RETURN to_json(lost);
EXCEPTION WHEN lock_not_available THEN
    -- Naming the wallet lets the rest of the batch go on at once.
    RAISE lock_not_available USING DETAIL = coalesce(r.wallet_id, e.wallet_id, current_wallet);
END
$$;
