SELECT {fn_check_session}($1, p_needs_proof => true) {routed}
