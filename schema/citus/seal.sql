SELECT create_reference_table('seal')
WHERE 'seal'::regclass NOT IN (SELECT pg_dist_partition.logicalrelid FROM pg_dist_partition);

SELECT create_distributed_function(wanted.name::regprocedure)
FROM
    unnest(
        '{read_seal, has_partition, require_partitions, is_waiting, begin_work}'::regproc[]
    ) AS wanted (name)
WHERE wanted.name NOT IN (
    SELECT pg_dist_object.objid FROM pg_dist_object
    WHERE pg_dist_object.classid = 'pg_proc'::regclass
);
