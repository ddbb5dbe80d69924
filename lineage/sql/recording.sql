-- The metadata that deduplication needs for a range of messages. Replies to `attempt` also have
-- their form and text, because the next request usually echoes them.
CREATE OR REPLACE FUNCTION lineage_message_metadata(thread uuid, first_seq int, last_seq int, attempt uuid)
RETURNS json AS $$
BEGIN
    RETURN json_build_array(
        ARRAY(
            SELECT json_build_array(seq, role, encode(key, 'hex'), encode(digest, 'hex'),
                CASE WHEN attempt_id = attempt THEN ARRAY[form, text] END)
            FROM lineage_message WHERE thread_id = thread AND seq BETWEEN first_seq AND last_seq),
        lineage_forms(thread, 2147483647, first_seq));
END;
$$ LANGUAGE plpgsql;

-- A thread's state for recording: its last input, and the messages after that input's last one.
CREATE OR REPLACE FUNCTION lineage_recording_state(thread uuid) RETURNS json AS $$
DECLARE
    last_attempt lineage_attempt;
    last_message record;
    first_loaded_seq int;
BEGIN
    SELECT * INTO last_attempt
    FROM lineage_attempt WHERE thread_id = thread ORDER BY number DESC LIMIT 1;
    SELECT id, seq INTO last_message
    FROM lineage_message WHERE thread_id = thread ORDER BY seq DESC LIMIT 1;
    SELECT runs[cardinality(runs)] + 1 INTO first_loaded_seq
    FROM lineage_snapshot WHERE id = last_attempt.snapshot_id;
    first_loaded_seq := coalesce(first_loaded_seq, last_message.seq + 1, 1);
    RETURN json_build_object(
        'attempt_count', coalesce(last_attempt.number, 0),
        'last_seq', coalesce(last_message.seq, 0),
        'last_message_id', coalesce(last_message.id, 0),
        'first_loaded_seq', first_loaded_seq,
        'metadata', lineage_message_metadata(thread, first_loaded_seq, last_message.seq, last_attempt.id),
        'last_input', CASE WHEN last_attempt.snapshot_id IS NOT NULL THEN json_build_object(
            'chain', ARRAY(SELECT json_build_array(id, runs) FROM lineage_chain(last_attempt.snapshot_id)),
            'source_seq', (SELECT seq FROM lineage_message WHERE id = last_attempt.source_id),
            'frame', encode(last_attempt.frame, 'hex'),
            'digest', encode(last_attempt.digest, 'hex'),
            'items_length', last_attempt.items_length,
            'items_digest', encode(last_attempt.items_digest, 'hex')) END);
END;
$$ LANGUAGE plpgsql;

-- The write before a call, as a compare-and-set. If the thread matches the caller's state, stores
-- the new rows and returns the id of its last message. Otherwise stores nothing and returns NULL.
--
-- Never rename a key of `call`, here or in lineage_settle. During an upgrade, processes of the last
-- release call these functions, and a missing key is NULL, which would silently lose evidence.
CREATE OR REPLACE FUNCTION lineage_record(call jsonb) RETURNS bigint AS $$
DECLARE
    attempt lineage_attempt := jsonb_populate_record(NULL::lineage_attempt, call -> 'attempt');
    last_message_id bigint := call -> 'last_message_id';
    entry jsonb;
BEGIN
    PERFORM lineage_begin_write(call ->> 'lock_timeout');

    UPDATE lineage_thread thread
    SET version = attempt.id, active_at = greatest(active_at, attempt.created_at),
        frozen_through = greatest(frozen_through, (call -> 'highest')::int)
    WHERE id = attempt.thread_id AND version = (call ->> 'version')::uuid
        -- Not lineage_thread_flags: after a lock wait, only `thread`'s own columns are read again.
        AND NOT (erasing OR restricted)
        AND (SELECT NOT (erasing OR restricted) FROM lineage_subject WHERE id = thread.subject_id)
        AND (parent_id IS NULL
            OR (SELECT NOT (erasing OR restricted) FROM lineage_thread WHERE id = thread.parent_id))
        AND (SELECT tier = attempt.tier FROM lineage_organization WHERE id = attempt.organization_id)
        AND ((call -> 'org_named')::boolean
            OR NOT EXISTS (SELECT FROM lineage_organization WHERE id <> attempt.organization_id))
        AND last_message_id = coalesce((
            SELECT id FROM lineage_message WHERE thread_id = thread.id ORDER BY seq DESC LIMIT 1), 0);
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    FOR i IN 0 .. jsonb_array_length(call -> 'messages') - 1 LOOP
        entry := call #> ARRAY['messages', i::text];
        INSERT INTO lineage_message (thread_id, seq, follows, role, text, created_at, api, form, key, digest)
        VALUES (attempt.thread_id, (entry -> 'seq')::int, (entry ->> 'follows')::int, entry ->> 'role',
            entry ->> 'text', attempt.created_at, attempt.api, entry ->> 'form',
            decode(entry ->> 'key', 'hex'), decode(entry ->> 'digest', 'hex'))
        RETURNING id INTO last_message_id;
    END LOOP;

    FOR i IN 0 .. jsonb_array_length(call -> 'snapshots') - 1 LOOP
        entry := call #> ARRAY['snapshots', i::text];
        INSERT INTO lineage_snapshot (id, thread_id, continues_id, runs)
        VALUES ((entry ->> 'id')::uuid, attempt.thread_id, (entry ->> 'continues')::uuid,
            translate(entry ->> 'runs', '[]', '{}')::int[]);
    END LOOP;

    IF call -> 'frame_values' <> '{}' THEN
        INSERT INTO lineage_framevalue (thread_id, digest, written)
        SELECT attempt.thread_id, decode(key, 'hex'), value FROM jsonb_each_text(call -> 'frame_values')
        ON CONFLICT DO NOTHING;
    END IF;

    INSERT INTO lineage_attempt (
        id, organization_id, thread_id, number, created_at, purpose, tier, api, provider, model,
        snapshot_id, forms, last_seq, layout, frame, fingerprint, digest, items_length, items_digest, store,
        assembly_revision, assembly_config, prompt_version, prompt_id, summary_id, pinned_facts,
        retrieved, context_window, estimated_tokens, idempotency_key, lease_until, status, source_id)
    VALUES (
        attempt.id, attempt.organization_id, attempt.thread_id, attempt.number, attempt.created_at,
        attempt.purpose, attempt.tier, attempt.api, attempt.provider, attempt.model,
        attempt.snapshot_id, attempt.forms, attempt.last_seq, attempt.layout, attempt.frame,
        attempt.fingerprint, attempt.digest, attempt.items_length, attempt.items_digest, attempt.store,
        attempt.assembly_revision, attempt.assembly_config, attempt.prompt_version, attempt.prompt_id,
        attempt.summary_id, attempt.pinned_facts, attempt.retrieved, attempt.context_window,
        attempt.estimated_tokens, attempt.idempotency_key, attempt.lease_until, 'sent',
        (SELECT id FROM lineage_message
         WHERE thread_id = attempt.thread_id AND seq = (call ->> 'source')::int));
    RETURN last_message_id;
