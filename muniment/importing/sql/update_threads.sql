-- Dates each thread by its messages, not by its import. The new version invalidates cached state.
UPDATE lineage_thread
SET version = gen_random_uuid(),
    created_at = least(created_at, (%(min_times)s::timestamptz[])[array_position(%(ids)s, id)]),
    active_at = greatest(active_at, (%(max_times)s::timestamptz[])[array_position(%(ids)s, id)])
WHERE id = ANY (%(ids)s)
