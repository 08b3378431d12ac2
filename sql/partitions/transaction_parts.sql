SELECT l.xid, max(l.transaction_id) AS transaction_id, count(*) AS row_count, max(l.status)::integer AS status,
       max(l.owner) AS owner, array_agg(DISTINCT l.owner) AS owners, min(l.since) AS since,
       bool_or({matches}) AS matches,
       min({marked_at}) FILTER (WHERE l.status = 1) AS marked_at,
       (SELECT expires_at FROM {table_leases} WHERE xid = l.xid) AS expires_at
FROM {table} l
WHERE $1 IS NULL OR l.xid = $1
GROUP BY l.xid
