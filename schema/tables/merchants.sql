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
CALL make_append_only('payouts');

ALTER TABLE payouts ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON payouts TO :"reader" USING (tenant_sees(NULL));
CREATE POLICY writer ON payouts TO :"writer" USING (TRUE);

-- What each merchant has earned since the last closed day. The worker keeps it up to date, so that
-- a balance need not read all events of the open day. This table and recent_span are only a cache:
-- a crash, a failover or a restore empties them, and the worker fills them again.
CREATE UNLOGGED TABLE recent_payables (
    account text COLLATE "C" PRIMARY KEY,
    payable numeric NOT NULL
) WITH (fillfactor = 50);

-- One row: the period that recent_payables covers. Those sums are used only while the last closed
-- day ends at `starts_at`.
CREATE UNLOGGED TABLE recent_span (
    starts_at timestamptz PRIMARY KEY,
    ends_at timestamptz NOT NULL
);
