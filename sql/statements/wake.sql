SELECT {fn_wake}($1, $2) {routed}
