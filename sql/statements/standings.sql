SELECT * FROM {fn_standings}($1) {routed}
