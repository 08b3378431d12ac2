VACUUM ANALYZE {schema}.{table}
