SELECT EXISTS (SELECT FROM {fn_session_backend}($1) WHERE NOT awaits_client) {routed}
