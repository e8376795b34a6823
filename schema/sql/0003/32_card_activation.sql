-- Whether the card was claimed as one that waits for activation. Its wallet has its present state.
-- `bolso repair` goes by this when it finishes a registration that was cut short.
ALTER TABLE card_directory ADD COLUMN starts_inactive boolean NOT NULL DEFAULT false;

-- The first wallet to claim a card keeps it. A claim with no wallet marks a stray.
CREATE OR REPLACE FUNCTION claim_cards(route uuid, batch json) RETURNS json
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
        INSERT INTO card_directory AS known
        VALUES (claim.card_ref, claim.wallet_id, claim.stray, claim.starts_inactive IS TRUE)
        ON CONFLICT (card_ref) DO UPDATE SET
            wallet_id = coalesce(known.wallet_id, excluded.wallet_id),
            starts_inactive = known.starts_inactive OR (
                excluded.starts_inactive
                AND coalesce(known.wallet_id = excluded.wallet_id, true))
        RETURNING * INTO card;
        cards := cards || card;
    END LOOP;
    PERFORM confirm_placements();
    RETURN to_json(cards);
END
$$;

-- For each employee of the batch, whether an order that is not yet fully credited names the wallet.
CREATE FUNCTION find_awaited_credits(route uuid, batch json) RETURNS json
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

-- For each wallet of the batch, whether an order or an admin has ever posted to it. Unlike events,
-- requests are never archived.
CREATE FUNCTION find_past_credits(route uuid, batch json) RETURNS json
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

REVOKE ALL ON FUNCTION find_awaited_credits, find_past_credits FROM public;
GRANT EXECUTE ON FUNCTION find_awaited_credits TO :"writer";
GRANT EXECUTE ON FUNCTION find_past_credits TO :"writer";
