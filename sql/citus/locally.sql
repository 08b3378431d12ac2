SET LOCAL citus.enable_ddl_propagation = off;
{statements}
SET LOCAL citus.enable_ddl_propagation = on;
