-- The first answer to each external id. The table is not partitioned, because its key must be
-- unique across months. A purchase's position is kept in the row of its first authorization, which
-- saves a statement. If a follow-up arrives first, the row has a position and no answer yet. Most
-- rows are compact rows: see functions/compact_rows.sql.
CREATE TABLE requests (
    wallet_id uuid NOT NULL,
    sequence bigint,
    due_at timestamptz,  -- When the worker must act on the position, such as to release a hold.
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

-- A position may change. An answer may be filled in once, and never changes after that.
CREATE TRIGGER no_change BEFORE UPDATE ON requests
FOR EACH ROW WHEN (
    (old.wallet_id, old.scope, old.external_id) != (new.wallet_id, new.scope, new.external_id)
    OR old.status IS NOT NULL AND (old.sequence, old.fingerprint, old.status, old.body)
    IS DISTINCT FROM (new.sequence, new.fingerprint, new.status, new.body)
) EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_removal BEFORE DELETE ON requests FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON requests EXECUTE FUNCTION refuse_change();

ALTER TABLE requests ENABLE ROW LEVEL SECURITY;
CREATE POLICY writer ON requests TO :"writer" USING (TRUE);
