SELECT t.since || ' ' || t.xid AS position, t.xid, t.transaction_id, t.row_count, t.status, t.owner,
       t.since AS since_micros, {fn_micros}(now() - timestamptz 'epoch') - t.since AS age_micros,
       (SELECT {fn_micros}(expires_at - now()) FROM {table_leases} WHERE xid = t.xid) AS lease_micros,
       ARRAY(SELECT DISTINCT owner COLLATE "C" FROM {table}
             WHERE xid = t.stored_xid AND owner IS NOT NULL ORDER BY 1) AS owners,
       (SELECT {fn_micros}(now() - min({marked_at})) FROM {table} l
        WHERE l.xid = t.stored_xid AND l.status = 1) AS rollbacking_micros
FROM (
    SELECT * FROM (
        SELECT coalesce(l.xid::text, '') COLLATE "C" AS xid, l.xid AS stored_xid,
               max(l.transaction_id) AS transaction_id,
               count(*) AS row_count, max(l.status)::integer AS status, max(l.owner) AS owner,
               coalesce({fn_micros}(min(l.since) - timestamptz 'epoch'), 0) AS since
        FROM {table} l
        WHERE $1 IS NULL OR l.xid = $1
        GROUP BY l.xid
        HAVING bool_or({matches})
    ) AS matching
    WHERE $12 IS NULL OR (since, xid) > (split_part($12, ' ', 1)::bigint, substr($12, strpos($12, ' ') + 1))
    ORDER BY since, xid
    LIMIT $11
) t
ORDER BY t.since, t.xid
