"""The head: the record of nodes, jobs, actors, placement groups and key-value data."""
