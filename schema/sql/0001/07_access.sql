-- Neither role owns anything, and neither has a right on a partition.

REVOKE ALL ON FUNCTION make_partition FROM public;
REVOKE ALL ON FUNCTION make_next_partition FROM public;
REVOKE ALL ON FUNCTION load_wallets FROM public;
REVOKE ALL ON FUNCTION await_shard FROM public;
REVOKE ALL ON FUNCTION lock_wallet FROM public;
REVOKE ALL ON FUNCTION commit_wallets FROM public;
REVOKE ALL ON FUNCTION find_cards FROM public;
REVOKE ALL ON FUNCTION claim_cards FROM public;
REVOKE ALL ON FUNCTION claim_employees FROM public;

-- The writer moves money only through the functions, so it can't get round the version guard.
GRANT EXECUTE ON FUNCTION make_next_partition TO :"writer";
GRANT EXECUTE ON FUNCTION load_wallets TO :"writer";
GRANT EXECUTE ON FUNCTION await_shard TO :"writer";
GRANT EXECUTE ON FUNCTION lock_wallet TO :"writer";
GRANT EXECUTE ON FUNCTION commit_wallets TO :"writer";
GRANT EXECUTE ON FUNCTION find_cards TO :"writer";
GRANT EXECUTE ON FUNCTION claim_cards TO :"writer";
GRANT EXECUTE ON FUNCTION claim_employees TO :"writer";
GRANT UPDATE ON funding_pages TO :"writer";
GRANT SELECT ON alembic_version, ledger, requests TO :"writer";
GRANT SELECT, INSERT ON programs, benefit_groups, benefit_mcc_configs TO :"writer";

GRANT SELECT ON
wallets, ledger_events, funding_orders, funding_pages, employee_directory
TO :"reader", :"writer";

-- Citus can't pass a grant on some columns to its workers, so a trigger keeps the items whole.
CREATE TRIGGER no_change BEFORE UPDATE ON funding_pages
FOR EACH ROW WHEN (
    (
        old.wallet_id,
        old.order_id,
        old.total,
        old.first_item,
        old.wallet_ids,
        old.pockets,
        old.amounts
    )
    IS DISTINCT FROM
    (
        new.wallet_id,
        new.order_id,
        new.total,
        new.first_item,
        new.wallet_ids,
        new.pockets,
        new.amounts
    )
) EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_removal BEFORE DELETE ON funding_pages
FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON funding_pages EXECUTE FUNCTION refuse_change();

-- The reader sees the rows of the wallet named in bolso.tenant, or all for 'all', or else none.
CREATE FUNCTION tenant_sees(wallet_id uuid) RETURNS boolean
LANGUAGE sql STABLE
RETURN current_setting('bolso.tenant', true) = 'all'
OR current_setting('bolso.tenant', true) = wallet_id::text;

ALTER TABLE wallets ENABLE ROW LEVEL SECURITY;
ALTER TABLE requests ENABLE ROW LEVEL SECURITY;
ALTER TABLE ledger_events ENABLE ROW LEVEL SECURITY;
ALTER TABLE funding_orders ENABLE ROW LEVEL SECURITY;
ALTER TABLE funding_pages ENABLE ROW LEVEL SECURITY;
ALTER TABLE employee_directory ENABLE ROW LEVEL SECURITY;

CREATE POLICY tenant ON wallets TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY tenant ON ledger_events TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY tenant ON funding_orders TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY tenant ON funding_pages TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY tenant ON employee_directory TO :"reader" USING (tenant_sees(employer_id));

CREATE POLICY writer ON wallets TO :"writer" USING (true);
CREATE POLICY writer ON requests TO :"writer" USING (true);
CREATE POLICY writer ON ledger_events TO :"writer" USING (true);
CREATE POLICY writer ON funding_orders TO :"writer" USING (true);
CREATE POLICY writer ON funding_pages TO :"writer" USING (true);
CREATE POLICY writer ON employee_directory TO :"writer" USING (true);
