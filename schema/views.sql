-- A row for each leg that is not archived.
CREATE OR REPLACE VIEW ledger_entries WITH (security_invoker = true) AS
SELECT
    events.wallet_id,
    events.sequence,
    legs.leg,
    events.created_at,
    events.type,
    events.external_id,
    legs.account,
    CASE WHEN legs.amount > 0 THEN 'debit' ELSE 'credit' END AS side,
    abs(legs.amount) AS amount
FROM ledger_events AS events,
    unnest(events.leg_accounts, events.leg_amounts) WITH ORDINALITY AS legs (account, amount, leg)
WHERE
    events.created_at
    >= (SELECT coalesce(max(archived.ends_at), '-infinity') FROM archived_months AS archived);

-- A row for each account of each wallet, archived months included. An account that wallets share,
-- such as a merchant's payable, is the sum of its rows.
CREATE OR REPLACE VIEW account_balances WITH (security_invoker = true) AS
SELECT
    parts.wallet_id,
    parts.account,
    sum(parts.debits) AS debits,
    sum(parts.credits) AS credits,
    sum(parts.credits - parts.debits) AS balance
FROM (
    SELECT
        wallet_id,
        account,
        CASE side WHEN 'debit' THEN amount ELSE 0 END AS debits,
        CASE side WHEN 'credit' THEN amount ELSE 0 END AS credits
    FROM ledger_entries
    UNION ALL
    SELECT
        snapshots.wallet_id,
        turnover.account,
        (turnover.sides ->> 0)::bigint AS debits,
        (turnover.sides ->> 1)::bigint AS credits
    FROM balance_snapshots AS snapshots, jsonb_each(snapshots.turnover) AS turnover (account, sides)
    WHERE snapshots.month IN (SELECT archived.month FROM archived_months AS archived)
) AS parts
GROUP BY parts.wallet_id, parts.account;
