-- One process at a time sets up a database: `IF NOT EXISTS` does not survive a race. The level
-- matters, since the second process must see what the first one created while it waited.
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(hashtextextended('rowlock setup of {schema}', 0));
