-- $2 locks that stay for the whole run, ten to an xid, on another table of the resource $1.
INSERT INTO {schema}.{table}
    (row_key, xid, transaction_id, branch_id, resource_id, table_name, pk, gmt_create, gmt_modified)
SELECT $1::text || '^^^archive^^^' || n, '10.0.0.2:8091:' || n / 10, n / 10, n / 10,
       $1, 'archive', n, localtimestamp(0), localtimestamp(0)
FROM generate_series(1, $2::bigint) AS n
