-- One connection to each worker, so that each step sees what the steps before it have made.
SET LOCAL citus.multi_shard_modify_mode = 'sequential';
SET LOCAL citus.enable_schema_based_sharding = off;
