SELECT at, xid, action, operator, reason, cardinality(row_keys) AS released,
       CASE WHEN $1 IS NULL THEN row_keys[:1000] ELSE row_keys END AS row_keys
FROM {table_audit} WHERE xid IN (SELECT xid FROM page)
