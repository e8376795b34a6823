-- One row: the ledger's id, its time zone and the names of its two roles.
CREATE TABLE ledger (
    ledger_id uuid PRIMARY KEY,
    time_zone text NOT NULL,
    writer_role text NOT NULL,
    reader_role text NOT NULL
);

-- One row: no new event can be stamped before this instant. Whatever sums up history, such as a
-- day's close or a settlement, first moves the seal to its cut-off.
CREATE TABLE seal (
    id integer PRIMARY KEY CHECK (id = 1),
    sealed_before timestamptz NOT NULL
);

-- One row: the secret that wallet ids, and the pseudonyms of CPFs in events, are derived with. It
-- never changes.
CREATE TABLE pseudonym_key (
    secret bytea PRIMARY KEY,
    -- Whether the ledger has wallets from before the key, whose ids are plain hashes.
    has_unkeyed_ids boolean NOT NULL
);
CALL make_append_only('pseudonym_key');
