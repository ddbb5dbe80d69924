-- An organization's share of the tables, from a sample of their pages. Small tables are read whole.
WITH tables AS (
    SELECT pg_total_relation_size('lineage_message') AS message_bytes,
        (SELECT sum(pg_total_relation_size(name::regclass)) FROM unnest(%(other_tables)s::text[]) name)
            AS other_bytes,
        least(1, %(sample_bytes)s::real / greatest(pg_relation_size('lineage_message'), 1))
            AS message_fraction,
        least(1, %(sample_bytes)s::real / greatest(pg_relation_size('lineage_attempt'), 1))
            AS call_fraction
)
SELECT (message_bytes * coalesce(messages.share, 0)
        + other_bytes * coalesce(calls.share, messages.share, 0))::bigint,
    (calls.payload_count / call_fraction)::bigint,
    (coalesce(calls.payload_bytes, 0) / call_fraction)::bigint
FROM tables,
LATERAL (
    SELECT avg(((SELECT organization_id FROM lineage_thread WHERE id = thread_id)
        = %(organization_id)s)::int) AS share
    FROM lineage_message TABLESAMPLE SYSTEM (100 * message_fraction) REPEATABLE (0)
) messages,
LATERAL (
    SELECT avg(is_own::int) AS share,
        count(*) FILTER (WHERE is_own AND is_archived) AS payload_count,
        sum(items_length) FILTER (WHERE is_own AND is_archived) AS payload_bytes
    FROM (
        SELECT organization_id = %(organization_id)s AS is_own, items_length,
            store IS NOT NULL AND number > coalesce(
                (SELECT through FROM archive_payloadexpiry WHERE thread_id = call.thread_id), 0
            ) AS is_archived
        FROM lineage_attempt call TABLESAMPLE SYSTEM (100 * call_fraction) REPEATABLE (0) OFFSET 0
    ) sampled
) calls;
