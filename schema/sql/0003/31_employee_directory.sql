-- Answers with the wallet that the external id was first claimed for, and that claim's fingerprint,
-- or with null if the CPF belongs to another wallet. An employee who was listed before the ledger
-- had a key keeps the id of that time. A repeat locks the row that it finds, and so waits for a
-- standby too.
CREATE OR REPLACE FUNCTION claim_employees(route uuid, batch json) RETURNS json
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
