SELECT pg_backend_pid() AS pid,
       coalesce(inet_server_addr() <<= '127/8' OR inet_server_addr() = '::1', true) AS is_local
