"""Names from inside Ray that programs and its libraries rely on. `names.py` gives their paths."""
