-- A lock table is nearly empty yet full of dead rows, which misleads the planner into reading all
-- of it. rowlock's stored functions have these settings, so its rivals get them too.
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET plan_cache_mode = force_generic_plan;
SET jit = off;
