-- Only for a backend that is ours alone: through a pooler, these would reach its other clients.
SELECT set_config('default_transaction_isolation', 'read committed', false),
       -- A warning is the only sign that a wait for the synchronous standby was cancelled.
       set_config('client_min_messages', 'warning', false),
       -- Keepalives end the backend of a coordinator whose host has vanished.
       set_config('tcp_keepalives_idle', '10', false),
       set_config('tcp_keepalives_interval', '2', false),
       set_config('tcp_keepalives_count', '5', false)
