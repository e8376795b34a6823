-- Where each table lives on Citus. A table that is not named here stays on the coordinator.
-- Every `bolso migrate` runs the files of this folder, and they skip what is already done.

SELECT set_config('citus.enable_unsafe_triggers', 'on', true);

-- Until there is a worker, the coordinator holds the shards. A WHERE in place of the IF would need
-- the right to call the function even if no row matched.
DO $$ BEGIN
    IF (SELECT bool_and(groupid = 0 AND NOT shouldhaveshards) FROM pg_dist_node) THEN
        PERFORM citus_set_node_property(nodename, nodeport, 'shouldhaveshards', true)
        FROM pg_dist_node;
    END IF;
END $$;

-- Every node has a copy of these. The workers' copies of pseudonym_key let a process start while
-- the coordinator is down, and keep the key safe if it is lost.
SELECT create_reference_table(wanted.name)
FROM
    unnest(
        '{ledger, programs, benefit_groups, benefit_mcc_configs, archived_months, sinks,
          pseudonym_key, seal}'::regclass[]
    ) AS wanted (name)
WHERE wanted.name NOT IN (SELECT pg_dist_partition.logicalrelid FROM pg_dist_partition);

-- Each shard makes a write cost more, so a ledger starts with few and splits them later.
-- Tests set bolso.shard_count, because fewer shards are quicker to make.
SELECT
    create_distributed_table(
        'wallets', 'wallet_id', colocate_with => 'none',
        shard_count => coalesce(nullif(current_setting('bolso.shard_count', true), ''), '32')::int
    )
WHERE 'wallets'::regclass NOT IN (SELECT pg_dist_partition.logicalrelid FROM pg_dist_partition);

-- The directories have other keys, but are colocated too, so that one shard map routes everything.
SELECT create_distributed_table(wanted.name::regclass, wanted.key, colocate_with => 'wallets')
FROM (
    VALUES
        ('ledger_events', 'wallet_id'),
        ('requests', 'wallet_id'),
        ('outbox', 'wallet_id'),
        ('funding_orders', 'wallet_id'),
        ('funding_pages', 'wallet_id'),
        ('balance_snapshots', 'wallet_id'),
        ('card_directory', 'card_ref'),
        ('employee_directory', 'employer_id'),
        ('card_copies', 'wallet_id'),
        ('employer_directory', 'wallet_id'),
        ('capture_directory', 'capture_ref')
) AS wanted (name, key)
WHERE wanted.name::regclass NOT IN (SELECT pg_dist_partition.logicalrelid FROM pg_dist_partition);
