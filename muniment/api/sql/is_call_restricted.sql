-- Returns no row if the call belongs to another organization or is being erased.
SELECT flags.restricted
FROM lineage_attempt attempt CROSS JOIN lineage_thread_flags(attempt.thread_id) flags
WHERE attempt.id = %s AND attempt.organization_id = %s AND NOT flags.erasing
