-- The program: which pockets exist and where they may be spent. A version never changes.
CREATE TABLE programs (
    program_version integer PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    actor text NOT NULL,
    rules jsonb NOT NULL  -- All of PUT /v1/program but its pockets and routes.
);

CREATE TABLE benefit_groups (
    program_version integer NOT NULL,
    pocket text NOT NULL CHECK (pocket ~ '^[a-z][a-z0-9_]*$'),
    name text NOT NULL,
    position smallint NOT NULL,
    PRIMARY KEY (program_version, pocket)
);

CREATE TABLE benefit_mcc_configs (
    program_version integer NOT NULL,
    mcc text NOT NULL CHECK (mcc ~ '^[0-9]{4}$'),
    pockets text[] NOT NULL,  -- In the order that a purchase draws on them.
    PRIMARY KEY (program_version, mcc)
);

-- A version as the API shows it.
CREATE FUNCTION program_at(wanted integer) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    program jsonb;
    part jsonb;
BEGIN
    SELECT rules INTO program FROM programs WHERE program_version = wanted;
    SELECT jsonb_agg(jsonb_build_object('pocket', pocket, 'name', name) ORDER BY position)
    INTO part FROM benefit_groups WHERE program_version = wanted;
    program := program || jsonb_build_object('version', wanted, 'pockets', part);
    SELECT jsonb_object_agg(mcc, pockets)
    INTO part FROM benefit_mcc_configs WHERE program_version = wanted;
    RETURN program || jsonb_build_object('routes', coalesce(part, '{}'));
END
$$;

-- The newest version, or null if that is the one that the caller knows.
CREATE FUNCTION newer_program(known_version integer) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    newest integer;
BEGIN
    -- Every batch asks, and this is the cheapest question to plan. Versions have no gaps.
    PERFORM FROM programs WHERE program_version = known_version + 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT max(program_version) INTO newest FROM programs;
    RETURN program_at(newest);
END
$$;

INSERT INTO programs (program_version, actor, rules) VALUES (1, 'bolso', '{}');

INSERT INTO benefit_groups (program_version, pocket, name, position) VALUES
    (1, 'meal', 'Refeição', 1),
    (1, 'food', 'Alimentação', 2),
    (1, 'mobility', 'Mobilidade', 3),
    (1, 'health', 'Saúde', 4),
    (1, 'free', 'Saldo livre', 5);

INSERT INTO benefit_mcc_configs (program_version, mcc, pockets)
SELECT
    1 AS program_version,
    unnest(routes.mccs::text[]) AS mcc,
    routes.pockets::text[] AS pockets
FROM (
    VALUES
        ('{meal}', '{5811,5812,5813,5814}'),
        ('{meal,food}', '{5462}'),
        ('{food}', '{5300,5411,5422,5441,5451,5499}'),
        ('{mobility}', '{4111,4112,4121,4131,4784,5541,5542,7523}'),
        ('{health}', '{5912,8011,8021,8043,8062,8071,8099}')
) AS routes (pockets, mccs);
