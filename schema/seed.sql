-- The rows that a new ledger starts with. migrate.py adds the row of `ledger`.

INSERT INTO seal (id, sealed_before) VALUES (1, 'epoch');

INSERT INTO pseudonym_key (secret, has_unkeyed_ids)
VALUES (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()), false);

-- The default program.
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
