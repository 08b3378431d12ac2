-- The arrays have one entry a row. In a select list, unnest streams them without a temporary copy.
INSERT INTO {schema}.lock_table
    (row_key, xid, transaction_id, branch_id, resource_id, table_name, pk, gmt_create, gmt_modified)
SELECT resource || '^^^' || $1::text || '^^^' || pk, xid, id, id, resource, $1, pk,
       localtimestamp(0), localtimestamp(0)
FROM (
    SELECT unnest($2::text[]) AS xid, unnest($3::bigint[]) AS id,
           unnest($4::text[]) AS resource, unnest($5::text[]) AS pk
) AS batch
