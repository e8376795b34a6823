-- Only the coordinator's is read. The copies on the workers guard against its loss.
SELECT create_reference_table('pseudonym_key')
WHERE
    'pseudonym_key'::regclass NOT IN (SELECT pg_dist_partition.logicalrelid FROM pg_dist_partition);
