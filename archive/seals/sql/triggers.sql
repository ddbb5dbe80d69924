-- Every trigger on these tables, those of foreign keys included: whether it fires in an ordinary
-- session, the hash that it was installed with, and the body of its function.
SELECT class.relname, trigger.tgname, trigger.tgenabled IN ('O', 'A'),
    obj_description(trigger.oid, 'pg_trigger'), function.prosrc
FROM pg_trigger trigger
JOIN pg_class class ON class.oid = trigger.tgrelid
JOIN pg_proc function ON function.oid = trigger.tgfoid
WHERE class.relname = ANY (%s) AND pg_table_is_visible(class.oid)
ORDER BY 1, 2
