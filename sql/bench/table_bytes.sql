SELECT pg_total_relation_size('{schema}.lock_table')
