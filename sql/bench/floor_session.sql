-- The table is nearly empty yet full of dead rows, which misleads the planner.
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET plan_cache_mode = force_generic_plan;
SET jit = off;
