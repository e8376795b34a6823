-- The seal starts at the latest cut-off of a settlement or a closed day.
CREATE TABLE seal (
    id integer PRIMARY KEY CHECK (id = 1),
    sealed_before timestamptz NOT NULL
);
INSERT INTO seal
SELECT
    1 AS id,
    greatest('epoch', max((requests.position ->> 'until')::timestamptz)) AS sealed_before
FROM requests
WHERE
    requests.wallet_id = 'a75c433a-b2ae-8daf-8b03-2d38bf64e02f'  -- The wallet of the settlements.
    AND requests.scope = 'settlement_run';
UPDATE seal
SET sealed_before = greatest(sealed_before, (SELECT max(days.ends_at) FROM closed_days AS days));
-- The cached payables were summed without a seal, so the worker must sum them again.
DELETE FROM recent_span;

CREATE TABLE pseudonym_key (
    secret bytea PRIMARY KEY,
    has_unkeyed_ids boolean NOT NULL
);
DO $$
DECLARE
    -- Citus refuses this as a subquery of the INSERT.
    has_wallets boolean := EXISTS (SELECT 1 FROM wallets);
BEGIN
    INSERT INTO pseudonym_key
    VALUES (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()), has_wallets);
END
$$;
CALL make_append_only('pseudonym_key');

-- This also locks the directory, so no card is registered while the copies are made.
ALTER TABLE card_directory ADD COLUMN starts_inactive boolean NOT NULL DEFAULT false;

-- Release 0.1.0 wrote no copies, and the worker of 0.2.0 may not have added them all.
INSERT INTO card_copies (card_ref, wallet_id)
SELECT
    card_ref,
    wallet_id
FROM card_directory
WHERE NOT stray
ON CONFLICT DO NOTHING;

-- Releases 0.1.0 and 0.2.0 have no namespace to rename. Without this right they cannot start, and
-- without their functions they cannot write. The current functions are installed afterwards.
REVOKE SELECT ON alembic_version FROM :"writer";
DROP PROCEDURE keep_as_history;
DROP FUNCTION
avoid_plan_leak, await_shard, claim_cards, claim_employees, commit_wallets, confirm_placements,
discard_unwanted, find_cards, find_pending, load_events, load_wallets, lock_wallet,
make_next_partition, make_partition, moving_shards, newer_program, placement_stamp, plans_may_leak,
prepare_outbox_scan, program_at, refresh_placements, resend_parked, settle_outbox, skip_parked,
time_of_planning;

-- Only release 0.2.0 made the functions below.
DROP FUNCTION IF EXISTS
await_standby, copy_cards, copy_missing_cards, find_card_copies, find_pending_here, rows_here,
store_attachments, store_events, store_requests, store_wallets;
-- whole_body and whole_position depend on this one, and a DBA's own views may depend on them.
DO $$ BEGIN
    IF to_regproc('brief_part') IS NOT NULL THEN
        ALTER FUNCTION brief_part(text, integer) RENAME TO compact_row_field;
    END IF;
END $$;
