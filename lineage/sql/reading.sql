-- Whether a thread is being erased or is restricted, by its own flag, its subject's or its
-- parent's. This is ProtectedQuerySet's rule for the hot statements; a test keeps the two equal.
-- PostgreSQL inlines this function and the next into the calling query.
CREATE OR REPLACE FUNCTION lineage_thread_flags(thread_id uuid)
RETURNS TABLE (erasing boolean, restricted boolean) AS $$
    SELECT (thread.erasing OR subject.erasing OR parent.erasing) IS TRUE,
        (thread.restricted OR subject.restricted OR parent.restricted) IS TRUE
    FROM lineage_thread thread
    LEFT JOIN lineage_subject subject ON subject.id = thread.subject_id
    LEFT JOIN lineage_thread parent ON parent.id = thread.parent_id
    WHERE thread.id = $1;
$$ LANGUAGE sql STABLE;

-- The one definition of amended usage: each count comes from the latest amendment that has it.
-- It returns exactly one row, with NULL where the attempt's own count still applies.
CREATE OR REPLACE FUNCTION lineage_amended_counts(attempt_id uuid) RETURNS TABLE (
    input_tokens bigint, output_tokens bigint, cache_read_tokens bigint, cache_write_tokens bigint
) AS $$
    SELECT (array_remove(array_agg(input_tokens ORDER BY id DESC), NULL))[1],
        (array_remove(array_agg(output_tokens ORDER BY id DESC), NULL))[1],
        (array_remove(array_agg(cache_read_tokens ORDER BY id DESC), NULL))[1],
        (array_remove(array_agg(cache_write_tokens ORDER BY id DESC), NULL))[1]
    FROM lineage_amendment amendment WHERE amendment.attempt_id = $1;
$$ LANGUAGE sql STABLE;

-- A snapshot and those that it continues, earliest first. Returns no row if tampering has made the
-- chain cyclic. Brent's algorithm finds that in linear time, where the CYCLE clause is quadratic:
-- `marker` moves to the current link at each power of two, and meeting it again ends the walk.
CREATE OR REPLACE FUNCTION lineage_chain(snapshot uuid) RETURNS TABLE (id uuid, runs int[]) AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE chain AS (
        SELECT link.*, 1 AS depth, link.id AS marker
        FROM lineage_snapshot link WHERE link.id = snapshot
        UNION ALL
        SELECT link.*, chain.depth + 1,
            CASE WHEN chain.depth & (chain.depth + 1) = 0 THEN link.id ELSE chain.marker END
        FROM chain, LATERAL (
            SELECT * FROM lineage_snapshot link WHERE link.id = chain.continues_id OFFSET 0) link
        WHERE chain.continues_id <> chain.marker
    )
    SELECT chain.id, chain.runs FROM chain
    WHERE NOT EXISTS (SELECT FROM chain WHERE continues_id = marker)
    ORDER BY chain.depth DESC;
END;
$$ LANGUAGE plpgsql STABLE;

-- The `forms` of a thread's attempts up to `max_number`, oldest first. The scan stops at an
-- attempt that is older than message `first_seq`, so a sliding window costs only its own length.
CREATE OR REPLACE FUNCTION lineage_forms(thread uuid, max_number int, first_seq int) RETURNS json AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT forms FROM lineage_attempt
        WHERE thread_id = thread AND forms IS NOT NULL AND number <= max_number AND number > coalesce((
            SELECT number FROM lineage_attempt
            WHERE thread_id = thread AND number <= max_number AND last_seq < first_seq
            ORDER BY number DESC LIMIT 1), 0)
        ORDER BY number));
END;
$$ LANGUAGE plpgsql STABLE;

-- The messages of a snapshot's chain, in the order sent.
CREATE OR REPLACE FUNCTION lineage_members(thread uuid, snapshot uuid)
RETURNS TABLE (seq int, text text, form text) AS $$
DECLARE
    link int[];
BEGIN
    FOR link IN SELECT runs FROM lineage_chain(snapshot) LOOP
        FOR i IN 1 .. cardinality(link) BY 2 LOOP
            RETURN QUERY
            SELECT message.seq, message.text, message.form FROM lineage_message message
            WHERE message.thread_id = thread AND message.seq BETWEEN link[i] AND link[i + 1]
            ORDER BY message.seq;
        END LOOP;
    END LOOP;
END;
$$ LANGUAGE plpgsql STABLE;

-- An attempt with its frame, replies and amended counts, in one round trip.
CREATE OR REPLACE FUNCTION lineage_call(call_id uuid) RETURNS json AS $$
BEGIN
    RETURN (
        SELECT json_build_object(
            'attempt', to_json(attempt),
            'subject_id', thread.subject_id,
            'erasing', (SELECT erasing FROM lineage_thread_flags(thread.id)),
            'frame', ARRAY(
                SELECT (SELECT written FROM lineage_framevalue
                        WHERE thread_id = attempt.thread_id AND digest = substr(attempt.frame, i, 16))
                FROM generate_series(1, length(attempt.frame), 16) i ORDER BY i),
            'shape', coalesce((SELECT written FROM lineage_framevalue
                WHERE thread_id = attempt.thread_id AND digest = attempt.envelope_shape), ''),
            'replies', ARRAY(
                SELECT json_build_array(form, text) FROM lineage_message
                WHERE attempt_id = attempt.id ORDER BY seq),
            'amended_counts', (
                SELECT json_strip_nulls(to_json(counts)) FROM lineage_amended_counts(attempt.id) counts))
        FROM lineage_attempt attempt
        JOIN lineage_thread thread ON thread.id = attempt.thread_id
        WHERE attempt.id = call_id
    );
END;
$$ LANGUAGE plpgsql STABLE;
