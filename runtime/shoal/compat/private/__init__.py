"""Names from inside Ray that programs rely on. `shoal.compat.names` gives their paths."""
