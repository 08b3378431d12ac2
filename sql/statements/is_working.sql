SELECT EXISTS (SELECT FROM {table_session_backend}($1) WHERE NOT awaits_client)
