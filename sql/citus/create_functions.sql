-- The functions name the shards, so that a worker runs them with PostgreSQL's own planner. Planned by
-- Citus, an insert counts the rows that it skipped, and that would grant them a second time.
SET LOCAL check_function_bodies = off;

DO $install$
DECLARE
    v_functions text := $functions${functions}$functions$;
    v_shard record;
BEGIN
    FOR v_shard IN
        SELECT c.relname, shard_name(s.logicalrelid, s.shardid) AS name, s.shardid
        FROM pg_dist_shard s JOIN pg_class c ON c.oid = s.logicalrelid WHERE c.relnamespace = '{schema}'::regnamespace
    LOOP
        v_functions := replace(v_functions, format('<shard of %s>', v_shard.relname), v_shard.name);
        v_functions := replace(v_functions, format('<shard id of %s>', v_shard.relname), v_shard.shardid::text);
    END LOOP;
    EXECUTE v_functions;
END $install$;
