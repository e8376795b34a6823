-- A row for each leg that is not archived.
CREATE VIEW ledger_entries WITH (security_invoker = true) AS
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
    >= (SELECT coalesce(max(gone.ends_at), '-infinity') FROM archived_months AS gone);

-- An account shared by wallets, such as a merchant's payable, is the sum of its rows here.
CREATE VIEW account_balances WITH (security_invoker = true) AS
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
    WHERE snapshots.month IN (SELECT gone.month FROM archived_months AS gone)
) AS parts
GROUP BY parts.wallet_id, parts.account;

GRANT SELECT ON ledger_entries, account_balances TO :"reader", :"writer";
