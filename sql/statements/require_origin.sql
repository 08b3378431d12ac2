SELECT {fn_require_origin}($1)
