-- The source of truth. The primary key cannot make `sequence` unique across partitions, so the
-- version guard in commit_wallets does that. functions/partitions.sql makes the partitions.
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
CALL make_append_only('ledger_events');

-- Finds a day's events in a month's partition, and adds almost no cost to a write.
CREATE INDEX ledger_events_by_time ON ledger_events USING brin (created_at)
WITH (autosummarize = on, pages_per_range = 32);

ALTER TABLE ledger_events ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON ledger_events TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY writer ON ledger_events TO :"writer" USING (TRUE);
