CREATE TABLE card_copies (
    card_ref uuid NOT NULL,
    wallet_id uuid NOT NULL,
    PRIMARY KEY (card_ref, wallet_id)
);

-- Revision 0003 fills the table. Sharding it first lets the rows go straight to the workers.
DO $$ BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
        PERFORM create_distributed_table('card_copies', 'wallet_id', colocate_with => 'wallets')
        FROM pg_dist_partition WHERE logicalrelid = 'wallets'::regclass;
    END IF;
END $$;

CREATE UNLOGGED TABLE recent_payables (
    account text COLLATE "C" PRIMARY KEY,
    payable numeric NOT NULL
) WITH (fillfactor = 50);

CREATE UNLOGGED TABLE recent_span (
    starts_at timestamptz PRIMARY KEY,
    ends_at timestamptz NOT NULL
);
