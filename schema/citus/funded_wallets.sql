SELECT create_distributed_function(wanted.name::regprocedure, 'route', colocate_with => 'wallets')
FROM unnest('{find_awaited_credits, find_past_credits}'::regproc[]) AS wanted (name)
WHERE wanted.name NOT IN (
    SELECT pg_dist_object.objid FROM pg_dist_object
    WHERE pg_dist_object.classid = 'pg_proc'::regclass AND pg_dist_object.colocationid IS NOT null
);
