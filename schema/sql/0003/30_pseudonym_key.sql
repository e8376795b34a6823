-- One row: the secret in wallets' ids, and in what stands for a CPF in an event. It never changes.
CREATE TABLE pseudonym_key (
    secret bytea PRIMARY KEY,
    -- Whether the ledger has wallets from before the key, whose ids are plain hashes.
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
CALL keep_as_history('pseudonym_key');

GRANT SELECT ON pseudonym_key TO :"writer";
