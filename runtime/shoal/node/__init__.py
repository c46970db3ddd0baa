"""The node agent: leases, workers, hosted actors, and the store that they share."""
