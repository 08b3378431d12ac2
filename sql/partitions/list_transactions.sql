SELECT t.since || ' ' || t.xid AS position, t.xid, t.transaction_id, t.row_count, t.status,
       o.owners, o.owners[cardinality(o.owners)] AS owner,
       t.since AS since_micros, {fn_micros}(now() - timestamptz 'epoch') - t.since AS age_micros,
       {fn_micros}(t.expires_at - now()) AS lease_micros, {fn_micros}(now() - t.marked_at) AS rollbacking_micros
FROM (
    SELECT * FROM (
        SELECT xid COLLATE "C" AS xid, max(transaction_id) AS transaction_id, sum(row_count)::bigint AS row_count,
               max(status) AS status, jsonb_agg(owners) AS owners, min(marked_at) AS marked_at,
               max(expires_at) AS expires_at, {fn_micros}(min(since) - timestamptz 'epoch') AS since
        FROM ({each_transaction_parts}) AS parts
        GROUP BY xid
        HAVING bool_or(matches)
    ) AS matching
    WHERE $12 IS NULL OR (since, xid) > (split_part($12, ' ', 1)::bigint, substr($12, strpos($12, ' ') + 1))
    ORDER BY since, xid
    LIMIT $11
) t,
LATERAL (SELECT ARRAY(
    SELECT DISTINCT owner COLLATE "C" FROM jsonb_array_elements(t.owners) AS part, jsonb_array_elements_text(part) AS owner
    WHERE owner IS NOT NULL ORDER BY 1)) AS o (owners)
ORDER BY t.since, t.xid
