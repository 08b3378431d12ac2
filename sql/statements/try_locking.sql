SELECT {fn_try_locking}($1) {routed}
