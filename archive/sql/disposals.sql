-- Locks rows that are about to be deleted, with all that cascades from them, and only then reads
-- the leaves of their salts. A sealer shares these locks, so none can add a leaf afterwards.
CREATE OR REPLACE FUNCTION archive_leaves_to_dispose(subjects uuid[], threads uuid[], stubs uuid[])
RETURNS TABLE (index bigint, organization_id uuid, owner uuid) AS $$
DECLARE
    generation uuid[];
BEGIN
    IF subjects <> '{}' THEN
        PERFORM FROM lineage_subject WHERE id = ANY (subjects) ORDER BY id FOR UPDATE;
        threads := threads || ARRAY(SELECT id FROM lineage_thread WHERE subject_id = ANY (subjects));
        stubs := stubs || ARRAY(SELECT id FROM archive_stub WHERE subject_id = ANY (subjects));
    END IF;

    generation := threads;
    WHILE generation <> '{}' LOOP
        PERFORM FROM lineage_thread WHERE id = ANY (generation) ORDER BY id FOR UPDATE;
        generation := ARRAY(SELECT id FROM lineage_thread WHERE parent_id = ANY (generation));
        threads := threads || generation;
    END LOOP;
    PERFORM FROM archive_stub WHERE id = ANY (stubs) ORDER BY id FOR UPDATE;

    RETURN QUERY
    SELECT leaf.index, leaf.organization_id, leaf.owner FROM archive_leaf leaf
    WHERE leaf.index = ANY (ARRAY(
        SELECT leaf_id FROM archive_salt WHERE subject_id = ANY (subjects)
        UNION ALL SELECT leaf_id FROM archive_salt WHERE thread_id = ANY (threads)
        UNION ALL SELECT leaf_id FROM archive_salt WHERE stub_id = ANY (stubs)))
        -- A salt's foreign key could have been tampered with, whereas a leaf's owner is signed.
        AND leaf.owner IN (SELECT unnest(
            subjects || threads || ARRAY(SELECT subject_id FROM archive_stub WHERE id = ANY (stubs))));
END;
-- A plan cached while the tables were small would scan them sequentially.
$$ LANGUAGE plpgsql SET enable_seqscan = off;
