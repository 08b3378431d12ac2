SELECT id::text AS position, xid, action, at, operator, reason, cardinality(row_keys) AS released,
       CASE WHEN $1 IS NULL THEN row_keys[:1000] ELSE row_keys END AS row_keys
FROM {table_audit} a
WHERE ($1 IS NULL OR xid = $1) AND ($3 IS NULL OR id < $3::bigint)
ORDER BY a.id DESC
LIMIT $2
