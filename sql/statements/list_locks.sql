-- With an xid, the order is hidden from the planner. It would walk the whole primary key for it.
SELECT position::text, {holder}
FROM (
    SELECT o.position, l AS holder
    FROM {table} l, LATERAL (SELECT CASE WHEN $1 IS NULL THEN l.row_key ELSE l.row_key || '' END) AS o (position)
    WHERE ($1 IS NULL OR l.xid = $1) AND ($12 IS NULL OR o.position > $12) AND {matches}
    ORDER BY o.position
    LIMIT $11
) AS page
ORDER BY page.position
