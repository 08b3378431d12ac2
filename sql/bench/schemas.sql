-- The run's schema and those of its partitions.
SELECT string_agg(nspname, ', ') FROM pg_namespace WHERE starts_with(nspname, '{schema}')
