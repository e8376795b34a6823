ALTER TABLE funding_pages ADD COLUMN credited_so_far bigint NOT NULL DEFAULT 0;

CREATE TABLE employer_directory (
    wallet_id uuid PRIMARY KEY,
    external_id text NOT NULL,
    cnpj text
);

ALTER TABLE employer_directory ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON employer_directory TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY writer ON employer_directory TO :"writer" USING (TRUE);

DO $$ BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
        PERFORM create_distributed_table(
            'employer_directory', 'wallet_id', colocate_with => 'wallets')
        FROM pg_dist_partition WHERE logicalrelid = 'wallets'::regclass;
    END IF;
END $$;

INSERT INTO employer_directory (wallet_id, external_id, cnpj)
SELECT
    wallets.wallet_id,
    requests.external_id,
    opening.details ->> 'cnpj' AS cnpj
FROM wallets
INNER JOIN requests ON wallets.wallet_id = requests.wallet_id AND requests.scope = 'employer'
LEFT JOIN ledger_events AS opening ON wallets.wallet_id = opening.wallet_id AND opening.sequence = 1
WHERE wallets.kind = 'employer';
