SELECT {fn_end_session}($1) {routed}
