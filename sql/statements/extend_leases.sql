SELECT {fn_extend_leases}($1, $2) {routed}
