SELECT n.nspname::text AS schema, node.nodename || ':' || node.nodeport AS node
FROM pg_dist_shard s JOIN pg_class c ON c.oid = s.logicalrelid JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_dist_placement p USING (shardid) JOIN pg_dist_node node ON node.groupid = p.groupid AND node.noderole = 'primary'
WHERE c.relname = $1
