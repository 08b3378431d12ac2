INSERT INTO {schema}.seata_lock_table
    (xid, transaction_id, branch_id, resource_id, table_name, pk, row_key,
     gmt_create, gmt_modified, status)
VALUES ($1, $2, $3, $4, $5, $6, $7, now(), now(), 0)
