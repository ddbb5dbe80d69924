-- Returns the messages of the given threads, with one index probe for each thread. With
-- `thread_id IN (…)`, the planner would scan the whole table for every batch while it is growing.
SELECT requested_id, message.* FROM unnest(%b::uuid[]) requested_id, LATERAL (
    SELECT seq, follows, encode(key, 'hex'), created_at, backfilled, replaces, attempt_id
    FROM lineage_message WHERE thread_id = requested_id ORDER BY seq) message
