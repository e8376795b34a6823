-- Each move and split that `bolso cluster` began.
CREATE TABLE shard_changes (
    started_at timestamptz PRIMARY KEY DEFAULT clock_timestamp(),
    done_at timestamptz,  -- Null while it runs, and if it was interrupted.
    pid integer NOT NULL DEFAULT pg_backend_pid(),
    kind text NOT NULL,
    shard_id bigint NOT NULL,
    low integer NOT NULL,
    high integer NOT NULL,
    source text NOT NULL,
    target text NOT NULL,
    parts jsonb,  -- Where a split's parts should end up. Null once they have.
    measured jsonb NOT NULL,  -- What the hash range from low to high held before the change.
    proof text  -- The result of the check after the change.
);
