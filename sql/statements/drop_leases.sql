SELECT {fn_drop_leases}($1) {routed}
