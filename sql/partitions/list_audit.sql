-- Each partition records its own part of an ending, and the parts are listed as one entry.
WITH page AS MATERIALIZED (
    SELECT min(id) AS id, xid COLLATE "C" AS xid, action FROM ({each_audit_heads}) AS heads
    GROUP BY xid, action
    HAVING $3 IS NULL OR (min(id), xid COLLATE "C") < (split_part($3, ' ', 1)::bigint, substr($3, strpos($3, ' ') + 1))
    ORDER BY 1 DESC, 2 DESC
    LIMIT $2
), entries AS (
    SELECT xid, action, min(at) AS at, (array_agg(operator ORDER BY at))[1] AS operator,
           (array_agg(reason ORDER BY at))[1] AS reason, sum(released)::integer AS released, jsonb_agg(row_keys) AS parts
    FROM ({each_audit_parts}) AS parts
    GROUP BY xid, action
)
SELECT page.id || ' ' || page.xid AS position, e.xid, e.action, e.at, e.operator, e.reason, e.released,
       ARRAY(SELECT jsonb_path_query(e.parts, '$[*][*]') #>> '{}' LIMIT CASE WHEN $1 IS NULL THEN 1000 END) AS row_keys
FROM page JOIN entries e ON (e.xid, e.action) = (page.xid, page.action)
ORDER BY page.id DESC, page.xid DESC
