SELECT * FROM {fn_open_session}($1, $2, $3)
