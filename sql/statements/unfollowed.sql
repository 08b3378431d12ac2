SELECT {fn_unfollowed}($1)::text {routed}
