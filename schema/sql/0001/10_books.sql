-- Finds a day's events in a month's partition, and costs a write almost nothing.
CREATE INDEX ledger_events_by_time ON ledger_events USING brin (created_at)
WITH (autosummarize = on, pages_per_range = 32);

-- A wallet's newest verified state in each month. Archiving the month moves it to the month's last
-- event and adds `turnover`, which then stands in for that month's legs.
CREATE TABLE balance_snapshots (
    LIKE wallets,
    month date NOT NULL,
    taken_at timestamptz NOT NULL,
    turnover jsonb,  -- Debits and credits by account: {"bank": [1200, 0]}.
    PRIMARY KEY (wallet_id, month)
);

-- Always the ledger's oldest months. Once one is here, its partition is no longer read.
CREATE TABLE archived_months (
    month date PRIMARY KEY,
    ends_at timestamptz NOT NULL,
    archived_at timestamptz NOT NULL DEFAULT now(),
    events bigint NOT NULL,
    file text NOT NULL,
    sha256 text NOT NULL
);

-- The rest stays on the coordinator.

CREATE TABLE closed_days (
    day date PRIMARY KEY,
    ends_at timestamptz NOT NULL,
    closed_at timestamptz NOT NULL DEFAULT now(),
    events bigint NOT NULL,
    chains text NOT NULL,  -- A hash of the last event of each wallet that had one that day.
    digest text NOT NULL
);

CREATE TABLE day_totals (
    day date NOT NULL,
    debits bigint NOT NULL,
    credits bigint NOT NULL,
    account text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    PRIMARY KEY (day, account, type)
);
CREATE INDEX day_totals_by_account ON day_totals (account, day);

-- The sums of day_totals, so that a balance takes no longer as days pile up.
CREATE TABLE closed_totals (
    debits numeric NOT NULL,
    credits numeric NOT NULL,
    account text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    PRIMARY KEY (account, type)
);

-- What the bank is to pay: a row for each `settlement` event.
CREATE TABLE payouts (
    settlement_id uuid NOT NULL,
    sequence bigint NOT NULL,
    created_at timestamptz NOT NULL,
    gross bigint NOT NULL CHECK (gross > 0),
    fee bigint NOT NULL CHECK (fee >= 0),
    net bigint NOT NULL CHECK (net = gross - fee),
    pay_by date NOT NULL,
    merchant_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (settlement_id, merchant_id),
    UNIQUE (merchant_id, sequence)
);
CREATE INDEX payouts_by_time ON payouts (created_at);

-- Each full run of `bolso verify`.
CREATE TABLE verifications (
    finished_at timestamptz PRIMARY KEY DEFAULT clock_timestamp(),
    events bigint NOT NULL,
    faults bigint NOT NULL
);

CALL keep_as_history('closed_days');
CALL keep_as_history('day_totals');
CALL keep_as_history('payouts');

GRANT SELECT ON
balance_snapshots, archived_months, closed_days, day_totals, closed_totals, payouts, verifications
TO :"reader", :"writer";
GRANT INSERT ON closed_days, day_totals, payouts, verifications TO :"writer";
GRANT INSERT, UPDATE ON balance_snapshots, closed_totals TO :"writer";

ALTER TABLE balance_snapshots ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON balance_snapshots TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY writer_reads ON balance_snapshots FOR SELECT TO :"writer" USING (true);
CREATE POLICY writer ON balance_snapshots TO :"writer" USING (turnover IS null);

ALTER TABLE closed_days ENABLE ROW LEVEL SECURITY;
ALTER TABLE day_totals ENABLE ROW LEVEL SECURITY;
ALTER TABLE closed_totals ENABLE ROW LEVEL SECURITY;
ALTER TABLE payouts ENABLE ROW LEVEL SECURITY;

CREATE POLICY tenant ON closed_days TO :"reader" USING (tenant_sees(null));
CREATE POLICY tenant ON day_totals TO :"reader" USING (tenant_sees(null));
CREATE POLICY tenant ON closed_totals TO :"reader" USING (tenant_sees(null));
CREATE POLICY tenant ON payouts TO :"reader" USING (tenant_sees(null));

CREATE POLICY writer ON closed_days TO :"writer" USING (true);
CREATE POLICY writer ON day_totals TO :"writer" USING (true);
CREATE POLICY writer ON closed_totals TO :"writer" USING (true);
CREATE POLICY writer ON payouts TO :"writer" USING (true);
