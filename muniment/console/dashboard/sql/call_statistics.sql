-- All statistics of the selected calls, from one scan. The FROM item of `calls` is filled in with a
-- query of Attempt.objects.with_usage(). The first parameter is the start time of each bucket.
WITH calls AS MATERIALIZED (
    SELECT status, model COLLATE "C", latency_ms,
        amended_input_tokens, amended_output_tokens, amended_cache_read_tokens,
        width_bucket(created_at, %s::timestamptz[]) - 1 AS bucket,
        -- Integer division, so that a call exactly on a boundary is in the upper decile.
        context_tokens * 10 / nullif(context_window, 0) AS decile
    FROM ({calls}) selected
)
SELECT
    to_json(ARRAY(
        SELECT json_build_array(bucket, status, count(*)) FROM calls GROUP BY bucket, status)),
    to_json(ARRAY(
        SELECT json_build_array(least(decile, 9), count(*)) FROM calls
        WHERE decile IS NOT NULL GROUP BY least(decile, 9))),
    to_json(ARRAY(
        SELECT json_build_array(
            model, count(*), count(*) FILTER (WHERE status IN ('error', 'timeout')),
            percentile_disc(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY latency_ms),
            sum(amended_input_tokens), sum(amended_output_tokens), sum(amended_cache_read_tokens))
        FROM calls GROUP BY model ORDER BY count(*) DESC, model));
