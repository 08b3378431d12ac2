-- The resources that a masked name may stand for, by what comes before its first mask.
SELECT DISTINCT resource_id::text FROM {table} WHERE starts_with(row_key, $1) AND resource_id IS NOT NULL
