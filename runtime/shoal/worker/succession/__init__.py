"""How an owner outlives its process. `bequest.py` has the protocol."""
