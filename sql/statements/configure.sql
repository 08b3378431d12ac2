-- Says whether the backend was started by our own first packet, and so is not a pooler's.
SELECT (SELECT count(*) = 2 FROM pg_settings
        WHERE source = 'client' AND (name, reset_val) IN (('application_name', $1), ('client_encoding', 'UTF8'))),
       -- Through a pooler the rest outlasts the connection, so it is limited to what harms no other
       -- client. Keepalives end the backend of a coordinator whose host has vanished.
       set_config('tcp_keepalives_idle', '10', false),
       set_config('tcp_keepalives_interval', '2', false),
       set_config('tcp_keepalives_count', '5', false),
       CASE WHEN current_setting('default_transaction_isolation') <> 'read committed'
            THEN set_config('default_transaction_isolation', 'read committed', false) END
