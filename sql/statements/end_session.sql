SELECT {table_end_session}($1)
