-- Autovacuum wakes once a minute, by which time a busy table is mostly dead rows.
VACUUM (TRUNCATE false, INDEX_CLEANUP on, SKIP_LOCKED) {table}, {table_leases}, {table_claims}, {table_waits}
