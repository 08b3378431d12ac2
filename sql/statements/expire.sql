SELECT * FROM {fn_expire}($1, $2, $3, $4) {routed}
