-- Seata's look for holders, with one parameter a row key. Two changes keep it on the primary key.
-- Seata splits the keys into lists of 1,000, and here they are one list. Seata orders by the bare
-- column, for which the planner reads the whole index on status if it takes the table for empty.
SELECT xid, transaction_id, branch_id, resource_id, table_name, pk, row_key,
       gmt_create, gmt_modified, status
FROM {schema}.seata_lock_table
WHERE row_key IN ({keys})
ORDER BY status + 0 DESC
