SELECT {table_forget}($1, $2, $3)
