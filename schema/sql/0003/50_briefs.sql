-- A brief's authorization code is now followed by its sender: 16 digits that stand for the token's
-- subject and the card. An admin's purchase has none, and so matches anyone's follow-ups.
--
--     7C1E8B5d1f3a9c0194f3a2 2027-01-03 3590 meal merchant-17

CREATE OR REPLACE FUNCTION whole_body(wallet_id uuid, sequence bigint, body text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN coalesce(
    '{"status":"approved","response_code":"00","auth_code":"' || left(brief_part(body, 1), 6)
    || '","approved_amount":' || brief_part(body, 3)
    || ',"transaction_id":"txn_' || replace(wallet_id::text, '-', '') || '_' || sequence::text
    || '","pockets":[{"pocket":"' || brief_part(body, 4) || '","amount":' || brief_part(body, 3)
    || '}]}',
    body
);

CREATE OR REPLACE FUNCTION whole_position(body text, stored json) RETURNS json
LANGUAGE sql STABLE
RETURN coalesce(stored, CASE WHEN brief_part(body, 1) IS NOT NULL THEN json_build_object(
    'sender', substr(brief_part(body, 1), 7),
    'message', json_build_object('type', 'authorization', 'amount', brief_part(body, 3)::bigint),
    'purchase', json_build_object(
        'standing',
        json_build_object('first_mode', 'purchase', 'authorized', brief_part(body, 3)::bigint),
        'pockets', ARRAY[json_build_array(brief_part(body, 4), brief_part(body, 3)::bigint)],
        'days', ARRAY[json_build_array(brief_part(body, 2), brief_part(body, 3)::bigint)],
        -- A merchant's id may have spaces.
        'merchants', ARRAY[json_build_array(
            array_to_string((string_to_array(body, ' '))[5:], ' '), brief_part(body, 3)::bigint
        )]
    )
) END);