END;
$$ LANGUAGE plpgsql;

-- The write after a call. `keep` selects what to store: 'everything', or after a failure the
-- 'replies' with their lineage, or as a last resort their 'text' without lineage.
CREATE OR REPLACE FUNCTION lineage_settle(call jsonb) RETURNS json AS $$
DECLARE
    outcome lineage_attempt := jsonb_populate_record(NULL::lineage_attempt, call -> 'attempt');
    scope text := call ->> 'keep';
    recorded record;
    entry jsonb;
    first_seq int;
    last_message_id bigint;
BEGIN
    PERFORM lineage_begin_write(call ->> 'lock_timeout');

    -- The lock prevents duplicate sequence numbers. A retry skips it, since it may be what failed.
    IF scope = 'everything' THEN
        PERFORM FROM lineage_thread WHERE id = outcome.thread_id FOR NO KEY UPDATE;
    END IF;

    SELECT attempt.api, attempt.created_at, attempt.snapshot_id, attempt.source_id,
        attempt.status <> 'sent'
            OR EXISTS (SELECT FROM lineage_message WHERE attempt_id = attempt.id) AS is_settled,
        (SELECT runs[cardinality(runs)] FROM lineage_snapshot WHERE id = attempt.snapshot_id) AS follows,
        coalesce((SELECT seq FROM lineage_message
                  WHERE thread_id = outcome.thread_id ORDER BY seq DESC LIMIT 1), 0) AS last_seq
    INTO recorded
    FROM lineage_attempt attempt
    WHERE attempt.id = outcome.id
        AND (SELECT NOT erasing FROM lineage_thread_flags(outcome.thread_id));
    IF NOT FOUND THEN
        RETURN json_build_object('result', 'gone');
    ELSIF recorded.is_settled THEN
        RETURN json_build_object('result', 'already settled');
    END IF;

    first_seq := recorded.last_seq + 1;
    FOR i IN 0 .. jsonb_array_length(call -> 'replies') - 1 LOOP
        entry := call #> ARRAY['replies', i::text];
        INSERT INTO lineage_message (thread_id, seq, follows, role, text, created_at, api, form, key,
            digest, attempt_id, snapshot_id, source_id)
        VALUES (outcome.thread_id, first_seq + i,
            CASE WHEN i = 0 OR (call -> 'alternatives')::boolean THEN recorded.follows
                ELSE first_seq + i - 1 END,
            'assistant', entry ->> 'text', recorded.created_at + outcome.latency_ms * interval '1 ms',
            recorded.api, entry ->> 'form', decode(entry ->> 'key', 'hex'), decode(entry ->> 'digest', 'hex'),
            CASE WHEN scope <> 'text' THEN outcome.id END,
            CASE WHEN scope <> 'text' THEN recorded.snapshot_id END,
            CASE WHEN scope <> 'text' THEN recorded.source_id END)
        RETURNING id INTO last_message_id;
    END LOOP;

    IF scope = 'everything' THEN
        PERFORM FROM lineage_framevalue
        WHERE thread_id = outcome.thread_id AND digest = outcome.envelope_shape;
        IF NOT FOUND AND outcome.envelope_shape IS NOT NULL THEN
            INSERT INTO lineage_framevalue (thread_id, digest, written)
            VALUES (outcome.thread_id, outcome.envelope_shape, call ->> 'shape');
        END IF;

        UPDATE lineage_attempt
        SET status = outcome.status, model_reported = outcome.model_reported,
            response_id = outcome.response_id, envelope = outcome.envelope,
            envelope_shape = outcome.envelope_shape,
            input_tokens = outcome.input_tokens, output_tokens = outcome.output_tokens,
            cache_read_tokens = outcome.cache_read_tokens,
            cache_write_tokens = outcome.cache_write_tokens,
            latency_ms = outcome.latency_ms, error = outcome.error
        WHERE id = outcome.id;
    END IF;
    RETURN json_build_object('result', 'stored', 'first_seq', first_seq, 'last_message_id', last_message_id);
END;
$$ LANGUAGE plpgsql;
