-- Through a pooler these outlast the connection, so they are limited to what harms no other client.
-- Keepalives end the backend, and free the locks, of a coordinator whose host has vanished.
SELECT set_config('tcp_keepalives_idle', '10', false),
       set_config('tcp_keepalives_interval', '2', false),
       set_config('tcp_keepalives_count', '5', false),
       CASE WHEN current_setting('default_transaction_isolation') <> 'read committed'
            THEN set_config('default_transaction_isolation', 'read committed', false) END
