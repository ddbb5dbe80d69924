-- Returns the threads that have one of thousands of keys. LATERAL forces one index probe for each
-- key, however stale the statistics are while the table is growing.
SELECT thread.id, requested_key AS key
FROM json_array_elements_text(%(keys)s) requested_key, LATERAL (
    SELECT id FROM lineage_thread
    WHERE organization_id = (SELECT id FROM lineage_organization WHERE slug = %(org)s)
        AND key = requested_key
    LIMIT 1) thread
