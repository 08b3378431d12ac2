-- The subquery names a table of the partition, so Citus sends the whole statement to its worker.
WHERE (SELECT {fn_guard}(count(*), {checks_origin}) FROM {table_meta})
