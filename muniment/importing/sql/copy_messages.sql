-- Imported rows have no attempt, snapshot or source, so an imported reply never has lineage.
COPY lineage_message (thread_id, seq, follows, backfilled, created_at, api, role, text, form, key,
    digest)
FROM STDIN (FORMAT BINARY)
