-- Every write starts here. Functions, unlike prepared statements, keep their plans behind PgBouncer.
CREATE OR REPLACE FUNCTION lineage_begin_write(lock_timeout text) RETURNS void AS $$
DECLARE
    applied text := set_config('lock_timeout', lock_timeout, true);
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        applied := set_config('synchronous_commit', 'on', true);
    END IF;
END;
$$ LANGUAGE plpgsql;

-- Gets or creates a thread, with its subject and organization, and locks it. The caller validates
-- the result, and rolls back if the thread refuses writes.
CREATE OR REPLACE FUNCTION lineage_open_thread(identifier jsonb) RETURNS json AS $$
DECLARE
    org lineage_organization;
    locked_subject_id uuid;
    result json;
BEGIN
    PERFORM lineage_begin_write(identifier ->> 'lock_timeout');

    SELECT * INTO org FROM lineage_organization WHERE slug = identifier ->> 'org';
    IF NOT FOUND THEN
        INSERT INTO lineage_organization (id, slug, tier, created_at)
        VALUES (gen_random_uuid(), identifier ->> 'org', identifier ->> 'tier', now())
        ON CONFLICT DO NOTHING;
        SELECT * INTO org FROM lineage_organization WHERE slug = identifier ->> 'org';
    END IF;

    PERFORM FROM lineage_thread thread JOIN lineage_subject subject ON subject.id = thread.subject_id
    WHERE thread.organization_id = org.id AND thread.key = identifier ->> 'thread'
        AND thread.labels @> (identifier -> 'labels') AND subject.labels @> (identifier -> 'subject_labels');
    IF NOT FOUND THEN
        -- The upsert locks the subject, so an erasure either sees the new thread or is seen here.
        INSERT INTO lineage_subject AS subject (id, organization_id, key, labels, created_at)
        SELECT (identifier ->> 'new_subject_id')::uuid, org.id, identifier ->> 'subject',
            identifier -> 'subject_labels', (identifier ->> 'created_at')::timestamptz
        WHERE identifier ->> 'subject' IS NOT NULL
        ON CONFLICT (organization_id, key) DO UPDATE SET labels = subject.labels || excluded.labels
        RETURNING id INTO locked_subject_id;

        INSERT INTO lineage_thread AS thread
            (id, organization_id, key, labels, subject_id, parent_id, created_at, active_at, version)
        VALUES ((identifier ->> 'new_thread_id')::uuid, org.id, identifier ->> 'thread',
            identifier -> 'labels', locked_subject_id, (identifier ->> 'parent_id')::uuid,
            (identifier ->> 'created_at')::timestamptz, (identifier ->> 'created_at')::timestamptz, gen_random_uuid())
        ON CONFLICT (organization_id, key) DO UPDATE
        SET labels = thread.labels || excluded.labels,
            subject_id = coalesce(thread.subject_id, excluded.subject_id);
    END IF;

    PERFORM FROM lineage_thread
    WHERE organization_id = org.id AND key = identifier ->> 'thread' FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE serialization_failure USING MESSAGE = 'the thread was deleted concurrently';
    END IF;

    SELECT json_build_object(
        'id', thread.id,
        'organization_id', org.id,
        'tier', org.tier,
        'subject_id', subject.id,
        'subject', subject.key,
        'version', thread.version,
        'restricted', flags.restricted,
        'erased', flags.erasing OR EXISTS (
            SELECT FROM lineage_erasedkey WHERE hash = ANY (ARRAY(
                SELECT decode(hex, 'hex') FROM jsonb_array_elements_text(identifier -> 'hashes') hex))),
        'other_organizations', EXISTS (SELECT FROM lineage_organization WHERE id <> org.id)
    ) INTO result
    FROM lineage_thread thread LEFT JOIN lineage_subject subject ON subject.id = thread.subject_id,
        lineage_thread_flags(thread.id) flags
    WHERE thread.organization_id = org.id AND thread.key = identifier ->> 'thread';
    RETURN result;
END;
$$ LANGUAGE plpgsql;
