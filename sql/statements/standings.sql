SELECT * FROM {fn_standings}($1, $2, $3) {routed}
