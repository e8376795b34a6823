-- The variable `functions` lists all that functions/ defines, so a new function needs no line here.

-- Every node gets every function, because Citus cannot see which ones a function's body calls.
SELECT create_distributed_function(wanted.name::regprocedure)
FROM unnest(string_to_array(:'functions', ',')::regproc[]) AS wanted (name)
WHERE wanted.name NOT IN (
    SELECT pg_dist_object.objid FROM pg_dist_object
    WHERE pg_dist_object.classid = 'pg_proc'::regclass
);

-- If the first argument is named `route`, Citus runs the call on the node that has that key.
SELECT create_distributed_function(oid::regprocedure, 'route', colocate_with => 'wallets')
FROM pg_proc
WHERE
    oid = any(string_to_array(:'functions', ',')::regproc[]) AND proargnames[1] = 'route'
    AND oid NOT IN (
        SELECT routed.objid FROM pg_dist_object AS routed
        WHERE routed.classid = 'pg_proc'::regclass AND routed.colocationid IS NOT null
    );
