-- The program says which pockets exist and where they may be spent. A change adds a version.
CREATE TABLE programs (
    program_version integer PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    actor text NOT NULL,
    rules jsonb NOT NULL  -- The body of PUT /v1/program, without its pockets and routes.
);
CALL make_append_only('programs');

-- The pockets of each version.
CREATE TABLE benefit_groups (
    program_version integer NOT NULL,
    pocket text NOT NULL CHECK (pocket ~ '^[a-z][a-z0-9_]*$'),
    name text NOT NULL,
    position smallint NOT NULL,
    PRIMARY KEY (program_version, pocket)
);
CALL make_append_only('benefit_groups');

-- The routes of each version: which pockets pay for each merchant category.
CREATE TABLE benefit_mcc_configs (
    program_version integer NOT NULL,
    mcc text NOT NULL CHECK (mcc ~ '^[0-9]{4}$'),
    pockets text[] NOT NULL,  -- In the order that a purchase draws on them.
    PRIMARY KEY (program_version, mcc)
);
CALL make_append_only('benefit_mcc_configs');
