SELECT {fn_due_leases}($1, $2, $3) AS leases, {fn_unfollowed}($3) IS NOT NULL AS has_unfollowed {routed}
