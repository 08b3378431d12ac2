SELECT pg_total_relation_size(oid) AS table_bytes,
       pg_stat_get_dead_tuples(oid) AS dead_rows,
       pg_has_role(relowner, 'USAGE')
           OR (SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database()) AS may_vacuum,
       current_setting('fsync')::boolean AS fsync,
       current_setting('full_page_writes')::boolean AS full_page_writes,
       current_setting('synchronous_commit') AS synchronous_commit,
       (SELECT {fn_micros}(now() - min(expires_at)) FROM {table_leases} WHERE expires_at < now()) AS overdue_micros
FROM pg_class WHERE oid = '{table}'::regclass
