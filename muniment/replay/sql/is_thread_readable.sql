-- Runs twice for each replayed call, so it is one statement outside the ORM and any transaction.
SELECT NOT (erasing OR restricted) FROM lineage_thread_flags(%s)
