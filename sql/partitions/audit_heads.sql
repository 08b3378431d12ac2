SELECT id, xid, action FROM {table_audit} WHERE $1 IS NULL OR xid = $1
