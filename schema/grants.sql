-- What the two roles may do with tables and views. A function's grants follow its definition.
--
-- Neither role owns anything, and neither has a right on a partition. The writer moves money only
-- through the functions, so it cannot bypass the version guard.

-- Row-level security limits the reader to its tenant's rows. The policies are in tables/.
GRANT SELECT ON
wallets, ledger_events, funding_orders, funding_pages, employee_directory, balance_snapshots,
archived_months, closed_days, day_totals, closed_totals, payouts, verifications, employer_directory
TO :"reader", :"writer";
GRANT SELECT ON ledger_entries, account_balances TO :"reader", :"writer";

GRANT SELECT ON ledger, seal, pseudonym_key, requests, outbox TO :"writer";
GRANT SELECT, INSERT ON programs, benefit_groups, benefit_mcc_configs TO :"writer";
GRANT UPDATE ON funding_pages TO :"writer";

-- The relay.
GRANT SELECT, INSERT, UPDATE ON sinks TO :"writer";
GRANT SELECT, INSERT, UPDATE, DELETE ON relays TO :"writer";

-- The books and the merchants.
GRANT INSERT ON closed_days, day_totals, payouts, verifications TO :"writer";
GRANT INSERT, UPDATE ON balance_snapshots, closed_totals TO :"writer";
GRANT SELECT, INSERT, UPDATE, DELETE ON recent_payables, recent_span TO :"writer";

-- `bolso verify` compares the directory with the wallets. It holds only hashes and ids.
GRANT SELECT ON card_directory TO :"writer";
-- `bolso repair` deletes a copy that contradicts the directory. A card works without its copy.
GRANT SELECT, DELETE ON card_copies TO :"writer";

-- The processors' adapters.
GRANT SELECT, INSERT, UPDATE ON capture_directory TO :"writer";
