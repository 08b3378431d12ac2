SELECT {fn_record_cycles}($1, $2, $3)
