-- Return the seq of the last message in an attempt's input.
CREATE OR REPLACE FUNCTION lineage_last_input_seq(attempt uuid) RETURNS int AS $$
BEGIN
    RETURN (SELECT runs[cardinality(runs)] FROM lineage_snapshot
            WHERE id = (SELECT snapshot_id FROM lineage_attempt WHERE id = attempt));
END;
$$ LANGUAGE plpgsql STABLE;

-- Return the seq at which the current branch ends: the last input message, or the latest call's
-- reply after it. Of several choices, the first is used. A late reply is ignored if another call
-- has since been recorded for a newer input.
CREATE OR REPLACE FUNCTION lineage_branch_tip(thread uuid, last_attempt uuid) RETURNS int AS $$
DECLARE
    input_seq int;
    reply record;
BEGIN
    SELECT seq INTO input_seq FROM lineage_message
    WHERE thread_id = thread AND attempt_id IS NULL AND replaces IS NULL AND NOT backfilled
    ORDER BY seq DESC LIMIT 1;

    SELECT seq, attempt_id INTO reply FROM lineage_message message
    WHERE thread_id = thread AND seq > coalesce(input_seq, 0)
        AND replaces IS NULL AND NOT backfilled
    ORDER BY (SELECT number FROM lineage_attempt WHERE id = message.attempt_id) DESC,
        follows DESC NULLS LAST, seq
    LIMIT 1;

    IF reply.attempt_id <> last_attempt THEN
        IF lineage_last_input_seq(last_attempt) = input_seq
            AND lineage_last_input_seq(reply.attempt_id) <> input_seq
        THEN
            RETURN input_seq;
        END IF;
    END IF;
    RETURN coalesce(reply.seq, input_seq);
END;
$$ LANGUAGE plpgsql STABLE;

-- Return the messages in a range of seqs. The last element of each is the snapshot of the request
-- that it answers, if the application built that request.
CREATE OR REPLACE FUNCTION lineage_message_rows(thread uuid, from_seq int, to_seq int)
RETURNS json AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT json_build_array(id, seq, follows, role, api, form, text, (
            SELECT snapshot_id FROM lineage_attempt
            WHERE id = message.attempt_id AND lease_until IS NULL))
        FROM lineage_message message
        WHERE thread_id = thread AND seq BETWEEN from_seq AND to_seq
    ));
END;
$$ LANGUAGE plpgsql STABLE;

-- Return the latest generated summary that covers no edited or hidden message.
CREATE OR REPLACE FUNCTION lineage_current_summary(thread uuid) RETURNS json AS $$
BEGIN
    RETURN (
        SELECT json_build_array(id, text, runs) FROM lineage_summary summary
        WHERE thread_id = thread AND written_by_id IS NOT NULL AND NOT EXISTS (
            SELECT FROM generate_series(1, cardinality(runs), 2) i, lineage_hiding hiding
            WHERE hiding.thread_id = thread AND hiding.seq BETWEEN runs[i] AND runs[i + 1])
        ORDER BY id DESC LIMIT 1);
END;
$$ LANGUAGE plpgsql STABLE;

-- Return the state that a turn needs, without locking or creating any row. The caller has cached
-- messages up to `cached_seq`. If that message still has `cached_id`, only newer ones are returned.
CREATE OR REPLACE FUNCTION lineage_thread_state(
    org_slug text, thread_key text, cached_seq int, cached_id bigint, turn_idempotency_key text,
    prompt_name text, prompt_version int, with_summary boolean
) RETURNS json AS $$
DECLARE
    org lineage_organization;
    thread lineage_thread;
    subject lineage_subject;
    flags record;
    last_attempt record;
    last_seq int;
    is_cache_valid boolean;
    prompt json;
    duplicate_call json;
BEGIN
    SELECT * INTO org FROM lineage_organization WHERE slug = org_slug;
    SELECT * INTO thread FROM lineage_thread WHERE organization_id = org.id AND key = thread_key;
    SELECT * INTO subject FROM lineage_subject WHERE id = thread.subject_id;
    SELECT * INTO flags FROM lineage_thread_flags(thread.id);
    SELECT id, status, lease_until INTO last_attempt FROM lineage_attempt
    WHERE thread_id = thread.id ORDER BY number DESC LIMIT 1;
    SELECT (SELECT seq FROM lineage_message WHERE thread_id = thread.id ORDER BY seq DESC LIMIT 1),
        EXISTS (SELECT FROM lineage_message
                WHERE thread_id = thread.id AND seq = cached_seq AND id + 0 = cached_id)
    INTO last_seq, is_cache_valid;

    IF prompt_name IS NOT NULL THEN
        SELECT json_build_array(id, version, text) INTO prompt FROM lineage_prompt
        WHERE organization_id = org.id AND name = prompt_name
            AND version = coalesce(prompt_version, version)
        ORDER BY version DESC LIMIT 1;
    END IF;
    IF turn_idempotency_key <> '' THEN
        SELECT json_build_array(
            id, status,
            (SELECT encode(key, 'hex') FROM lineage_message
             WHERE thread_id = thread.id AND seq = lineage_last_input_seq(attempt.id)),
            status = 'ok' OR EXISTS (SELECT FROM lineage_message WHERE attempt_id = attempt.id),
            greatest(0, CASE status
                WHEN 'sent' THEN extract(epoch FROM lease_until - clock_timestamp()) END))
        INTO duplicate_call FROM lineage_attempt attempt
        WHERE thread_id = thread.id AND idempotency_key = turn_idempotency_key
            AND idempotency_key <> ''
        ORDER BY number + 0 DESC LIMIT 1;
    END IF;

    RETURN json_build_object(
        'id', thread.id,
        'organization_id', org.id,
        'tier', org.tier,
        'subject_id', subject.id,
        'subject', subject.key,
        'version', thread.version,
        'restricted', flags.restricted,
        'erased', flags.erasing,
        'other_organizations', EXISTS (SELECT FROM lineage_organization WHERE slug <> org_slug),
        'now', extract(epoch FROM clock_timestamp()),
        'last_seq', coalesce(last_seq, 0),
        'frozen_through', coalesce(thread.frozen_through, 0),
        'tip', lineage_branch_tip(thread.id, last_attempt.id),
        'last_status', last_attempt.status,
        'lease_until', extract(epoch FROM last_attempt.lease_until),
        'last_reply_seqs', ARRAY(
            SELECT seq FROM lineage_message WHERE attempt_id = last_attempt.id),
        'duplicate_call', duplicate_call,
        'underestimated_tokens', (
            SELECT input_tokens - estimated_tokens FROM (
                SELECT input_tokens, estimated_tokens FROM lineage_attempt
                WHERE thread_id = thread.id ORDER BY number DESC LIMIT 32) recent
            WHERE input_tokens IS NOT NULL LIMIT 1),
        'hidings', ARRAY(
            SELECT json_build_array(seq, revision) FROM lineage_hiding WHERE thread_id = thread.id),
        'prompt', prompt,
        'summary', CASE WHEN with_summary THEN lineage_current_summary(thread.id) END,
        'is_cache_valid', is_cache_valid,
        'message_rows', lineage_message_rows(
            thread.id,
            greatest(last_seq - 31, CASE WHEN is_cache_valid THEN cached_seq + 1 END),
            last_seq));
END;
$$ LANGUAGE plpgsql STABLE;
