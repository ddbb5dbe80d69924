-- The actor's name for a record that outlives `subject`: 'the subject' if one of the actor's
-- identifiers equals the subject's key or a label, ignoring case. archive.access_log builds `actor`.
CREATE OR REPLACE FUNCTION archive_get_actor_name(actor jsonb, subject uuid) RETURNS text AS $$
BEGIN
    IF actor ? 'identifiers' THEN
        PERFORM FROM lineage_subject,
            LATERAL (SELECT key UNION ALL SELECT value FROM jsonb_each_text(labels)) known (value)
        WHERE id = subject
            -- Folding never shortens a value, so the length rules out most labels cheaply.
            AND length(value) <= (actor->>'max_length')::int AND actor->'identifiers' ? (
                SELECT string_agg(coalesce(actor->'folds'->>letter, letter), '' ORDER BY index)
                FROM unnest(string_to_array(value, NULL)) WITH ORDINALITY letters (letter, index));
        IF FOUND THEN RETURN 'the subject'; END IF;
    END IF;
    RETURN actor->>'name';
END;
$$ LANGUAGE plpgsql STABLE;

-- Inserts an entry for each {organization, subject, thread, call} row of `targets`.
-- Every read of evidence waits for this, so it is a function, which caches its plan.
CREATE OR REPLACE FUNCTION archive_log_access(actor jsonb, action text, purpose text, targets uuid[])
RETURNS void AS $$
DECLARE
    ids uuid[];
    subject uuid;
BEGIN
    FOREACH ids SLICE 1 IN ARRAY targets LOOP
        subject := ids[2];
        -- If the organization's other entries are all about the actor, a name in its
        -- organization-wide entry would be all that identifies their subject after an erasure.
        IF subject IS NULL AND ids[3] IS NULL THEN
            SELECT (array_agg(targets[i][2]))[1] INTO subject FROM generate_subscripts(targets, 1) i
            WHERE targets[i][1] = ids[1] AND coalesce(targets[i][2], targets[i][3]) IS NOT NULL
            HAVING bool_and(archive_get_actor_name(actor, targets[i][2]) = 'the subject');
        END IF;
        INSERT INTO archive_access (
            organization_id, by, action, purpose, subject_id, thread_id, call_id)
        VALUES (
            ids[1], archive_get_actor_name(actor, subject), action, purpose, ids[2], ids[3], ids[4]);
    END LOOP;
END;
$$ LANGUAGE plpgsql;
