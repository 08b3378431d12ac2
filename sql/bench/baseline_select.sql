-- Seata's look for holders: one parameter a row key, in lists of 1,000 at most.
SELECT xid, transaction_id, branch_id, resource_id, table_name, pk, row_key,
       gmt_create, gmt_modified, status
FROM {schema}.seata_lock_table
WHERE {lists}
ORDER BY status DESC
