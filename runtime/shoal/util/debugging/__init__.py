"""Finding out what a cluster's processes are doing: stacks, profiles, and what waits for what."""
