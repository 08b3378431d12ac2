SELECT * FROM {table_expire}($1, $2, $3, $4)
