-- Stops what the run's own connection $1 is doing, if that is work on the run's schema.
SELECT pg_cancel_backend(pid)
FROM pg_stat_activity
WHERE pid = $1 AND pid <> pg_backend_pid() AND state = 'active' AND strpos(query, '{schema}') > 0
