"""A process as the runner of tasks, or as an actor."""
