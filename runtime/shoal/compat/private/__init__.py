"""Names from inside Ray that programs and its libraries rely on. `origins` gives their paths."""
