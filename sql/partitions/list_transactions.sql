-- Citus plans this. A LATERAL subquery would crash its coordinator, and it fails on a function in
-- FROM that takes a column of an outer query.
SELECT t.since || ' ' || t.xid AS position, t.xid, t.transaction_id, t.row_count, t.status,
       ARRAY(SELECT DISTINCT (jsonb_path_query(t.owners, '$[*][*] ? (@ != null)') #>> '{}') COLLATE "C" ORDER BY 1) AS owners,
       t.owner,
       t.since AS since_micros, {fn_micros}(now() - timestamptz 'epoch') - t.since AS age_micros,
       {fn_micros}(t.expires_at - now()) AS lease_micros, {fn_micros}(now() - t.marked_at) AS rollbacking_micros
FROM (
    SELECT * FROM (
        SELECT xid COLLATE "C" AS xid, max(transaction_id) AS transaction_id, sum(row_count)::bigint AS row_count,
               max(status) AS status, max(owner) AS owner, jsonb_agg(owners) AS owners, min(marked_at) AS marked_at,
               max(expires_at) AS expires_at, {fn_micros}(min(since) - timestamptz 'epoch') AS since
        FROM ({each_transaction_parts}) AS parts
        GROUP BY xid
        HAVING bool_or(matches)
    ) AS matching
    WHERE $12 IS NULL OR (since, xid) > (split_part($12, ' ', 1)::bigint, substr($12, strpos($12, ' ') + 1))
    ORDER BY since, xid
    LIMIT $11
) t
ORDER BY t.since, t.xid
