-- Each wallet's current state. It follows from the wallet's events, and is written in the same
-- transaction as they are.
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
    spending json NOT NULL,  -- Counters for limits, fraud rules and refunds.
    suspense json  -- Pairs of external id and centavos that wait for review. Null for none.
) WITH (fillfactor = 80);  -- Free space in each page lets an update leave the indexes alone.
CREATE INDEX wallets_in_suspense ON wallets (wallet_id) WHERE suspense IS NOT NULL;
CALL analyze_only('wallets', '{wallet_id, employer_id, kind, suspense}');

ALTER TABLE wallets ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON wallets TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY writer ON wallets TO :"writer" USING (TRUE);

-- A wallet's newest verified state in each month. Archiving a month advances its snapshot to the
-- month's last event and adds `turnover`, which replaces that month's legs in sums.
CREATE TABLE balance_snapshots (
    LIKE wallets,
    month date NOT NULL,
    taken_at timestamptz NOT NULL,
    turnover jsonb,  -- Debits and credits by account: {"bank": [1200, 0]}.
    PRIMARY KEY (wallet_id, month)
);

ALTER TABLE balance_snapshots ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON balance_snapshots TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY writer_reads ON balance_snapshots FOR SELECT TO :"writer" USING (TRUE);
CREATE POLICY writer ON balance_snapshots TO :"writer" USING (turnover IS NULL);
