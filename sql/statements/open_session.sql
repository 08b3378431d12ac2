SELECT * FROM {table_open_session}($1, $2, $3)
