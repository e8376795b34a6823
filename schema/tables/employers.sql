-- Lists the employers without a scan of all wallets. A row is stored with its wallet's first event.
CREATE TABLE employer_directory (
    wallet_id uuid PRIMARY KEY,
    external_id text NOT NULL,
    cnpj text  -- Null if that event was archived before this table existed.
);

ALTER TABLE employer_directory ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenant ON employer_directory TO :"reader" USING (tenant_sees(wallet_id));
CREATE POLICY writer ON employer_directory TO :"writer" USING (TRUE);
