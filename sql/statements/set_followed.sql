SELECT {fn_set_followed}($1) {routed}
