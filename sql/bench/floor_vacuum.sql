VACUUM (TRUNCATE false, INDEX_CLEANUP on, SKIP_LOCKED) {schema}.lock_table
