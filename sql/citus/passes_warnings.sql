-- A warning is the only sign that a worker's wait for its standby was cancelled, and two settings of
-- the Citus coordinator can hide it. They may be changed only if the backend is ours alone ($1).
SELECT current_setting('client_min_messages') <> 'error'
   AND CASE WHEN $1 THEN set_config('citus.worker_min_messages', 'warning', false)
            ELSE current_setting('citus.worker_min_messages') END NOT IN ('error', 'off')
