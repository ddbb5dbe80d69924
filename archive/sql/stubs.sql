-- Creates a stub for each call in `threads`, with the latest amendment of each count applied.
CREATE OR REPLACE FUNCTION archive_create_stubs(threads uuid[]) RETURNS void AS $$
BEGIN
    -- A side thread's stubs take its parent's key, so that erasing that key deletes them.
    WITH RECURSIVE thread AS (
        SELECT id, subject_id, key, active_at FROM lineage_thread
        WHERE id = ANY (threads) AND parent_id IS NULL
        UNION ALL
        SELECT side.id, side.subject_id, thread.key, thread.active_at
        FROM thread JOIN lineage_thread side ON side.parent_id = thread.id
    )
    INSERT INTO archive_stub (
        id, organization_id, subject_id, thread_id, thread_key, idle_since, number, created_at,
        purpose, api, provider, model, fingerprint, digest, assembly_revision, prompt_version,
        context_window, estimated_tokens, status, model_reported, response_id, latency_ms,
        input_tokens, output_tokens, cache_read_tokens, cache_write_tokens)
    SELECT call.id, call.organization_id, thread.subject_id, thread.id, thread.key,
        thread.active_at, number, call.created_at, purpose, api, provider, model, fingerprint,
        digest, assembly_revision, prompt_version, context_window, estimated_tokens, status,
        model_reported, response_id, latency_ms,
        coalesce(amended.input_tokens, call.input_tokens),
        coalesce(amended.output_tokens, call.output_tokens),
        coalesce(amended.cache_read_tokens, call.cache_read_tokens),
        coalesce(amended.cache_write_tokens, call.cache_write_tokens)
    FROM thread
    JOIN lineage_attempt call ON call.thread_id = thread.id,
    lineage_amended_counts(call.id) amended
    WHERE call.thread_id = ANY (threads);
END;
-- Without fresh statistics, as after an import, the planner would choose sequential scans.
$$ LANGUAGE plpgsql SET enable_seqscan = off SET jit = off;
