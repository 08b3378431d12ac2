-- Between rounds the table is idle, which a busy Seata's never is. If autovacuum found it so, it
-- would record a size of zero, and the next round would be planned as sequential scans.
TRUNCATE {schema}.seata_lock_table
