-- The card directory and its copies. Each function returns a JSON array with one element for each
-- element of its batch, in the same order.

-- Returns each card's row, or null for an unknown card.
CREATE OR REPLACE FUNCTION :"namespace".find_cards(route uuid, batch json) RETURNS json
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
REVOKE ALL ON FUNCTION :"namespace".find_cards FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".find_cards TO :"writer";

-- Returns each card's row after the claim. The first wallet to claim a card keeps it. A claim with
-- no wallet marks the card as a stray.
CREATE OR REPLACE FUNCTION :"namespace".claim_cards(route uuid, batch json) RETURNS json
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
REVOKE ALL ON FUNCTION :"namespace".claim_cards FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".claim_cards TO :"writer";

-- Stores each card's copy on the node of its wallet. Every element of the result is null.
CREATE OR REPLACE FUNCTION :"namespace".copy_cards(route uuid, batch json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '100ms'
AS $$
DECLARE
    card card_copies;
BEGIN
    PERFORM refresh_placements(), avoid_plan_leak();
    FOR card IN SELECT * FROM json_populate_recordset(NULL::card_copies, batch) LOOP
        INSERT INTO card_copies VALUES (card.card_ref, card.wallet_id) ON CONFLICT DO NOTHING;
    END LOOP;
    PERFORM confirm_placements();
    RETURN to_json(array_fill(NULL::integer, ARRAY[json_array_length(batch)]));
END
$$;
REVOKE ALL ON FUNCTION :"namespace".copy_cards FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".copy_cards TO :"writer";

-- Like find_cards, but reads only the copies on the node of `route`, so it works while other nodes
-- are down.
CREATE OR REPLACE FUNCTION :"namespace".find_card_copies(route uuid, batch json) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp
SET lock_timeout = '100ms'
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    refs uuid[] := ARRAY(SELECT json_array_elements_text(batch)::uuid);
    cards json;
BEGIN
    EXECUTE format($query$
        WITH copies AS MATERIALIZED (
            SELECT card_ref, min(wallet_id::text) AS wallet_id, false AS stray
            FROM %s WHERE card_ref = ANY ($1)
            -- The loss of a region can leave copies for two wallets. Then neither is trusted.
            GROUP BY card_ref HAVING count(DISTINCT wallet_id) = 1)
        SELECT json_agg(to_json(copies) ORDER BY place)
        FROM unnest($1) WITH ORDINALITY AS wanted (ref, place) LEFT JOIN copies ON card_ref = ref
    $query$, local_rows_query('card_copies')) INTO cards USING refs;
    RETURN cards;
END
$$;
REVOKE ALL ON FUNCTION :"namespace".find_card_copies FROM public;
GRANT EXECUTE ON FUNCTION :"namespace".find_card_copies TO :"writer";
