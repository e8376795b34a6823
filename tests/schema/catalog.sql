-- A line for each fact of the schema on one node: what it is about, and its definition.
WITH namespaces AS (
    SELECT * FROM pg_namespace WHERE nspname = 'public' OR starts_with(nspname, 'bolso_')
), relations AS (
    SELECT * FROM pg_class WHERE relnamespace IN (SELECT oid FROM namespaces)
), routines AS (
    SELECT * FROM pg_proc WHERE pronamespace IN (SELECT oid FROM namespaces)
), rights (object, owner, acl) AS (
    SELECT nspname::text, nspowner, nspacl FROM namespaces
    UNION ALL
    SELECT relname, relowner, coalesce(relacl, acldefault('r', relowner)) FROM relations
    WHERE relkind NOT IN ('i', 'I')
    UNION ALL
    SELECT oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner))
    FROM routines
    UNION ALL
    SELECT relname || '.' || attname, relowner, attacl
    FROM pg_attribute JOIN relations ON oid = attrelid WHERE attacl IS NOT NULL
)

SELECT 'relation', relname::text, (
    relkind, relpersistence, relrowsecurity, relforcerowsecurity, relreplident,
    ARRAY(SELECT unnest(reloptions) ORDER BY 1), pg_get_partkeydef(oid),
    pg_get_expr(relpartbound, oid))::text
FROM relations WHERE relkind NOT IN ('i', 'I')
UNION ALL
SELECT 'column', relname || '.' || attname, (
    rank() OVER (PARTITION BY attrelid ORDER BY attnum), format_type(atttypid, atttypmod),
    attnotnull, attcollation::regcollation, nullif(attstattarget, -1), attstorage, attcompression,
    attidentity, attgenerated, pg_get_expr(adbin, adrelid))::text
FROM pg_attribute JOIN relations ON relations.oid = attrelid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attnum > 0 AND NOT attisdropped AND relkind NOT IN ('i', 'I')
UNION ALL
SELECT 'type', typname, (typtype, format_type(typbasetype, typtypmod), typnotnull, typdefault)::text
FROM pg_type WHERE typnamespace IN (SELECT oid FROM namespaces) AND typrelid = 0 AND typelem = 0
UNION ALL
SELECT 'constraint', concat(nullif(conrelid, 0)::regclass, '.', conname), pg_get_constraintdef(oid)
-- PostgreSQL 18 lists NOT NULL here too, under a name that has the shard's id.
FROM pg_constraint WHERE connamespace IN (SELECT oid FROM namespaces) AND contype != 'n'
UNION ALL
SELECT 'index', relname, (pg_get_indexdef(oid), indisvalid)::text
FROM pg_index JOIN relations ON oid = indexrelid
UNION ALL
SELECT 'trigger', relname || '.' || tgname, (pg_get_triggerdef(pg_trigger.oid), tgenabled)::text
FROM pg_trigger JOIN relations ON relations.oid = tgrelid WHERE NOT tgisinternal
UNION ALL
SELECT 'policy', tablename || '.' || policyname, (permissive, roles, cmd, qual, with_check)::text
FROM pg_policies
UNION ALL
SELECT 'function', oid::regprocedure::text, pg_get_functiondef(oid) FROM routines
UNION ALL
SELECT 'view', relname, pg_get_viewdef(oid) FROM relations WHERE relkind IN ('v', 'm')
UNION ALL
SELECT 'owner', object, pg_get_userbyid(owner) FROM rights
UNION ALL
SELECT 'grant', object, item::text FROM rights, unnest(acl) AS item
