SELECT {fn_forget}($1, $2, $3) {routed}
