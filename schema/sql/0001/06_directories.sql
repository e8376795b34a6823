-- Each function answers with one element for each of its batch, in the same order.

CREATE FUNCTION find_cards(route uuid, batch json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '100ms'
AS $$
DECLARE
    ref uuid;
    card card_directory;
    cards json[] := '{}';
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    FOR ref IN SELECT json_array_elements_text(batch) LOOP
        SELECT * INTO card FROM card_directory WHERE card_ref = ref;
        cards := array_append(cards, CASE WHEN FOUND THEN to_json(card) END);
    END LOOP;
    RETURN to_json(cards);
END
$$;

-- The first wallet to claim a card keeps it. A claim with no wallet marks a stray.
CREATE FUNCTION claim_cards(route uuid, batch json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '100ms'
AS $$
DECLARE
    claim card_directory;
    card card_directory;
    cards card_directory[] := '{}';
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    FOR claim IN SELECT * FROM json_populate_recordset(NULL::card_directory, batch) LOOP
        INSERT INTO card_directory AS known VALUES (claim.card_ref, claim.wallet_id, claim.stray)
        ON CONFLICT (card_ref) DO UPDATE SET wallet_id = coalesce(known.wallet_id, excluded.wallet_id)
        RETURNING * INTO card;
        cards := cards || card;
    END LOOP;
    PERFORM confirm_placements();
    RETURN to_json(cards);
END
$$;

-- Answers with the fingerprint that the wallet was first claimed with, or with null if the CPF
-- belongs to another wallet.
CREATE FUNCTION claim_employees(route uuid, batch json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '100ms'
AS $$
DECLARE
    claim employee_directory;
    fingerprints uuid[] := '{}';
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    FOR claim IN SELECT * FROM json_populate_recordset(NULL::employee_directory, batch) LOOP
        INSERT INTO employee_directory
        VALUES (
            claim.employer_id, claim.wallet_id, claim.fingerprint, claim.cpf, claim.name,
            claim.external_id)
        ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            SELECT fingerprint INTO claim.fingerprint FROM employee_directory
            WHERE employer_id = claim.employer_id AND wallet_id = claim.wallet_id;
        END IF;
        fingerprints := array_append(fingerprints, claim.fingerprint);
    END LOOP;
    PERFORM confirm_placements();
    RETURN to_json(fingerprints);
END
$$;
