-- The schema of Muniment's tables, and whether this session has their owner's privileges.
SELECT nspname, pg_has_role(relowner, 'USAGE')
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE pg_class.oid = 'lineage_attempt'::regclass
