-- Every write loads a batch of wallets with load_wallets, decides in Python, and stores the result
-- with commit_wallets.
--
-- `route` is any one wallet id of the batch. Citus runs the call on the node that has that wallet.
-- Each statement inside names one table and one key, because Citus caches plans only for such
-- statements.

-- Reads the wallets first and their requests second. In the other order, a commit between the two
-- reads would give a new version with old requests, and the version guard would accept a decision
-- made from stale rows.
CREATE OR REPLACE FUNCTION :"namespace".load_wallets(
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
REVOKE ALL ON FUNCTION :"namespace".load_wallets FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".load_wallets TO :"writer";

-- Stores what was decided, for each wallet whose version is still the one that was read. Returns
-- the ids of the other wallets, for which it stores nothing. If a new request already has a row, it
-- stores nothing at all and returns null.
CREATE OR REPLACE FUNCTION :"namespace".commit_wallets(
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
-- Without this, a sequential scan planned for an empty outbox would stay cached as it grows.
SET enable_seqscan = off
AS $$
DECLARE
    lost uuid[];
    in_bulk boolean := false;
    times record;
    sealed timestamptz;
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    lost := store_wallets(new_wallets);
    IF current_setting('plan_cache_mode') = 'force_custom_plan' THEN
        in_bulk := store_in_bulk(new_events, new_requests, lost);
    END IF;
    times := store_events(new_events, lost, in_bulk);
    PERFORM store_requests(
        CASE WHEN in_bulk THEN '[]' ELSE new_requests END, changed_requests, lost);
    IF attachments::text <> '{}' THEN
        PERFORM store_attachments(attachments, lost);
    END IF;
    PERFORM confirm_placements();
    -- The seal is read after the writes. Whoever moves the seal waits for every transaction that
    -- has written, so this transaction either sees the new seal or is waited for.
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
REVOKE ALL ON FUNCTION :"namespace".commit_wallets FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".commit_wallets TO :"writer";

-- The functions below are the steps of commit_wallets. They are separate for speed too: Citus goes
-- through all of a function's variables for each statement. The service may not call them itself.
-- `bolso load breadth` does, as the owner, to give its ledger a history.

-- Returns the wallets that no longer have the version that was read.
CREATE OR REPLACE FUNCTION store_wallets(new_wallets json) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    w record;
    lost uuid[] := '{}';
BEGIN
    -- All batches lock wallets in the same order, so two batches cannot deadlock. Ordering by hash
    -- keeps each shard's rows together. `balances` gets its domain type here, because Citus would
    -- otherwise check it twice.
    FOR w IN
        SELECT * FROM json_to_recordset(new_wallets) AS (
            wallet_id uuid, stored_version bigint, version bigint, updated_at timestamptz,
            employer_id uuid, kind text, name text, balances balances, cards jsonb,
            last_hash bytea, spending json, suspense json)
        ORDER BY uuid_hash(wallet_id), wallet_id
    LOOP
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
                cards = w.cards, last_hash = w.last_hash, spending = w.spending,
                suspense = w.suspense, name = w.name
            WHERE wallet_id = w.wallet_id AND version = w.stored_version;
        END IF;
        IF NOT FOUND THEN
            lost := lost || w.wallet_id;
        END IF;
    END LOOP;
    RETURN lost;
EXCEPTION WHEN lock_not_available THEN
    -- The caller sets the named wallet aside, and retries the rest of the batch at once.
    RAISE lock_not_available USING DETAIL = w.wallet_id;
END
$$;
REVOKE ALL ON FUNCTION store_wallets FROM public;

-- Where no plan is cached, one INSERT for each table costs far less than one for each row. Returns
-- false if it has stored nothing, and left the rows to the functions below.
--
-- Citus locks every shard of a table for such an INSERT. So it is not used with many shards, and it
-- gives way at once to a cutover, which must stall only the wallets of its own shard.
CREATE OR REPLACE FUNCTION store_in_bulk(new_events json, new_requests json, lost uuid[])
RETURNS boolean
LANGUAGE plpgsql
SET lock_timeout = '2ms'
AS $$
BEGIN
    IF json_array_length(new_events) < 8 OR to_regclass('pg_catalog.pg_dist_shard') IS NULL THEN
        RETURN false;
    END IF;
    IF (SELECT count(*) FROM pg_dist_shard WHERE logicalrelid = 'wallets'::regclass) > 128 THEN
        RETURN false;
    END IF;
    INSERT INTO ledger_events
    SELECT * FROM json_populate_recordset(NULL::ledger_events, new_events)
    WHERE wallet_id <> ALL (lost);
    INSERT INTO outbox
    SELECT wallet_id, sequence, created_at FROM json_populate_recordset(NULL::outbox, new_events)
    WHERE wallet_id <> ALL (lost);
    INSERT INTO requests
    SELECT * FROM json_populate_recordset(NULL::requests, new_requests)
    WHERE wallet_id <> ALL (lost);
    RETURN true;
-- If another node refuses a row, Citus reports an internal error. A single INSERT gets the real one.
EXCEPTION WHEN lock_not_available OR internal_error THEN
    RETURN false;
END
$$;
REVOKE ALL ON FUNCTION store_in_bulk FROM public;

-- Also queues each event in the outbox. Returns the earliest `created_at`, and the earliest and
-- latest time of decision. app/ledger/stamps.py says when an event's two times differ.
CREATE OR REPLACE FUNCTION store_events(
    new_events json,
    lost uuid[],
    already_stored boolean DEFAULT false,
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
        decided := coalesce((e.details ->> 'decided_at')::timestamptz, e.created_at);
        first_stamp := least(first_stamp, e.created_at);
        first_decided := least(first_decided, decided);
        last_decided := greatest(last_decided, decided);
        CONTINUE WHEN already_stored;
        INSERT INTO ledger_events VALUES (
            e.wallet_id, e.sequence, e.created_at, e.amount, e.expires_at, e.employer_id,
            e.card_ref, e.fingerprint, e.program_version, e.hash_version, e.type, e.actor,
            e.correlation_id, e.scope, e.external_id, e.original_external_id, e.mcc, e.merchant_id,
            e.merchant_name, e.reason, e.hash, e.details, e.balances, e.leg_accounts,
            e.leg_amounts);
        INSERT INTO outbox VALUES (e.wallet_id, e.sequence, e.created_at);
    END LOOP;
END
$$;
REVOKE ALL ON FUNCTION store_events FROM public;

CREATE OR REPLACE FUNCTION store_requests(new_requests json, changed_requests json, lost uuid[])
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    r requests;
BEGIN
    FOR r IN SELECT * FROM json_populate_recordset(NULL::requests, new_requests) LOOP
        CONTINUE WHEN r.wallet_id = ANY (lost);
        INSERT INTO requests VALUES (
            r.wallet_id, r.sequence, r.due_at, r.fingerprint, r.status, r.scope, r.external_id,
            r.body, r.position);
    END LOOP;
    -- Most batches change no request, and even an empty loop takes time.
    IF changed_requests::text = '[]' THEN
        RETURN;
    END IF;
    FOR r IN SELECT * FROM json_populate_recordset(NULL::requests, changed_requests) LOOP
        CONTINUE WHEN r.wallet_id = ANY (lost);
        -- A stored body is kept, so a compact row stays compact.
        UPDATE requests
        SET sequence = r.sequence, due_at = r.due_at, fingerprint = r.fingerprint,
            status = r.status, body = coalesce(body, r.body), position = r.position
        WHERE wallet_id = r.wallet_id AND scope = r.scope AND external_id = r.external_id;
    END LOOP;
END
$$;
REVOKE ALL ON FUNCTION store_requests FROM public;

-- Stores the rows that only some commands have: employers, funding orders, their pages, trace ids.
CREATE OR REPLACE FUNCTION store_attachments(attachments json, lost uuid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    e employer_directory;
    o funding_orders;
    p funding_pages;
    traced outbox;
BEGIN
    FOR e IN
        SELECT * FROM json_populate_recordset(
            NULL::employer_directory, attachments -> 'employer_directory')
    LOOP
        CONTINUE WHEN e.wallet_id = ANY (lost);
        INSERT INTO employer_directory VALUES (e.wallet_id, e.external_id, e.cnpj);
    END LOOP;

    FOR o IN
        SELECT * FROM json_populate_recordset(NULL::funding_orders, attachments -> 'funding_orders')
    LOOP
        CONTINUE WHEN o.wallet_id = ANY (lost);
        INSERT INTO funding_orders VALUES (
            o.wallet_id, o.order_id, o.total, o.created_at, o.external_id, o.actor,
            o.correlation_id);
    END LOOP;

    FOR p IN
        SELECT * FROM json_populate_recordset(NULL::funding_pages, attachments -> 'funding_pages')
    LOOP
        CONTINUE WHEN p.wallet_id = ANY (lost);
        INSERT INTO funding_pages VALUES (
            p.wallet_id, p.order_id, p.total, p.due_at, NULL, p.first_item, p.wallet_ids,
            p.pockets, p.amounts);
    END LOOP;

    FOR traced IN SELECT * FROM json_populate_recordset(NULL::outbox, attachments -> 'outbox') LOOP
        CONTINUE WHEN traced.wallet_id = ANY (lost);
        UPDATE outbox SET traceparent = traced.traceparent
        WHERE sink = 0 AND wallet_id = traced.wallet_id AND sequence = traced.sequence;
    END LOOP;
END
$$;
REVOKE ALL ON FUNCTION store_attachments FROM public;
