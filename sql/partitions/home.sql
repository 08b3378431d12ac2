-- The table that coordinators are pointed at holds no locks. It says where they are, and its side
-- tables carry what coordinators tell each other. Releases that know only format 1 refuse it.
ALTER TABLE {table} ADD CONSTRAINT {name_is_partitioned} CHECK (false);
COMMENT ON TABLE {table} IS 'The locks are in the partitions: the schemas that are named after this table, with a number.';

ALTER TABLE {table_meta} ADD partitions integer, ADD is_on_citus boolean;
UPDATE {table_meta} SET version = 2, partitions = {partitions}, is_on_citus = {is_on_citus};
