-- As catalog.sql, for what Citus knows on one node.
WITH home AS (SELECT colocationid FROM pg_dist_partition WHERE logicalrelid = 'wallets'::regclass)

SELECT 'distribution', logicalrelid::text, (
    partmethod, repmodel, column_to_column_name(logicalrelid, partkey),
    colocationid = (TABLE home),
    (SELECT count(*) FROM pg_dist_shard WHERE logicalrelid = tables.logicalrelid))::text
FROM pg_dist_partition AS tables
UNION ALL
SELECT 'distribution', pg_describe_object(classid, objid, objsubid),
    (distribution_argument_index, colocationid = (TABLE home), force_delegation)::text
FROM pg_dist_object
WHERE classid = ANY ('{pg_proc, pg_class, pg_type, pg_namespace}'::regclass[])
