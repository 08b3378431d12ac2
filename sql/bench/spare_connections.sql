-- Leaves a quarter of the free connections to the server's other users.
SELECT (current_setting('max_connections')::int
        - current_setting('superuser_reserved_connections')::int
        - count(*)) * 3 / 4
FROM pg_stat_activity
WHERE datid IS NOT NULL
