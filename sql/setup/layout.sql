-- Only the home of a partitioned table, and its partitions, have these columns.
SELECT (meta ->> 'partitions')::integer AS partitions, coalesce((meta ->> 'is_on_citus')::boolean, false) AS is_on_citus,
       meta ? 'is_partition' AS is_partition
FROM {table_meta} m, to_jsonb(m) AS meta
