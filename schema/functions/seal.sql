-- Moves the seal forward to the cut-off. It updates the row even when the value stays the same, so
-- that it waits for an earlier move of the seal that some node has not yet committed.
CREATE OR REPLACE FUNCTION seal_history(cut_off timestamptz) RETURNS void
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
REVOKE ALL ON FUNCTION seal_history FROM public;
GRANT EXECUTE ON FUNCTION seal_history TO :"writer";

CREATE OR REPLACE FUNCTION read_seal() RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    sealed timestamptz;
BEGIN
    SELECT sealed_before INTO STRICT sealed FROM seal WHERE id = 1;
    RETURN sealed;
END
$$;
