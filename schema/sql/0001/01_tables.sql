-- One row: what holds for the whole ledger.
CREATE TABLE ledger (
    ledger_id uuid PRIMARY KEY,
    time_zone text NOT NULL,
    writer_role text NOT NULL,
    reader_role text NOT NULL
);

-- A leg's amount is positive for a debit and negative for a credit.
CREATE FUNCTION legs_balance(accounts text[], amounts bigint[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    amount bigint;
    total bigint := 0;
BEGIN
    IF array_dims(accounts) IS DISTINCT FROM array_dims(amounts) THEN
        RETURN false;
    END IF;
    FOREACH amount IN ARRAY amounts LOOP
        total := total + nullif(amount, 0);
    END LOOP;
    RETURN coalesce(total = 0 AND array_position(accounts, NULL) IS NULL, false);
END
$$;

-- Centavos by name: {"meal": 1200, "meal:held": 300}. A zero balance is left out.
CREATE DOMAIN balances AS jsonb CONSTRAINT balances_not_negative CHECK (
    jsonb_typeof(value) = 'object' AND NOT value @? 'strict $.* ? (@ < 0 || @.type() != "number")'
);

-- Statistics on JSON, text and hashes cost a busy node time, and no plan uses them.
CREATE PROCEDURE analyze_only(busy regclass, wanted name[]) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (
        SELECT format('ALTER TABLE %s ', busy)
            || string_agg(
                format('ALTER %I SET STATISTICS %s', attname, (attname = ANY (wanted))::integer * 10),
                ', ')
        FROM pg_attribute
        WHERE attrelid = busy AND attnum > 0 AND NOT attisdropped);
END
$$;

-- The projection of a wallet's events, written in the same transaction as they are.
CREATE TABLE wallets (
    wallet_id uuid PRIMARY KEY,
    version bigint NOT NULL,
    updated_at timestamptz NOT NULL,
    employer_id uuid,
    kind text NOT NULL,
    name text,
    balances balances NOT NULL,
    cards jsonb NOT NULL,
    last_hash bytea NOT NULL,
    spending json NOT NULL,  -- What limits, fraud rules and refunds are measured against.
    suspense json  -- Pairs of external id and centavos that wait for review. Null for none.
) WITH (fillfactor = 80);  -- Room on the page lets an update leave the index alone.
CREATE INDEX wallets_in_suspense ON wallets (wallet_id) WHERE suspense IS NOT NULL;
CALL analyze_only('wallets', '{wallet_id, employer_id, kind, suspense}');

-- The source of truth. The key can't make the sequence unique across partitions;
-- the version guard in commit_wallets does.
CREATE TABLE ledger_events (
    wallet_id uuid NOT NULL,
    sequence bigint NOT NULL,
    created_at timestamptz NOT NULL,
    amount bigint,
    expires_at timestamptz,
    employer_id uuid,
    card_ref uuid,
    fingerprint uuid,
    program_version integer NOT NULL,
    hash_version smallint NOT NULL,
    type text NOT NULL,
    actor text NOT NULL,
    correlation_id text NOT NULL,
    scope text,
    external_id text,
    original_external_id text,
    mcc text,
    merchant_id text,
    merchant_name text,
    reason text,
    hash bytea NOT NULL,
    details jsonb,
    balances balances NOT NULL,
    leg_accounts text[] NOT NULL,
    leg_amounts bigint[] NOT NULL,
    PRIMARY KEY (wallet_id, sequence, created_at),
    CONSTRAINT legs_sum_to_zero CHECK (legs_balance(leg_accounts, leg_amounts))
) PARTITION BY RANGE (created_at);

-- The first answer to each external id. Not partitioned: its key is unique across months.
-- A purchase's position shares the row of its first authorization, which so costs no second
-- statement. If a follow-up comes first, the row has a position and no answer yet.
CREATE TABLE requests (
    wallet_id uuid NOT NULL,
    sequence bigint,
    due_at timestamptz,  -- When the worker has something to do about the position.
    fingerprint uuid,
    status smallint,
    scope text COLLATE "C" NOT NULL,
    external_id text COLLATE "C" NOT NULL,
    body text,
    position json,
    PRIMARY KEY (wallet_id, scope, external_id),
    CONSTRAINT answer_is_whole CHECK (num_nulls(sequence, fingerprint, status, body) IN (0, 4))
);
CREATE INDEX requests_due ON requests (due_at) WHERE due_at IS NOT NULL;
CALL analyze_only('requests', '{wallet_id, scope, due_at}');

-- Events that some sink has not yet taken. An event starts as one row, for sink 0: all of them.
-- The first sink to take it leaves a row for each of the others, so that none has to read past
-- the backlog of another.
CREATE TABLE outbox (
    wallet_id uuid NOT NULL,
    sequence bigint NOT NULL,
    created_at timestamptz NOT NULL,
    sink integer NOT NULL DEFAULT 0,
    attempts integer,
    retry_at timestamptz,  -- The wallet's later events wait too. Infinity if it is parked.
    refusal text,
    traceparent text,
    PRIMARY KEY (sink, wallet_id, sequence)
) WITH (
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = FALSE  -- Giving pages back takes a lock that purchases would wait for.
);
CALL analyze_only('outbox', '{wallet_id, sink}');

-- Orders and their items live in the employer's wallet.
CREATE TABLE funding_orders (
    wallet_id uuid NOT NULL,
    order_id uuid NOT NULL,
    total bigint NOT NULL CHECK (total > 0),
    created_at timestamptz NOT NULL,
    external_id text NOT NULL,
    actor text NOT NULL,
    correlation_id text NOT NULL,
    PRIMARY KEY (wallet_id, order_id)
);
CREATE INDEX funding_orders_by_time ON funding_orders (wallet_id, created_at, order_id);

-- A page of an order's items, as parallel arrays: the unit that a worker takes and finishes.
CREATE TABLE funding_pages (
    wallet_id uuid NOT NULL,
    order_id uuid NOT NULL,
    total bigint NOT NULL,
    due_at timestamptz NOT NULL,
    credited_at timestamptz,
    first_item integer NOT NULL,
    wallet_ids uuid[] NOT NULL,
    pockets text[] NOT NULL,
    amounts bigint[] NOT NULL,
    PRIMARY KEY (wallet_id, order_id, first_item)
);
CREATE INDEX funding_pages_due ON funding_pages (due_at) WHERE credited_at IS NULL;

-- A card, by the hash of its token. One that was used before it was registered is a stray: those
-- messages are kept in a wallet whose id is the card_ref, and wallet_id is null until registration.
CREATE TABLE card_directory (
    card_ref uuid PRIMARY KEY,
    wallet_id uuid,
    stray boolean NOT NULL
);

-- The only place that holds a cardholder's name and CPF.
CREATE TABLE employee_directory (
    employer_id uuid NOT NULL,
    wallet_id uuid NOT NULL,
    fingerprint uuid NOT NULL,
    cpf text COLLATE "C" NOT NULL,
    name text NOT NULL,
    external_id text NOT NULL,
    PRIMARY KEY (employer_id, cpf),
    UNIQUE (employer_id, wallet_id)
);
