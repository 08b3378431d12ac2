-- What exists. The catalogs are read directly, because their cache may predate the setup lock.
SELECT count(DISTINCT n.oid) > 0,
       coalesce(bool_or(c.relname = $2), false),
       coalesce(bool_or(c.relname = $2 || '_meta'), false),
       current_setting('server_version_num')::int
FROM pg_namespace n
LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname IN ($2, $2 || '_meta')
WHERE n.nspname = $1
