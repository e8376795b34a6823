-- An employer's orders. `wallet_id` is the employer's wallet, here and in funding_pages.
CREATE TABLE funding_orders (
    wallet_id uuid NOT NULL,
    order_id uuid NOT NULL,
    total bigint NOT NULL CHECK (total > 0),
    created_at timestamptz NOT NULL,
    external_id text NOT NULL,
    actor text NOT NULL,
    correlation_id text NOT NULL,
    PRIMARY KEY (wallet_id, order_id)
);
CREATE INDEX funding_orders_by_time ON funding_orders (wallet_id, created_at, order_id);
CALL make_append_only('funding_orders');

ALTER TABLE funding_orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON funding_orders TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY writer ON funding_orders TO :"writer" USING (TRUE);

-- A page of an order's items, as parallel arrays. A worker credits one page at a time.
CREATE TABLE funding_pages (
    wallet_id uuid NOT NULL,
    order_id uuid NOT NULL,
    total bigint NOT NULL,
    due_at timestamptz NOT NULL,
    credited_at timestamptz,
    first_item integer NOT NULL,
    wallet_ids uuid[] NOT NULL,
    pockets text[] NOT NULL,
    amounts bigint[] NOT NULL,
    -- Until `credited_at` is set, the part of the total that is known to have reached wallets.
    credited_so_far bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (wallet_id, order_id, first_item)
);
CREATE INDEX funding_pages_due ON funding_pages (due_at) WHERE credited_at IS NULL;

-- Only a page's progress may change. A trigger enforces that, because Citus cannot pass a grant on
-- single columns to its workers.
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

ALTER TABLE funding_pages ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON funding_pages TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY writer ON funding_pages TO :"writer" USING (TRUE);
