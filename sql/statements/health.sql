SELECT * FROM {fn_health}() {routed}
