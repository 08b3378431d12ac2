SELECT (SELECT {table_micros}(now() - min(xact_start)) FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
          AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)),
       pg_total_relation_size(oid),
       pg_stat_get_dead_tuples(oid),
       pg_has_role(relowner, 'USAGE')
           OR (SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database()),
       current_setting('fsync')::boolean,
       current_setting('full_page_writes')::boolean,
       current_setting('synchronous_commit')
FROM pg_class WHERE oid = '{table}'::regclass
