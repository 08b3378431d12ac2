-- When the xid of the lock `l` was marked. Seata and the first release record no time, and the
-- lock's own is then the earliest that it can have been.
coalesce((SELECT c.marked_at FROM {table_closures} c WHERE c.xid = l.xid), l.since)
