-- The employee directory, and what has been ordered for an employee. Each function returns a JSON
-- array with one element for each element of its batch, in the same order.

-- Returns the wallet and the fingerprint of the first claim of each external id, or null if the CPF
-- belongs to another wallet. An employee who was listed before the ledger had a pseudonym key keeps
-- the unkeyed wallet id. A repeated claim locks the row that it finds, so that it too waits for a
-- standby (see await_standby).
CREATE OR REPLACE FUNCTION :"namespace".claim_employees(route uuid, batch json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '100ms'
AS $$
DECLARE
    claim record;
    first record;
    answers json[] := '{}';
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    FOR claim IN
        SELECT * FROM json_to_recordset(batch) AS (
            employer_id uuid, wallet_id uuid, unkeyed_id uuid, fingerprint uuid, cpf text,
            name text, external_id text)
    LOOP
        SELECT wallet_id, fingerprint INTO first FROM employee_directory
        WHERE employer_id = claim.employer_id AND wallet_id = claim.unkeyed_id FOR KEY SHARE;
        IF NOT FOUND THEN
            INSERT INTO employee_directory
            VALUES (
                claim.employer_id, claim.wallet_id, claim.fingerprint, claim.cpf, claim.name,
                claim.external_id)
            ON CONFLICT DO NOTHING
            RETURNING wallet_id, fingerprint INTO first;
        END IF;
        IF NOT FOUND THEN
            SELECT wallet_id, fingerprint INTO first FROM employee_directory
            WHERE employer_id = claim.employer_id AND wallet_id = claim.wallet_id FOR KEY SHARE;
        END IF;
        answers := array_append(answers, CASE WHEN FOUND THEN to_json(first) END);
    END LOOP;
    PERFORM confirm_placements();
    RETURN to_json(answers);
END
$$;
REVOKE ALL ON FUNCTION :"namespace".claim_employees FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".claim_employees TO :"writer";

-- For each employee, whether the wallet is in a funding page that is not yet credited.
CREATE OR REPLACE FUNCTION :"namespace".find_awaited_credits(route uuid, batch json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '100ms'
AS $$
DECLARE
    asked record;
    awaited uuid[] := '{}';
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    -- Each employer's pages are read once, however many of its wallets the batch has.
    FOR asked IN
        SELECT employer_id, array_agg(wallet_id) AS wallet_ids
        FROM json_to_recordset(batch) AS (employer_id uuid, wallet_id uuid)
        GROUP BY employer_id
    LOOP
        awaited := awaited || ARRAY(
            SELECT item FROM funding_pages, unnest(funding_pages.wallet_ids) AS item
            WHERE wallet_id = asked.employer_id AND credited_at IS NULL
            INTERSECT
            SELECT unnest(asked.wallet_ids));
    END LOOP;
    RETURN (
        SELECT json_agg((employee ->> 'wallet_id')::uuid = ANY (awaited) ORDER BY place)
        FROM json_array_elements(batch) WITH ORDINALITY AS employees (employee, place));
END
$$;
REVOKE ALL ON FUNCTION :"namespace".find_awaited_credits FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".find_awaited_credits TO :"writer";

-- For each wallet, whether an order or an admin has ever posted to it. It reads requests, because
-- events may be archived.
CREATE OR REPLACE FUNCTION :"namespace".find_past_credits(route uuid, batch json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '100ms'
AS $$
DECLARE
    id uuid;
    answers boolean[] := '{}';
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    FOR id IN SELECT json_array_elements_text(batch) LOOP
        PERFORM FROM requests WHERE wallet_id = id AND scope IN ('credit', 'adjustment') LIMIT 1;
        answers := answers || FOUND;
    END LOOP;
    RETURN to_json(answers);
END
$$;
REVOKE ALL ON FUNCTION :"namespace".find_past_credits FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".find_past_credits TO :"writer";
