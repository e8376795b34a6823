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
    unnest(events.leg_accounts, events.leg_amounts) WITH ORDINALITY AS legs (account, amount, leg);

-- An account shared by wallets, such as a merchant's payable, is the sum of its rows here.
CREATE VIEW account_balances WITH (security_invoker = true) AS
SELECT
    wallet_id,
    account,
    coalesce(sum(amount) FILTER (WHERE side = 'debit'), 0) AS debits,
    coalesce(sum(amount) FILTER (WHERE side = 'credit'), 0) AS credits,
    sum(CASE side WHEN 'credit' THEN amount ELSE -amount END) AS balance
FROM ledger_entries
GROUP BY wallet_id, account;
