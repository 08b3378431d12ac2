SELECT * FROM {fn_vacuum_blocker}() {routed}
