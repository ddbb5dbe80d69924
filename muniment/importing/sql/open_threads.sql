-- Opens a batch of threads in one round trip, and returns their rows in the same order.
SELECT json_agg(lineage_open_thread(identifier::jsonb) ORDER BY position)
FROM unnest(%b::text[]) WITH ORDINALITY AS identifiers (identifier, position)
