DELETE FROM {schema}.lock_table WHERE xid = ANY ($1::text[])
