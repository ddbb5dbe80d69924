-- Counts the records in `threads`, for a preview or a receipt, in one round trip.
CREATE OR REPLACE FUNCTION archive_count_rows(threads uuid[]) RETURNS json AS $$
BEGIN
    RETURN (
        WITH sent AS (
            SELECT provider, count(*) AS calls, count(store) FILTER (WHERE number > coalesce(
                (SELECT through FROM archive_payloadexpiry WHERE thread_id = attempt.thread_id), 0
            )) AS payloads
            FROM lineage_attempt attempt WHERE thread_id = ANY (threads) GROUP BY provider
        )
        SELECT json_build_object(
            'providers', coalesce(json_object_agg(provider, calls), '{}'),
            'counts', json_build_object(
                'threads', cardinality(threads),
                'messages', (SELECT count(*) FROM lineage_message WHERE thread_id = ANY (threads)),
                'calls', coalesce(sum(calls), 0),
                'payloads', coalesce(sum(payloads), 0),
                'summaries', (SELECT count(*) FROM lineage_summary WHERE thread_id = ANY (threads)),
                'amendments',
                    (SELECT count(*) FROM lineage_amendment WHERE thread_id = ANY (threads))))
        FROM sent
    );
END;
-- Without fresh statistics, as after an import, the planner would choose sequential scans.
$$ LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off;
