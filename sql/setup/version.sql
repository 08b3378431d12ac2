-- The one column that every later format must keep.
SELECT version FROM {table_meta}
