-- One row: no event can be stamped before this instant any more. Whatever sums up history, such as
-- a day's close or a settlement, first moves it to its cut-off.
CREATE TABLE seal (
    id integer PRIMARY KEY CHECK (id = 1),
    sealed_before timestamptz NOT NULL
);

-- The id is that of the wallet which keeps the settlements.
INSERT INTO seal
SELECT
    1 AS id,
    greatest('epoch', max((requests.position ->> 'until')::timestamptz)) AS sealed_before
FROM requests
WHERE
    requests.wallet_id = 'a75c433a-b2ae-8daf-8b03-2d38bf64e02f'
    AND requests.scope = 'settlement_run';
UPDATE seal
SET sealed_before = greatest(sealed_before, (SELECT max(days.ends_at) FROM closed_days AS days));
-- No seal protected these sums. The worker makes them again.
DELETE FROM recent_span;

-- It writes even if nothing changes, so that it waits for a node that has yet to commit the same.
CREATE FUNCTION seal_history(cut_off timestamptz) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
AS $$
BEGIN
    IF cut_off > clock_timestamp() THEN
        RAISE serialization_failure USING MESSAGE = 'the cut-off is ahead of this node''s clock';
    END IF;
    UPDATE seal SET sealed_before = greatest(sealed_before, cut_off) WHERE id = 1;
END
$$;

CREATE FUNCTION read_seal() RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    sealed timestamptz;
BEGIN
    SELECT sealed_before INTO STRICT sealed FROM seal WHERE id = 1;
    RETURN sealed;
END
$$;

REVOKE ALL ON FUNCTION seal_history FROM public;
GRANT EXECUTE ON FUNCTION seal_history TO :"writer";
GRANT SELECT ON seal TO :"writer";
