-- Each privilege with which a role, or one that it can become, could disable or bypass a trigger.
WITH tables AS (
    SELECT * FROM pg_class WHERE relkind = 'r' AND relnamespace = (
        SELECT relnamespace FROM pg_class WHERE oid = 'lineage_attempt'::regclass)
), namespace AS (SELECT relnamespace AS schema FROM tables LIMIT 1)
SELECT DISTINCT description
FROM pg_roles role, namespace, LATERAL (VALUES
    ('it is a superuser', role.rolsuper),
    ('it can create roles', role.rolcreaterole),
    ('it can write files or run programs on the server',
        role.rolname IN ('pg_write_server_files', 'pg_execute_server_program')),
    ('it owns the database',
        role.oid = (SELECT datdba FROM pg_database WHERE datname = current_database())),
    ('it owns a table', role.oid IN (SELECT relowner FROM tables)),
    ('it owns a function', role.oid IN (SELECT proowner FROM pg_proc WHERE pronamespace = schema)),
    ('it can create objects in the schema', has_schema_privilege(role.oid, schema, 'CREATE')),
    ('it can add triggers',
        EXISTS (SELECT FROM tables WHERE has_table_privilege(role.oid, tables.oid, 'TRIGGER'))),
    ('it can set session_replication_role',
        has_parameter_privilege(role.oid, 'session_replication_role', 'SET, ALTER SYSTEM'))
) privileges (description, held)
WHERE held AND pg_has_role(%s, role.oid, 'MEMBER')
ORDER BY description
