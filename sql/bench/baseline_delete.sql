DELETE FROM {schema}.seata_lock_table WHERE xid = $1
