-- Events that some sink has not yet taken. An event starts as one row with sink 0, which means all
-- sinks. The first sink to take it leaves a row for each of the others, so that no sink has to read
-- past another's backlog.
CREATE TABLE outbox (
    wallet_id uuid NOT NULL,
    sequence bigint NOT NULL,
    created_at timestamptz NOT NULL,
    sink integer NOT NULL DEFAULT 0,
    attempts integer,
    retry_at timestamptz,  -- The wallet's later events wait too. Infinity means parked.
    refusal text,
    traceparent text,
    PRIMARY KEY (sink, wallet_id, sequence)
) WITH (
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = FALSE  -- Truncating empty pages takes a lock that purchases would wait for.
);
CALL analyze_only('outbox', '{wallet_id, sink}');

-- The destinations of events. A removed sink keeps its row, so that its number is never used again.
CREATE TABLE sinks (
    sink integer PRIMARY KEY CHECK (sink > 0),
    registered_at timestamptz NOT NULL,
    removed_at timestamptz,
    name text NOT NULL,
    kind text NOT NULL,
    target text NOT NULL  -- Only shown to operators. It holds no secret.
);
CREATE UNIQUE INDEX sinks_by_name ON sinks (name) WHERE removed_at IS NULL;

-- The running relays, which divide the wallets among them.
CREATE TABLE relays (
    relay uuid PRIMARY KEY,
    seen_at timestamptz NOT NULL,
    sink integer NOT NULL,
    trouble text
);
