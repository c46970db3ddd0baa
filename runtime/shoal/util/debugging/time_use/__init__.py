"""Where a job's time went. Only `reading.py` asks a cluster: the rest needs plain records."""
