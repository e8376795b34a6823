-- Each closed business day, with the digest that covers it and all days before it.
CREATE TABLE closed_days (
    day date PRIMARY KEY,
    ends_at timestamptz NOT NULL,
    closed_at timestamptz NOT NULL DEFAULT now(),
    events bigint NOT NULL,
    chains text NOT NULL,  -- A hash of the last event of each wallet that had one that day.
    digest text NOT NULL
);
CALL make_append_only('closed_days');

ALTER TABLE closed_days ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON closed_days TO :"reader" USING (tenant_sees(NULL));
CREATE POLICY writer ON closed_days TO :"writer" USING (TRUE);

-- Each closed day's debits and credits, by account and event type.
CREATE TABLE day_totals (
    day date NOT NULL,
    debits bigint NOT NULL,
    credits bigint NOT NULL,
    account text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    PRIMARY KEY (day, account, type)
);
CREATE INDEX day_totals_by_account ON day_totals (account, day);
CALL make_append_only('day_totals');

ALTER TABLE day_totals ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON day_totals TO :"reader" USING (tenant_sees(NULL));
CREATE POLICY writer ON day_totals TO :"writer" USING (TRUE);

-- The sums of day_totals, so that reading a balance does not get slower as days are added.
CREATE TABLE closed_totals (
    debits numeric NOT NULL,
    credits numeric NOT NULL,
    account text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    PRIMARY KEY (account, type)
);

ALTER TABLE closed_totals ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON closed_totals TO :"reader" USING (tenant_sees(NULL));
CREATE POLICY writer ON closed_totals TO :"writer" USING (TRUE);

-- The archived months, which are always the ledger's oldest. Once a month is listed here, its
-- partition is no longer read.
CREATE TABLE archived_months (
    month date PRIMARY KEY,
    ends_at timestamptz NOT NULL,
    archived_at timestamptz NOT NULL DEFAULT now(),
    events bigint NOT NULL,
    file text NOT NULL,
    sha256 text NOT NULL
);

-- Each full run of `bolso verify`.
CREATE TABLE verifications (
    finished_at timestamptz PRIMARY KEY DEFAULT clock_timestamp(),
    events bigint NOT NULL,
    faults bigint NOT NULL
);
