-- Advances a table's id sequence to at least the given value. It uses nextval, because setval needs
-- the UPDATE privilege, which the application's role lacks.
SELECT count(nextval(name))
FROM pg_get_serial_sequence(%s, 'id') name, generate_series(nextval(name) + 1, %s::bigint)
