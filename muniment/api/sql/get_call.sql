-- The fields of CallSchema. Every record and settlement over HTTP ends with this, so it has no join.
SELECT
    id, thread_id, number, created_at, status, api, provider, model, model_reported, response_id,
    latency_ms, assembly_revision, prompt_version,
    encode(fingerprint, 'hex') AS fingerprint,
    encode(digest, 'hex') AS digest
FROM lineage_attempt
WHERE id = %s AND organization_id = %s
